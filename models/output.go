package models

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// An outputFile is a file that has yet to be written.
type outputFile struct {
	name  string
	write func(w io.Writer) error
}

func textFile(name, text string) outputFile {
	return outputFile{name, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}}
}

func jsonFile(name string, v any) outputFile {
	return outputFile{name, func(w io.Writer) error {
		e := json.NewEncoder(w)
		e.SetEscapeHTML(false)
		e.SetIndent("", "  ")
		return e.Encode(v)
	}}
}

// writeFiles writes all the files under temporary names before it gives any its
// own, in order. So a failure, even a full disk, leaves what dir held untouched.
func writeFiles(dir string, files ...outputFile) error {
	if err := os.MkdirAll(dir, 0o777); err != nil { //nolint:gosec // the umask decides
		return err
	}
	staging, err := os.MkdirTemp(dir, ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	for _, f := range files {
		if err := f.create(staging); err != nil {
			return fmt.Errorf("writing %s: %w", filepath.Join(dir, f.name), err)
		}
	}
	for _, f := range files {
		if err := os.Rename(filepath.Join(staging, f.name), filepath.Join(dir, f.name)); err != nil {
			return err
		}
	}
	return nil
}

func (o outputFile) create(dir string) (err error) {
	f, err := os.Create(filepath.Join(dir, o.name)) //nolint:gosec // the caller's own folder
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	w := bufio.NewWriterSize(f, 1<<20)
	if err := o.write(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return f.Sync()
}

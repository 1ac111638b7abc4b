package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/heddle-ml/heddle/internal/atomicfile"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// This file puts an export's files into its folder without destroying the user's.

// recordName is the file in which a folder's exports list what they wrote.
const recordName = ".heddle-export.json"

// A writtenFile is an entry of that list. As a writer, it takes the size and checksum of a content.
type writtenFile struct {
	Name   string `json:"name"`
	Format string `json:"format"`
	Size   int64  `json:"size"`
	CRC32  uint32 `json:"crc32"` // enough to notice an edit, and as fast as a disk
}

func (f *writtenFile) Write(p []byte) (int, error) {
	f.Size += int64(len(p))
	f.CRC32 = crc32.Update(f.CRC32, crc32.IEEETable, p)
	return len(p), nil
}

// An exportFolder is the folder of an export, while that holds its lock.
type exportFolder struct {
	dir    string
	record []writtenFile
	// intact has the entries that the files still match, with the files' state at that time.
	intact map[writtenFile]fs.FileInfo
}

// write puts files into the export's folder, and removes the outdated files of the
// last export in the same format, and any that match e.conflicts.
func (e *exporter) write(files []weights.File) (err error) {
	source, _ := e.model.Sources(e.ctx)
	if i := slices.IndexFunc(files, func(f weights.File) bool { return source.Reads(filepath.Join(e.dir, f.Name)) }); i >= 0 {
		return fmt.Errorf("%s is the base model; export to another folder", filepath.Join(e.dir, files[i].Name))
	}
	lock, err := atomicfile.LockFolder(e.dir)
	if errors.Is(err, atomicfile.ErrLocked) {
		return fmt.Errorf("another run or export is using %s; wait for it, or export to another folder", e.dir)
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()

	folder := &exportFolder{dir: e.dir, intact: map[writtenFile]fs.FileInfo{}}
	if text, err := os.ReadFile(folder.path(recordName)); err == nil {
		_ = json.Unmarshal(text, &folder.record) // without a record, every file counts as the user's
	}
	if _, err := folder.check(files, e.conflicts, e.Options); err != nil {
		return err
	}
	written, summed := make([]writtenFile, len(files)), slices.Clone(files)
	for i, f := range files {
		written[i] = writtenFile{Name: f.Name, Format: e.Format}
		summed[i].Write = func(w io.Writer) error { return f.Write(io.MultiWriter(w, &written[i])) }
	}
	return weights.StageFiles(e.dir, summed, func(batch *atomicfile.Batch) error {
		// Writing can take minutes, in which the user may have changed the folder.
		outdated, err := folder.check(files, e.conflicts, e.Options)
		if err != nil {
			return err
		}
		return folder.commit(batch, written, outdated)
	})
}

func (d *exportFolder) path(name string) string { return filepath.Join(d.dir, name) }

// check returns the names of the files to remove, or an error if the export would
// replace or remove a file that is the user's.
func (d *exportFolder) check(files []weights.File, conflicts []string, o Options) (outdated []string, err error) {
	var replaced []string
	for _, f := range files {
		replaced = append(replaced, f.Name)
	}
	for _, entry := range d.record {
		if entry.Format == o.Format && !slices.Contains(replaced, entry.Name) && d.matches(entry) {
			outdated = append(outdated, entry.Name)
		}
	}
	for _, pattern := range conflicts {
		found, _ := fs.Glob(os.DirFS(d.dir), pattern) // only a malformed pattern fails
		for _, name := range found {
			if !slices.Contains(replaced, name) && !slices.Contains(outdated, name) {
				outdated = append(outdated, name)
			}
		}
	}
	for _, name := range slices.Concat(replaced, outdated) {
		info, err := os.Lstat(d.path(name))
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case info.IsDir():
			return nil, fmt.Errorf("%s is a folder; move it, or export to another folder", d.path(name))
		case !o.Overwrite && !slices.ContainsFunc(d.record, func(entry writtenFile) bool { return entry.Name == name && d.matches(entry) }):
			return nil, d.refusal(name, slices.Contains(outdated, name))
		}
	}
	return outdated, nil
}

func (d *exportFolder) refusal(name string, conflicts bool) error {
	why := "is not on record as written by an export"
	if slices.ContainsFunc(d.record, func(entry writtenFile) bool { return entry.Name == name }) {
		why = "has changed since it was exported"
	}
	if conflicts {
		return fmt.Errorf("%s %s, and other programs would load it as part of this export; export to another folder, or pass --overwrite to remove it",
			d.path(name), why)
	}
	return fmt.Errorf("%s %s; export to another folder, or pass --overwrite to replace it", d.path(name), why)
}

// matches reports whether the file of an entry is as it was written. It reads a
// file again only if that has been touched.
func (d *exportFolder) matches(entry writtenFile) bool {
	info, err := os.Lstat(d.path(entry.Name))
	if err != nil || !filepath.IsLocal(entry.Name) || !info.Mode().IsRegular() || info.Size() != entry.Size {
		return false
	}
	if before := d.intact[entry]; before != nil && os.SameFile(before, info) && before.ModTime().Equal(info.ModTime()) {
		return true
	}
	f, err := os.Open(d.path(entry.Name))
	if err != nil {
		return false
	}
	defer f.Close()
	now := writtenFile{Name: entry.Name, Format: entry.Format}
	if _, err := io.Copy(&now, f); err != nil || now != entry {
		return false
	}
	d.intact[entry] = info
	return true
}

// commit moves the new files into place. While it does, the record lists both the old
// and the new, so that the next export knows either as its own after a kill.
func (d *exportFolder) commit(batch *atomicfile.Batch, written []writtenFile, outdated []string) error {
	if err := d.save(slices.Concat(d.record, written)); err != nil {
		return err
	}
	if err := batch.Commit(); err != nil {
		return err
	}
	for _, name := range outdated {
		if err := os.Remove(d.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	others := slices.DeleteFunc(d.record, func(old writtenFile) bool {
		return slices.Contains(outdated, old.Name) || slices.ContainsFunc(written, func(f writtenFile) bool { return f.Name == old.Name })
	})
	return d.save(append(others, written...))
}

func (d *exportFolder) save(record []writtenFile) error {
	return atomicfile.Write(d.path(recordName), weights.JSONFile(recordName, record).Write)
}

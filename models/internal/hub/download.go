package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/scratch"
)

// blob is the content of a file, as the Hub describes it.
type blob struct {
	etag string
	size int64
}

var (
	safeETag   = regexp.MustCompile(`^\w[\w-]{0,127}$`)
	sha256Hash = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// parseBlob reads a blob from the response to a HEAD request and the redirects that led to it.
func parseBlob(resp *http.Response) (blob, error) {
	etag, size := resp.Header.Get("ETag"), resp.Header.Get("Content-Length")
	for hop := resp; hop != nil; hop = hop.Request.Response {
		etag, size = cmp.Or(hop.Header.Get("X-Linked-Etag"), etag), cmp.Or(hop.Header.Get("X-Linked-Size"), size)
	}
	b := blob{etag: strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)}
	n, err := strconv.ParseUint(size, 10, 62)
	b.size = int64(n)
	if err != nil || !safeETag.MatchString(b.etag) {
		return blob{}, fmt.Errorf("the Hub gave no usable ETag (%.80q) and size (%.24q); check HF_ENDPOINT", etag, size)
	}
	return b, nil
}

// checksum returns the hash that the ETag comes from: SHA-256 for LFS files, git's SHA-1 for others, or nil.
func (b blob) checksum() hash.Hash {
	switch {
	case sha256Hash.MatchString(b.etag):
		return sha256.New()
	case commitHash.MatchString(b.etag):
		h := sha1.New()
		fmt.Fprintf(h, "blob %d\x00", b.size)
		return h
	}
	return nil
}

func (b blob) verify(f *os.File) error {
	h := b.checksum()
	if h == nil {
		return nil
	}
	if _, err := io.Copy(h, io.NewSectionReader(f, 0, b.size)); err != nil {
		return err
	}
	if hex.EncodeToString(h.Sum(nil)) != b.etag {
		return errChecksum
	}
	return nil
}

var errChecksum = errors.New("the download does not match the Hub's checksum; a proxy may be changing it")

// head asks the Hub for the size and the ETag of a file.
func (s *Snapshot) head(ctx context.Context, file string, withRetries bool) (*transfer, error) {
	t := &transfer{Client: s.client, file: file}
	t.address = (&url.URL{Path: "/" + s.repo.Name + "/resolve/" + s.Commit + "/" + file}).EscapedPath()
	if s.repo.Dataset {
		t.address = "/datasets" + t.address
	}
	return t, t.ask(ctx, http.MethodHead, t.address, withRetries, func(resp *http.Response) (err error) {
		t.blob, err = parseBlob(resp)
		return err
	})
}

// download stores a file's blob in the cache and links path to it. If the cache
// cannot be written, s keeps the file until it is closed.
func (s *Snapshot) download(ctx context.Context, t *transfer, path string) error {
	stored := s.path("blobs", t.etag)
	locked, err := lock(ctx, under(t.cache, ".locks", s.repo.folder(), t.etag+".lock"))
	if err != nil {
		return s.keepOutsideCache(ctx, t, stored, err)
	}
	defer locked.Close()
	if exists(path) { // whoever held the lock has fetched it
		return nil
	}
	if !exists(stored) {
		partial, err := createPartial(stored)
		if err != nil {
			return s.keepOutsideCache(ctx, t, stored, err)
		}
		defer partial.Close()
		err = t.complete(ctx, partial)
		if err == nil {
			err = publish(partial, stored)
		}
		if err != nil && t.done == 0 { // there is nothing to resume
			_ = errors.Join(partial.Close(), os.Remove(partial.Name()))
		}
		if err != nil && !exists(stored) && !exists(path) { // else another process was faster
			return err
		}
	}
	if err := link(stored, path); err != nil && !exists(path) {
		return s.keepOutsideCache(ctx, t, stored, err)
	}
	return nil
}

// keepOutsideCache makes a file available although the cache cannot be written. It uses
// the blob if another commit has left it there, and otherwise a temporary file.
func (s *Snapshot) keepOutsideCache(ctx context.Context, t *transfer, stored string, writeErr error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if exists(stored) {
		s.uncached[t.file] = func() (fs.File, error) { return os.Open(stored) }
		return nil
	}
	if len(s.temporary) == 0 && t.notice != nil {
		t.notice(fmt.Sprintf("the Hub's cache cannot be written (%v), so the files of %s will not be kept; HF_HOME names another folder",
			writeErr, s.repo.Name))
	}
	f, err := scratch.New("")
	if err != nil {
		return err
	}
	if err := t.complete(ctx, f.File); err != nil {
		return errors.Join(err, f.Close())
	}
	s.uncached[t.file], s.temporary = f.View, append(s.temporary, f)
	return nil
}

// transfer is the download of one blob into a partial file. A partial file in the
// cache is kept after a failure, so that a later run can resume.
type transfer struct {
	*Client
	blob
	file, address string
	partial       *os.File
	done          int64
}

func (t *transfer) complete(ctx context.Context, partial *os.File) (err error) {
	t.partial = partial
	t.done, err = partial.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	err = t.fill(ctx)
	if errors.Is(err, errChecksum) { // the resumed part may be corrupt, so try once from the start
		err = t.fill(ctx)
	}
	return err
}

// fill fetches the rest of the blob and verifies the whole, which it discards if that fails.
func (t *transfer) fill(ctx context.Context) error {
	furthest := t.done
	err := t.retry(ctx, func() (progressed bool, err error) {
		if t.done < t.size {
			err = t.send(ctx, http.MethodGet, t.address, t.done, t.receive)
		}
		progressed, furthest = t.done > furthest, max(furthest, t.done)
		return progressed, err
	})
	if err != nil {
		return err
	}
	err = t.verify(t.partial)
	if t.done > t.size {
		err = errChecksum
	}
	if errors.Is(err, errChecksum) {
		return errors.Join(err, t.restart())
	}
	return err
}

func (t *transfer) restart() error {
	t.done = 0
	return t.partial.Truncate(0)
}

func (t *transfer) receive(resp *http.Response) error {
	if resp.StatusCode != http.StatusPartialContent {
		if err := t.restart(); err != nil {
			return err
		}
	} else if !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.done)) {
		return cmp.Or(t.restart(), error(transientError{errors.New("the Hub sent the wrong part of the file")}))
	}
	if _, err := io.Copy(t, io.LimitReader(resp.Body, t.size-t.done+1)); err != nil {
		return err
	}
	if t.done < t.size {
		return transientError{fmt.Errorf("the download ended after %d of %d bytes", t.done, t.size)}
	}
	return nil
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.partial.WriteAt(p, t.done)
	t.done += int64(n)
	if t.progress != nil {
		t.progress(t.file, min(t.done, t.size), t.size)
	}
	return n, err
}

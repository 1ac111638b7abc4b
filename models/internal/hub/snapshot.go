package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/heddle-ml/heddle/models/internal/scratch"
)

// Snapshot is a repository at one commit. It is safe for concurrent use, and
// downloads one file at a time.
type Snapshot struct {
	Commit string

	client *Client
	repo   Repo
	files  []string // sorted; nil if not known
	cutOff error    // why the Hub cannot be asked, if it cannot

	mu        sync.Mutex
	held      map[string]func() (fs.File, error) // opens the files that the cache could not take; nil after Close
	temporary []scratch.File                     // behind some of those
}

// Open pins repo to a commit. If the Hub cannot say which, the cache's is used.
func (c *Client) Open(ctx context.Context, repo Repo) (*Snapshot, error) {
	if err := repo.check(); err != nil {
		return nil, err
	}
	s := &Snapshot{client: c, repo: repo, Commit: repo.Revision, held: map[string]func() (fs.File, error){}}
	if c.offline {
		s.cutOff = errors.New("HF_HUB_OFFLINE is set")
	}
	if !commitHash.MatchString(repo.Revision) {
		if err := s.resolve(ctx); err != nil {
			return nil, fmt.Errorf("%s@%s: %w", repo.Name, repo.Revision, err)
		}
	}
	if data, err := os.ReadFile(s.listingPath(s.Commit)); err == nil && s.files == nil {
		_, s.files, _ = parseListing(data) // a damaged one is as good as none
	}
	return s, nil
}

// Close deletes the files that the cache could not take. Closing twice is harmless.
func (s *Snapshot) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.temporary {
		err = errors.Join(err, f.Close())
	}
	s.held, s.temporary = nil, nil
	return err
}

// path returns "" if there is no cache.
func (s *Snapshot) path(parts ...string) string {
	return under(under(s.client.cache, s.repo.folder()), parts...)
}

// listingPath is heddle's one addition to the cache. Without a listing, a run
// that is offline could not tell a file that is absent from one not yet fetched.
func (s *Snapshot) listingPath(commit string) string { return s.path(".heddle", commit+".json") }

// resolve sets the commit of a branch or tag.
func (s *Snapshot) resolve(ctx context.Context) error {
	ref, _ := os.ReadFile(s.path("refs", s.repo.Revision))
	s.Commit = strings.TrimSpace(string(ref))
	cached := commitHash.MatchString(s.Commit)
	if s.client.offline && !cached {
		return fmt.Errorf("not in the cache %q, and %w", s.client.cache, s.cutOff)
	} else if s.client.offline {
		return nil
	}
	commit, files, err := s.list(ctx, s.repo.Revision, !cached)
	status, refused := errors.AsType[*statusError](err)
	switch {
	case err == nil:
		s.Commit, s.files = commit, files
	case !cached || ctx.Err() != nil || refused && status.reason() == "RevisionNotFound":
		return err
	default:
		s.cutOff = err
	}
	return nil
}

// maxListing leaves room for the names of several hundred thousand files.
const maxListing = 64 << 20

// list asks the Hub for the commit and the files of a revision, and saves the
// answer. It tries only once unless persist is set.
func (s *Snapshot) list(ctx context.Context, revision string, persist bool) (commit string, files []string, err error) {
	var data []byte
	try := func() (bool, error) {
		path := "/api/" + s.repo.kind() + "/" + s.repo.Name + "/revision/" + url.PathEscape(revision)
		return false, s.client.send(ctx, http.MethodGet, path, 0, func(resp *http.Response) (err error) {
			data, err = io.ReadAll(io.LimitReader(resp.Body, maxListing))
			return err
		})
	}
	if persist {
		err = s.client.retry(ctx, try)
	} else {
		_, err = try()
	}
	if err != nil {
		return "", nil, err
	}
	if commit, files, err = parseListing(data); err == nil {
		remember(s.listingPath(commit), data)
	}
	return commit, files, err
}

// parseListing reads the Hub's description of a revision.
func parseListing(data []byte) (commit string, files []string, err error) {
	var info struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	if err := json.Unmarshal(data, &info); err != nil || !commitHash.MatchString(info.SHA) {
		return "", nil, errors.New("the Hub's answer names no commit; check HF_ENDPOINT")
	}
	for _, sibling := range info.Siblings {
		if !safeName(sibling.RFilename) {
			return "", nil, fmt.Errorf("the Hub lists the file %.120q, which is not a safe name", sibling.RFilename)
		}
		files = append(files, sibling.RFilename)
	}
	slices.Sort(files)
	return info.SHA, files, nil
}

// List returns the names of the repository's files, sorted. Offline, and with
// a cache that only other tools have filled, it knows only those that are there.
func (s *Snapshot) List(ctx context.Context) (files []string, err error) {
	switch {
	case s.files != nil:
		return slices.Clone(s.files), nil
	case s.cutOff == nil:
		_, files, err = s.list(ctx, s.Commit, true)
	default:
		err = fs.WalkDir(os.DirFS(s.path("snapshots", s.Commit)), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, name)
			}
			return err
		})
		slices.Sort(files)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.repo.Name, err)
	}
	return files, nil
}

// Open opens a file, which is also an [io.ReaderAt], downloading it if need be. A
// file that the repository lacks, or offline the cache, gives fs.ErrNotExist.
func (s *Snapshot) Open(ctx context.Context, file string) (fs.File, error) {
	if !safeName(file) {
		return nil, fmt.Errorf("%s: %.120q is not a safe name for a file of the repository", s.repo.Name, file)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.path("snapshots", s.Commit, file)
	if err := s.fetch(ctx, file, path); err != nil {
		return nil, fmt.Errorf("%s: %s: %w", s.repo.Name, file, err)
	}
	if open := s.held[file]; open != nil {
		return open()
	}
	if s.Commit != s.repo.Revision && s.cutOff == nil {
		// Only now, so that a new commit of which nothing came does not hide the old one.
		remember(s.path("refs", s.repo.Revision), []byte(s.Commit))
	}
	return os.Open(path)
}

func (s *Snapshot) fetch(ctx context.Context, file, path string) error {
	absent := s.path(".no_exist", s.Commit, file)
	_, listed := slices.BinarySearch(s.files, file)
	switch {
	case s.held == nil:
		return fs.ErrClosed
	case exists(path) || s.held[file] != nil:
		return nil
	case exists(absent) || s.files != nil && !listed:
		return fs.ErrNotExist
	case s.cutOff != nil && listed:
		return fmt.Errorf("not in the cache (%v)", s.cutOff) //nolint:errorlint // the file exists, whatever the cause says
	case s.cutOff != nil:
		return fmt.Errorf("%w in the cache (%w)", fs.ErrNotExist, s.cutOff)
	}
	err := s.download(ctx, file, path)
	if status, ok := errors.AsType[*statusError](err); ok && status.reason() == "EntryNotFound" {
		remember(absent, nil)
	}
	return err
}

// FS returns a file system that fetches each file as it is opened. It has no folders.
func (s *Snapshot) FS(ctx context.Context) fs.FS {
	return opener(func(name string) (fs.File, error) { return s.Open(ctx, name) })
}

type opener func(name string) (fs.File, error)

func (open opener) Open(name string) (fs.File, error) { return open(name) }

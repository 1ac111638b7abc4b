package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/heddle-ml/heddle/internal/scratch"
)

// Snapshot is a repository at one commit. It is safe for concurrent use, and
// downloads one file at a time.
type Snapshot struct {
	Commit string

	client *Client
	repo   Repo
	online bool // the Hub has answered for this snapshot

	mu          sync.Mutex
	listing     listing // zero if not known
	unreachable error   // why the Hub cannot be asked, if it cannot
	absent      map[string]bool
	uncached    map[string]func() (fs.File, error) // opens the files that the cache could not take; nil after Close
	temporary   []scratch.File                     // behind some of those
}

// Open resolves repo's revision to a commit. If the Hub does not answer, it uses the cached one.
func (c *Client) Open(ctx context.Context, repo Repo) (*Snapshot, error) {
	if err := repo.check(); err != nil {
		return nil, err
	}
	s := &Snapshot{client: c, repo: repo, Commit: repo.Revision, uncached: map[string]func() (fs.File, error){}, absent: map[string]bool{}}
	if c.offline != "" {
		s.unreachable = errors.New(c.offline + " is set")
	}
	if !commitHash.MatchString(repo.Revision) {
		if err := s.resolve(ctx); err != nil {
			return nil, fmt.Errorf("%s@%s: %w", repo.Name, repo.Revision, err)
		}
	}
	data, _ := os.ReadFile(s.listingPath())
	if saved, err := parseListing(data); err == nil && (saved.Complete || !s.online) { // a damaged one is as good as none
		s.listing = saved
	} else if s.online {
		s.saveListing()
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
	s.uncached, s.temporary = nil, nil
	return err
}

// path returns "" if there is no cache.
func (s *Snapshot) path(parts ...string) string {
	return under(under(s.client.cache, s.repo.folder()), parts...)
}

// resolve sets the commit of a branch or tag.
func (s *Snapshot) resolve(ctx context.Context) error {
	ref, _ := os.ReadFile(s.path("refs", s.repo.Revision))
	s.Commit = strings.TrimSpace(string(ref))
	cached := commitHash.MatchString(s.Commit)
	switch {
	case s.unreachable != nil && cached:
		return nil
	case s.unreachable != nil:
		return fmt.Errorf("not in the cache %q, and %w", s.client.cache, s.unreachable)
	}
	found, err := s.fetchRevision(ctx, s.repo.Revision, !cached)
	status, answered := errors.AsType[*statusError](err)
	switch {
	case err == nil:
		s.Commit, s.listing, s.online = found.SHA, found, true
	case !cached || ctx.Err() != nil || answered && status.reason() == "RevisionNotFound":
		return err
	default:
		s.unreachable = err
	}
	return nil
}

// Open opens a file, which is also an [io.ReaderAt], downloading it if need be. A
// file that the repository lacks, or offline the cache, gives fs.ErrNotExist.
// No other failure does, since callers go on without an optional file.
func (s *Snapshot) Open(ctx context.Context, file string) (fs.File, error) {
	if !safeName(file) {
		return nil, fmt.Errorf("%s: %.120q is not a safe name for a file of the repository", s.repo.Name, file)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f, err := s.open(ctx, file)
	if errors.Is(err, fs.ErrNotExist) && !s.absent[file] { // a local file or folder is missing
		err = errors.New(err.Error())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", s.repo.Name, file, err)
	}
	return f, nil
}

func (s *Snapshot) open(ctx context.Context, file string) (fs.File, error) {
	if s.uncached == nil {
		return nil, fs.ErrClosed
	}
	path := s.path("snapshots", s.Commit, file)
	if !exists(path) && s.uncached[file] == nil {
		if err := s.fetch(ctx, file, path); err != nil {
			return nil, err
		}
	}
	if open := s.uncached[file]; open != nil {
		return open()
	}
	if s.online {
		// The ref moves only after a download, so that offline runs do not get an empty snapshot.
		writeIfPossible(s.path("refs", s.repo.Revision), []byte(s.Commit))
	}
	return os.Open(path)
}

// fetch downloads a file that is not in the cache, or marks it as absent. It asks
// even for a file that the listing lacks, unless the listing is known to be complete.
func (s *Snapshot) fetch(ctx context.Context, file, path string) error {
	marker := s.path(".no_exist", s.Commit, file)
	listed := s.listing.has(file)
	switch {
	case s.unreachable != nil && listed:
		return fmt.Errorf("not in the cache (%w)", s.unreachable)
	case s.absent[file] || !listed && (exists(marker) || s.listing.Complete):
		s.absent[file] = true
		return fs.ErrNotExist
	case s.unreachable != nil:
		s.absent[file] = true
		return fmt.Errorf("%w in the cache (%w)", fs.ErrNotExist, s.unreachable)
	}
	likelyAbsent := !listed && s.listing.SHA != ""
	t, err := s.head(ctx, file, s.online || !likelyAbsent)
	switch {
	case err == nil:
		return s.download(ctx, t, path)
	case listed || ctx.Err() != nil:
		return err
	case noSuchFile(err):
		if status, _ := errors.AsType[*statusError](err); status.reason() != "" { // the Python tools trust the marker too
			writeIfPossible(marker, nil)
		}
	case likelyAbsent && refused(err): // a gated model that is in the cache needs no token
	case likelyAbsent && !s.online: // nor does a pinned commit need the network
		s.unreachable = err
	default:
		return err
	}
	s.absent[file] = true
	return fs.ErrNotExist
}

// FS returns a file system that fetches each file as it is opened. It has no folders.
func (s *Snapshot) FS(ctx context.Context) fs.FS {
	return opener(func(name string) (fs.File, error) { return s.Open(ctx, name) })
}

type opener func(name string) (fs.File, error)

func (open opener) Open(name string) (fs.File, error) { return open(name) }

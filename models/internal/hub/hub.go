// Package hub fetches files from the Hugging Face Hub into the cache that the
// Python tools use.
package hub

import (
	"context"
	"errors"
	"io/fs"
)

// Repo names a repository at a revision.
type Repo struct {
	Name     string // ORG/NAME
	Revision string // a branch, tag or commit
	Dataset  bool   // a data set, not a model
}

// Parse reads the model name ORG/NAME[@REV].
func Parse(name string) (Repo, error) { return Repo{}, errors.ErrUnsupported }

// Client talks to one Hub and owns one cache.
type Client struct {
	// Progress, if set, is told the bytes of each download so far.
	Progress func(file string, done, total int64)
}

// FromEnv returns a client set up by the HF_* variables.
func FromEnv() *Client { return &Client{} }

// Open pins repo to a commit.
func (c *Client) Open(ctx context.Context, repo Repo) (*Snapshot, error) {
	return nil, errors.ErrUnsupported
}

// Snapshot is a repository at one commit.
type Snapshot struct {
	Commit string
	Dir    string // the folder in which fetched files appear
}

// Fetch returns the local path of a file, downloading it if need be. A file
// that the repository lacks gives fs.ErrNotExist.
func (s *Snapshot) Fetch(ctx context.Context, file string) (string, error) {
	return "", errors.ErrUnsupported
}

// List returns the names of the repository's files.
func (s *Snapshot) List(ctx context.Context) ([]string, error) { return nil, errors.ErrUnsupported }

// FS returns a file system that fetches each file as it is opened.
func (s *Snapshot) FS(ctx context.Context) fs.FS { return nil }

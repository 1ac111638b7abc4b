package pretrained

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"sync"

	"github.com/heddle-ml/heddle/internal/cachedir"
	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// This file decides which of a model's weights are not kept on the device. The compiler does the rest.

// A Placement says where a model's weights are. The zero value has all of them on the device.
type Placement struct {
	// Streamed is the number of blocks that are sent from the host for each use. Unless it is 0,
	// the head and the embedding tables are sent too, except those in Offloaded.
	Streamed  int
	Offloaded []*tensor.Var
	// HostBytes bounds how much of that is in pinned memory. The rest is read from files.
	HostBytes int
	// Ranks, if not 0, divides the blocks, the head and the tables among so many ranks instead.
	Rank, Ranks int
}

// placing is the state of a model's placement.
type placing struct {
	mu    sync.Mutex // is held by a Placer
	users int        // of the present placement, which is fixed while there are any
}

// A Placer tries placements of a model, which nobody else can place meanwhile.
type Placer struct {
	model          *Model
	blocks, tables []weights.Group
	movable        bool
}

// Place waits until no other Placer of m is at work. The caller must call [Placer.Done].
func (m *Model) Place() *Placer {
	m.placing.mu.Lock()
	return m.placer()
}

func (m *Model) placer() *Placer {
	p := &Placer{model: m}
	p.blocks, p.tables = m.arch.Groups()
	p.movable = m.placing.users == 0 && !m.Trainable() && len(p.blocks) > 0 && !slices.ContainsFunc(slices.Concat(p.blocks...), isLoaded)
	return p
}

func isLoaded(v *tensor.Var) bool {
	_, init := (*ir.Var)(v).Storage()
	return init == nil
}

// Done ends p's work. The placement that it has tried last stays until release is called, or
// for good once the weights are loaded.
func (p *Placer) Done() (release func()) {
	m := p.model
	m.placing.users++
	m.placing.mu.Unlock()
	return sync.OnceFunc(func() {
		m.placing.mu.Lock()
		defer m.placing.mu.Unlock()
		m.placing.users--
		_ = m.placer().Try(Placement{}) // which needs no cache, and so cannot fail
	})
}

// Movable reports whether [Placer.Try] has any effect. It has none on weights that are loaded
// or trainable, or whose placement somebody relies on.
func (p *Placer) Movable() bool { return p.movable }

// Blocks returns the most blocks that can be streamed.
func (p *Placer) Blocks() int { return len(p.blocks) }

// TableBytes returns the size of the head and the embedding tables.
func (p *Placer) TableBytes() int { return weights.Group(slices.Concat(p.tables...)).Bytes() }

// Try places the weights for the programs that are compiled from now on.
func (p *Placer) Try(to Placement) (err error) {
	if !p.movable {
		return nil
	}
	var dir string
	if to.Streamed > 0 {
		dir, err = p.model.cacheDir()
		if err != nil {
			return err
		}
	}
	place := func(g weights.Group, streamed bool) {
		var s *ir.Stream
		switch {
		case len(g) > 0 && slices.Contains(to.Offloaded, g[0]):
		case to.Ranks > 0:
			s = &ir.Stream{Rank: to.Rank, Ranks: to.Ranks}
		case streamed:
			s = &ir.Stream{Pin: g.Bytes() <= to.HostBytes, Dir: dir}
			if s.Pin {
				to.HostBytes -= g.Bytes()
			}
		}
		for _, v := range g {
			(*ir.Var)(v).SetStream(s)
		}
	}
	for i, g := range p.blocks { // first, since a step sends them twice
		place(g, !stays(i, len(p.blocks)-to.Streamed, len(p.blocks)))
	}
	for _, g := range p.tables {
		place(g, to.Streamed > 0)
	}
	return nil
}

// stays reports whether a block is among so many that stay on the device. They are evenly
// spread, so that the bus can catch up while each computes. The last block stays, which hides
// the head's copy, and then the first, before which nothing can be hidden.
func stays(block, staying, blocks int) bool {
	if staying < 2 {
		return staying == 1 && block == blocks-1
	}
	nearest := (block*(staying-1) + blocks - 2) / (blocks - 1) // the first of them that is not before block
	return nearest*(blocks-1)/(staying-1) == block
}

// Fewest returns the fewest streamed blocks with which need is within budget, given the need
// with all of them streamed, which is. Each call of need compiles, so it guesses from the blocks' size.
func (p *Placer) Fewest(budget, least int, need func(streamed int) (int, error)) (int, error) {
	size := float64(weights.Group(slices.Concat(p.blocks...)).Bytes()) / float64(len(p.blocks))
	tooFew, enough := 0, len(p.blocks)
	for tried, bytes := enough, least; ; {
		tried = max(tried-int(math.Floor(float64(budget-bytes)/size)), tooFew+1)
		if tried >= enough {
			return enough, nil
		}
		var err error
		bytes, err = need(tried)
		switch {
		case err != nil:
			return 0, err
		case bytes <= budget:
			enough = tried
		default:
			tooFew = tried
		}
	}
}

// Usage says where a model's weights are.
type Usage struct {
	Streamed int // blocks
	// The bytes of the weights on this rank's device, in pinned memory and in files. Offloaded
	// tables count as on the device.
	Device, Pinned, Files int
}

// Usage returns where the weights are, as they have been placed.
func (p *Placer) Usage() (u Usage) {
	for _, g := range p.blocks {
		if len(g) > 0 && (*ir.Var)(g[0]).Stream() != nil && (*ir.Var)(g[0]).Stream().Ranks == 0 {
			u.Streamed++
		}
	}
	for _, v := range p.model.arch.Vars() {
		switch s, bytes := (*ir.Var)(v).Stream(), (weights.Group{v}).Bytes(); {
		case s == nil:
			u.Device += bytes
		case s.Ranks > 0:
			u.Device += ir.ShardBytes(bytes, s.Ranks)
		case s.Pin:
			u.Pinned += bytes
		default:
			u.Files += bytes
		}
	}
	return u
}

// cacheDir returns the folder for those of m's streamed weights that are computed on load, or ""
// for none. Its name changes with any file of the model. Random weights are not worth keeping.
func (m *Model) cacheDir() (string, error) {
	root := cachedir.Resolve(m.loader.WeightCacheDir, "weights")
	if root == "" || m.random {
		return "", nil
	}
	fingerprint, err := m.Fingerprint()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	fmt.Fprintln(sum, m.source.PinnedName(), fingerprint)
	if m.source.Revision == "" {
		files, _ := fs.Glob(m.source, "*") // the pattern is valid
		for _, name := range files {
			if info, err := fs.Stat(m.source, name); err == nil && info.Mode().IsRegular() {
				fmt.Fprintln(sum, name, info.Size(), info.ModTime().UnixNano())
			}
		}
	}
	return filepath.Join(root, fmt.Sprintf("%s-%.8x", filepath.Base(m.source.Name), sum.Sum(nil))), nil
}

// HostBudget returns the bytes that a device may pin in the host's memory.
func HostBudget(device jit.Info) (int, error) {
	switch device.ID {
	case "cpu":
		return 0, nil
	case "none": // the job is for another machine
		return math.MaxInt, nil
	}
	cpu, err := jit.Open("cpu")
	if err != nil {
		return 0, err
	}
	host := cpu.Info()
	if host.TotalMemory == 0 {
		return math.MaxInt, cpu.Close()
	}
	// Pinned memory cannot be swapped out, so the system must keep some.
	return host.FreeMemory - host.FreeMemory/8, cpu.Close()
}

package pretrained

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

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
	number int64               // of the model, among those that have been opened
	trying *semaphore.Weighted // is held by a Placer until it is done

	mu    sync.Mutex
	users int // the Placers that have not released the present placement, which is fixed for all but the first
}

var opened atomic.Int64

// A Placer tries placements of some models, which nobody else can place meanwhile.
type Placer struct {
	models []placed
	locked []*Model
}

type placed struct {
	*Model
	blocks, tables []weights.Group
	movable        bool
}

// Place waits until no other Placer can move the models' weights. Their blocks are streamed in the
// order given, all of one before any of the next. The caller must call [Placer.Done].
func Place(ctx context.Context, models ...*Model) (*Placer, error) {
	p := new(Placer)
	// Locking in the order in which the models were loaded rules out a deadlock.
	older := func(a, b *Model) int { return cmp.Compare(a.placing.number, b.placing.number) }
	for _, m := range slices.Compact(slices.SortedFunc(slices.Values(models), older)) {
		if !m.placed().movable { // so a generation does not wait while a job is planned
			continue
		}
		if err := m.placing.trying.Acquire(ctx, 1); err != nil {
			p.unlock()
			return nil, err
		}
		p.locked = append(p.locked, m)
	}
	for i, m := range models {
		if slices.Contains(models[:i], m) {
			continue
		}
		m.placing.mu.Lock()
		own := m.placed()
		own.movable = own.movable && m.placing.users == 0
		m.placing.users++
		m.placing.mu.Unlock()
		p.models = append(p.models, own)
	}
	return p, nil
}

// placed returns m's groups, which are movable unless they are trainable or loaded.
func (m *Model) placed() placed {
	p := placed{Model: m}
	p.blocks, p.tables = m.arch.Groups()
	p.movable = !m.Trainable() && len(p.blocks) > 0 && !slices.ContainsFunc(slices.Concat(p.blocks...), weights.IsLoaded)
	return p
}

func (p *Placer) unlock() {
	for _, m := range p.locked {
		m.placing.trying.Release(1)
	}
}

// Done ends p's work. The placement that it has tried last stays until release is called, or
// for good once the weights are loaded.
func (p *Placer) Done() (release func()) {
	p.unlock()
	return sync.OnceFunc(func() {
		for _, m := range p.models {
			m.placing.mu.Lock()
			m.placing.users--
			if m.placing.users == 0 {
				_ = m.placed().try(new(Placement)) // which needs no cache, and so cannot fail
			}
			m.placing.mu.Unlock()
		}
	})
}

// Movable reports whether [Placer.Try] has any effect. It has none on weights that are loaded
// or trainable, or whose placement somebody relies on.
func (p *Placer) Movable() bool {
	return slices.ContainsFunc(p.models, func(m placed) bool { return m.movable })
}

func (p *Placer) blocks() (blocks []weights.Group) {
	for _, m := range p.models {
		blocks = append(blocks, m.blocks...)
	}
	return blocks
}

// Blocks returns the most blocks that can be streamed.
func (p *Placer) Blocks() int { return len(p.blocks()) }

// Try places the weights for the programs that are compiled from now on.
func (p *Placer) Try(to Placement) error {
	for _, m := range p.models {
		if err := m.try(&to); err != nil {
			return err
		}
	}
	return nil
}

// try takes what m uses of the streamed blocks and of the host's bytes out of to.
func (m placed) try(to *Placement) (err error) {
	streamed, dir := min(to.Streamed, len(m.blocks)), ""
	to.Streamed -= streamed
	if !m.movable {
		return nil
	}
	if streamed > 0 {
		dir, err = m.weightCache()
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
	for i, g := range m.blocks { // first, since a step sends them twice
		place(g, !stays(i, len(m.blocks)-streamed, len(m.blocks)))
	}
	for _, g := range m.tables {
		place(g, streamed > 0)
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
	tooFew, enough := 0, p.Blocks()
	size := float64(slices.Concat(p.blocks()...).Bytes()) / float64(enough)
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

// Usage says where the weights of some models are.
type Usage struct {
	Streamed int // blocks
	// The bytes of the weights on this rank's device, in pinned memory and in files. Offloaded
	// tables count as on the device.
	Device, Pinned, Files int
	// Tables is the part of Device that heads and embedding tables take.
	Tables int
	// ActiveParameters adds up those of the models.
	ActiveParameters int64
}

// Usage returns where the weights are, as they have been placed.
func (p *Placer) Usage() (u Usage) {
	var tables Usage
	for _, m := range p.models {
		for _, g := range m.blocks {
			if len(g) > 0 && (*ir.Var)(g[0]).Stream() != nil && (*ir.Var)(g[0]).Stream().Ranks == 0 {
				u.Streamed++
			}
		}
		u.add(m.arch.Vars())
		tables.add(slices.Concat(m.tables...))
		u.ActiveParameters += m.arch.ActiveParameters()
	}
	u.Tables = tables.Device
	return u
}

func (u *Usage) add(vars []*tensor.Var) {
	for _, v := range vars {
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

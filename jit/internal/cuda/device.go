package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/ptx"
)

// Config adds to what every device can be told.
type Config struct {
	backend.Config
	Target   string // empty for the device's own
	CacheDir string // empty for none
	// Context is a CUcontext on the card that outlives the device, or 0 for the
	// card's primary one.
	Context uintptr
}

type device struct {
	backend.Config
	name      string
	target    ptx.Target
	watchdog  bool
	unified   bool
	simulated bool

	// driverMu stops Info from using a driver that is being closed.
	driverMu sync.RWMutex
	driver   driver // nil on a device that only compiles, or is closed

	kernels    *kernels
	pool       pool
	staging    staging
	workspace  backend.Block
	hostArena  hostMemory
	pinned     map[address]hostMemory // the blocks in host memory
	transfers  transfers
	timers     []event           // for profiling
	withGraphs map[*program]bool // the programs that hold CUDA graphs

	ranks        backend.Ranks
	communicator *Communicator // runs the collectives, or is nil if they go through the host
}

// The sizes of the chunks of an upload. A card's takes far longer to copy than to queue. The
// simulator's is small, so that its buffers are cheap to allocate.
const (
	cardChunk      = 2 << 20
	simulatorChunk = 64 << 10
)

// OpenCard returns an NVIDIA card.
func OpenCard(ordinal int, c Config) (backend.Device, error) {
	s, err := installed()
	if err != nil {
		return nil, err
	}
	return s.open(ordinal, c)
}

func (s *system) open(ordinal int, c Config) (backend.Device, error) {
	card, err := s.card(ordinal)
	if err != nil {
		return nil, err
	}
	target, err := card.target(c.Target)
	if err != nil {
		return nil, err
	}
	drv, err := openNVIDIA(s.api, card.device, c.Context)
	if err != nil {
		return nil, fmt.Errorf("cuda:%d, the %s: %w", ordinal, card.name, err)
	}
	free, _, _, err := drv.memory() // which also starts the watermark; see Info for the error
	if err == nil && c.Budget.Limit == 0 && !card.unified && overcommits() {
		c.Budget.Limit = defaultLimit(free)
	}
	d := newDevice(card.name, target, drv, cardChunk, c.Config)
	d.watchdog, d.unified = card.watchdog, card.unified
	d.kernels.disk = diskCache{c.CacheDir, fmt.Sprintf("CUDA %d for sm_%d", s.version, card.own.SM)}
	return d, nil
}

// OpenSimulator returns a simulated card, whose runs are always checked.
func OpenSimulator(c Config) (backend.Device, error) {
	target, err := ptx.ParseTarget(cmp.Or(c.Target, "sm_80"))
	if err != nil {
		return nil, err
	}
	c.Checked = true
	d := newDevice("PTX simulator", target, newSimulator(target), simulatorChunk, c.Config)
	d.simulated = true
	return d, nil
}

// OpenCompiler returns a device that compiles for a target and cannot run.
func OpenCompiler(c Config) (backend.Device, error) {
	if c.Target == "" {
		return nil, errors.New("compiling without a card needs a target, such as sm_75")
	}
	target, err := ptx.ParseTarget(c.Target)
	if err != nil {
		return nil, err
	}
	return newDevice("no card", target, nil, 0, c.Config), nil
}

var errNoCard = errors.New("this device only compiles, and has no card to run on")

func newDevice(name string, target ptx.Target, drv driver, chunk int, c backend.Config) *device {
	return &device{
		Config: c, name: name, target: target, driver: drv,
		kernels:    newKernels(target, drv),
		pool:       pool{driver: drv, budget: c.Budget, slab: slabFor(c.Budget.Limit), exact: c.Checked, idle: map[int][]address{}},
		staging:    staging{driver: drv, chunk: chunk},
		transfers:  transfers{running: map[int]transfer{}, staging: staging{driver: drv, stream: stagedStream, chunk: chunk}},
		pinned:     map[address]hostMemory{},
		withGraphs: map[*program]bool{},
	}
}

func (d *device) Info() backend.Info {
	info := backend.Info{Name: d.name, Target: d.target.Name, MMA: d.target.Unit.String(), Compiled: int(d.kernels.compiled.Load())}
	if unit := d.target.UnitFor(ptx.S8); unit != ptx.FMA {
		info.Int8 = unit.String()
	}
	if d.target.UnitFor(ptx.BF16) == ptx.FMA {
		info.Emulated = append(info.Emulated, ir.BF16)
	}
	if d.target.UnitFor(ptx.F16) == ptx.FMA {
		info.Emulated = append(info.Emulated, ir.F16)
	}
	d.driverMu.RLock()
	defer d.driverMu.RUnlock()
	if d.driver != nil {
		info.Free, info.Total, info.Taken, _ = d.driver.memory() // left unknown; the next run reports a broken card
	}
	if d.unified && info.Total > 0 {
		info.Free = d.unifiedFree(info.Free, info.Total)
	}
	return info
}

func (d *device) Alloc(n int) (backend.Block, error) {
	if d.driver == nil {
		return backend.Block{}, errNoCard
	}
	p, err := d.pool.alloc(n)
	if err != nil {
		return backend.Block{}, err
	}
	if d.Checked {
		if err := d.driver.fill(p, backend.Poison, n); err != nil {
			return backend.Block{}, errors.Join(err, d.pool.free(p, n))
		}
	}
	return backend.Block{Addr: p, Size: n}, nil
}

func (d *device) Free(b backend.Block) error {
	if b.Size == 0 {
		return nil
	}
	if m, ok := d.pinned[b.Addr]; ok {
		delete(d.pinned, b.Addr)
		return m.free()
	}
	return d.pool.free(b.Addr, b.Size)
}

func (d *device) Trim(keep backend.Keep) (err error) {
	if !keep.Workspace {
		err, d.workspace = d.Free(d.workspace), backend.Block{}
	}
	if !keep.HostArena {
		err = cmp.Or(err, d.freeHostArena())
	}
	return cmp.Or(err, d.pool.trim())
}

// reserve makes the workspace hold n bytes. Nothing in it outlives a run.
func (d *device) reserve(n int) (err error) {
	if n > d.workspace.Size {
		err = d.Trim(backend.Keep{HostArena: true})
		if err == nil {
			d.workspace, err = d.Alloc(n)
		}
	}
	return err
}

func (d *device) Write(ctx context.Context, dst backend.Block, src io.ReaderAt) (backend.Await, error) {
	if _, onHost := d.pinned[dst.Addr]; onHost && !d.simulated {
		return backend.Done(nil), backend.FillLarge(ctx, hostBytes(dst.Addr, dst.Size), src)
	}
	return d.staging.upload(ctx, dst.Addr, src, dst.Size)
}

func (d *device) Read(dst []byte, src backend.Block, offset int) error {
	return d.driver.read(dst, src.Addr+address(offset))
}

func (d *device) Connect(ranks backend.Ranks) { d.ranks = ranks }

func (d *device) Close() error {
	if d.driver == nil {
		return nil
	}
	d.staging.drain()
	d.transfers.staging.drain()
	var err error
	for p := range d.withGraphs {
		err = cmp.Or(err, p.Close())
	}
	err = cmp.Or(err, d.Trim(backend.Keep{}))
	d.driverMu.Lock()
	defer d.driverMu.Unlock()
	err, d.driver = cmp.Or(err, d.driver.close()), nil
	return err
}

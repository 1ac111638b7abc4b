package pretrained

import (
	"context"
	"math"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

// A Fit is the placement of a model for forward passes.
type Fit struct {
	// Workspace is what a pass needs on the device if weights were taken off it, and otherwise 0.
	Workspace int
	// Release ends the caller's reliance on the placement.
	Release func()
}

// Fit takes weights off dev if the program that compile returns does not fit beside those of m and
// of any others that it uses. It first offloads m's embedding tables, which costs no speed. If that is
// not enough it streams blocks, enough of them to leave a share of the device spare, and says so. A model
// that does not fit even so is left on the device, where its first run reports that.
func (m *Model) Fit(ctx context.Context, dev *jit.Device, spare float64, compile func() (*jit.Program, error), others ...*Model) (fit Fit, err error) {
	p, err := Place(ctx, append(others, m)...)
	if err != nil {
		return Fit{Release: func() {}}, err
	}
	defer func() { fit.Release = p.Done() }()
	info, resident := dev.Info(), p.Usage().Device
	if !p.Movable() || info.Capacity == 0 || resident <= info.Capacity/2 {
		return Fit{}, nil
	}
	var to Placement
	to.HostBytes, err = HostBudget(info)
	if err != nil {
		return Fit{}, err
	}
	memory := map[int]jit.Memory{}
	need := func(streamed int) (int, error) {
		if streamed == 0 && resident >= info.Capacity { // which saves compiling
			return math.MaxInt, nil
		}
		to.Streamed = streamed
		if err := p.Try(to); err != nil {
			return 0, err
		}
		program, err := compile()
		if err != nil {
			return 0, err
		}
		defer program.Close()
		memory[streamed] = program.Memory()
		return dev.Need(ctx, jit.Workload{Programs: []*jit.Program{program}, Offloaded: to.Offloaded})
	}

	if bytes, err := need(0); err != nil || bytes <= info.Capacity {
		return Fit{}, err
	}
	if tables := weights.Group(m.OffloadableTables(nil)); len(tables) > 0 && tables.Bytes() <= to.HostBytes && CanOffload(ctx, dev, tables) {
		to.Offloaded, to.HostBytes, resident = tables, to.HostBytes-tables.Bytes(), resident-tables.Bytes()
		for _, table := range tables {
			table.Offload()
		}
		if bytes, err := need(0); err != nil || bytes <= info.Capacity {
			return Fit{Workspace: memory[0].Workspace}, err
		}
	}
	least, err := need(p.Blocks())
	if err != nil || least > info.Capacity {
		_ = p.Try(Placement{}) // which cannot fail
		return Fit{}, err
	}
	streamed, err := p.Fewest(max(int(float64(info.Capacity)*(1-spare)), least), least, need)
	if err != nil {
		return Fit{}, err
	}
	m.loader.noticef("the model is larger than the device's %s, so %d of %d blocks are streamed to it; every forward pass sends %s, which is slow",
		bytesize.Format(info.Capacity), streamed, p.Blocks(), bytesize.Format(memory[streamed].Streamed))
	to.Streamed = streamed
	return Fit{Workspace: memory[streamed].Workspace}, p.Try(to)
}

package pretrained

import (
	"context"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
)

// A Fit is the placement of a model for forward passes.
type Fit struct {
	// Workspace is what a pass needs on the device if weights are streamed, and otherwise 0.
	Workspace int
	// Release ends the caller's reliance on the placement.
	Release func()
}

// Fit streams blocks if the program that compile returns does not fit dev beside the weights of m
// and of any others that it uses, and says so. It then streams enough of them to leave a share of the device spare. A model
// that does not fit even so is left on the device, where its first run reports that.
func (m *Model) Fit(ctx context.Context, dev *jit.Device, spare float64, compile func() (*jit.Program, error), others ...*Model) (fit Fit, err error) {
	p := Place(append(others, m)...)
	defer func() { fit.Release = p.Done() }()
	info := dev.Info()
	if !p.Movable() || info.Capacity == 0 || p.Usage().Device <= info.Capacity/2 {
		return Fit{}, nil
	}
	host, err := HostBudget(info)
	if err != nil {
		return Fit{}, err
	}
	memory := map[int]jit.Memory{}
	need := func(streamed int) (int, error) {
		if err := p.Try(Placement{Streamed: streamed, HostBytes: host}); err != nil {
			return 0, err
		}
		program, err := compile()
		if err != nil {
			return 0, err
		}
		defer program.Close()
		memory[streamed] = program.Memory()
		return dev.Need(ctx, jit.Workload{Programs: []*jit.Program{program}})
	}

	if p.Usage().Device < info.Capacity {
		if bytes, err := need(0); err != nil || bytes <= info.Capacity {
			return Fit{}, err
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
	return Fit{Workspace: memory[streamed].Workspace}, p.Try(Placement{Streamed: streamed, HostBytes: host})
}

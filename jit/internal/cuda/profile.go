package cuda

import (
	"cmp"
	"context"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/plan"
)

// launchTimed puts each launch between two events, and waits for the last.
func (p *program) launchTimed(ctx context.Context) error {
	d := p.device
	for len(d.timers) < 2*len(p.steps) {
		e, err := d.driver.newEvent(true)
		if err != nil {
			return err
		}
		d.timers = append(d.timers, e)
	}
	meter := backend.Meter{Plan: p.plan, Read: func(buffer int) ([]byte, error) {
		data := make([]byte, p.plan.Buffers[buffer].Bytes())
		return data, d.staging.download(data, p.bound[buffer])
	}}
	work := map[*plan.Kernel]backend.Work{}
	for i, s := range p.steps {
		err := p.transfer(i) // before the meter reads the kernel's operands
		if _, measured := work[s.kernel]; !measured && err == nil {
			work[s.kernel], err = meter.Measure(s.kernel)
		}
		if err == nil {
			err = p.launchBetween(ctx, i, d.timers[2*i], d.timers[2*i+1])
		}
		if err != nil {
			return unrecoverable(err)
		}
	}
	var timings []backend.Timing
	for i, s := range p.steps {
		start, end := d.timers[2*i], d.timers[2*i+1]
		if err := end.wait(); err != nil {
			return unrecoverable(err)
		}
		spent, err := end.since(start)
		if err != nil {
			return unrecoverable(err)
		}
		timings = append(timings, backend.Timing{Row: s.row, Time: spent})
		if i+1 == len(p.steps) || p.steps[i+1].kernel != s.kernel {
			p.Record(work[s.kernel], timings...)
			timings = timings[:0]
		}
	}
	return nil
}

func (p *program) launchBetween(ctx context.Context, step int, start, end event) error {
	if err := cmp.Or(start.record(mainStream), p.launch(ctx, step), end.record(mainStream)); err != nil || !p.device.watchdog {
		return err
	}
	return p.device.driver.flush()
}

package finetune

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/heddle-ml/heddle/jit/dist"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// A budget bounds a rank's bytes on its device, unless that is 0, and in the host's pinned memory.
type budget struct{ Device, Host int }

// budgets holds this rank's, and the least of all ranks. Sharded ranks must run the same programs,
// so they all plan for the latter.
type budgets struct{ own, least budget }

func (p *planner) budgets(ctx context.Context) (budgets, error) {
	o, info := p.options, p.dev.Info()
	host, err := pretrained.HostBudget(info)
	if err != nil {
		return budgets{}, err
	}
	localRanks, err := countLocalRanks(ctx, p.world)
	if err != nil {
		return budgets{}, err
	}
	host /= localRanks
	own := budget{min(cmp.Or(info.Capacity, o.MaxMemory), cmp.Or(o.MaxMemory, info.Capacity)), min(host, cmp.Or(o.MaxHostMemory, host))}
	all, err := dist.Gather(ctx, p.world, own)
	least := own
	for _, b := range all {
		least = budget{min(least.Device, b.Device), min(least.Host, b.Host)}
	}
	return budgets{own, least}, err
}

func (p *planner) withinBudget(bytes int) bool { return p.budget == 0 || bytes <= p.budget }

// countLocalRanks counts the ranks on this machine, this one included.
func countLocalRanks(ctx context.Context, w *dist.World) (int, error) {
	host, _ := os.Hostname() // if that fails, all ranks count as local
	hosts, err := dist.Gather(ctx, w, host)
	return len(slices.DeleteFunc(hosts, func(h string) bool { return h != host })), err
}

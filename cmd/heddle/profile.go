package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-ml/heddle/jit"
)

// printProfile lists the kernels that ran by their mean time in a step.
func printProfile(c *console, kernels []jit.Kernel, steps int) {
	const leastShare = 0.001
	kernels = slices.DeleteFunc(kernels, func(k jit.Kernel) bool { return k.Time == 0 })
	slices.SortStableFunc(kernels, func(a, b jit.Kernel) int { return cmp.Compare(b.Time, a.Time) })
	perStep := func(d time.Duration) float64 { return d.Seconds() * 1000 / float64(max(steps, 1)) }
	var total time.Duration
	for _, k := range kernels {
		total += k.Time
	}
	rows := [][]string{{"ms/step", "share", "launches", "kernel", "path", "ops"}}
	var rest time.Duration
	for _, k := range kernels {
		share := float64(k.Time) / float64(total)
		c.event("profile", fields{
			"name": k.Name, "ms": perStep(k.Time), "share": share, "launches": k.Count, "path": k.Path, "why": k.Why, "ops": k.Ops,
		})
		if share < leastShare {
			rest += k.Time
			continue
		}
		rows = append(rows, []string{
			fmt.Sprintf("%8.3f", perStep(k.Time)), fmt.Sprintf("%5.1f%%", 100*share), fmt.Sprint(k.Count), k.Name, k.Path, k.Ops,
		})
	}
	c.printf("%s%8.3f  in the %s below 0.1%%, which --json lists\n", table(rows), perStep(rest), count(len(kernels)+1-len(rows), "kernel"))
	c.printf("%8.3f  in all, as the mean of %s; launches are those of one pass\n", perStep(total), count(steps, "step"))
}

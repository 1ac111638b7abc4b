package jit

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/heddle-ml/heddle/internal/bytesize"
)

// Memory is what a run of a program needs on the device, in bytes. Programs
// share the workspace, so several need only the largest.
type Memory struct {
	Vars      int // the Vars that it reads or updates, offloaded or not, less what is streamed
	Inputs    int // the inputs, and any other tensors that it reads
	Outputs   int // new for each run
	Workspace int // the temporaries between kernels
	// Host is what autograd.Offload keeps in the host's memory, which programs
	// share too. It is no part of the total.
	Host int
	// Streamed is what a run copies or gathers to the device of the weights that are not
	// kept there. It is no part of the total either.
	Streamed int
}

// Total is the sum of m's parts.
func (m Memory) Total() int { return m.Vars + m.Inputs + m.Outputs + m.Workspace }

// Memory returns what a run of p needs.
func (p *Program) Memory() Memory { return p.memory }

func (p *Program) measure() Memory {
	m, plan := Memory{Workspace: p.code.Workspace(), Host: p.code.plan.HostArena, Streamed: p.code.plan.Streamed}, p.code.plan
	for i, b := range plan.Buffers[:plan.Params+plan.Outputs] {
		switch {
		case i >= plan.Params:
			m.Outputs += b.Bytes()
		case p.params[i].kind == fromVar:
			m.Vars += deviceBytes(p.params[i].variable)
		default:
			m.Inputs += b.Bytes()
		}
	}
	return m
}

// A Kernel describes the launches of a program that run the same code on the
// same sizes.
type Kernel struct {
	Name string
	Ops  string // the graph's ops that were fused into it
	MMA  string // its matrix unit, as in [Info]; empty if it uses none
	Why  string // the tiling that was chosen, and the reason
	PTX  string // empty on the CPU; kernels that differ only in size may share it

	Count int // launches in one run

	// With Options.Profile, these are sums over all its launches so far. Flops and Bytes are the
	// least work that they had to do: the operations of their matmuls, and the memory that they
	// moved. Attention counts only the keys that its queries saw. If several kernels make up one
	// op, its work is divided among them in proportion to their time.
	Time         time.Duration
	Flops, Bytes float64
}

// Kernels describes p's distinct kernels, in the order of their first launches.
func (p *Program) Kernels() []Kernel {
	var kernels []Kernel
	for _, k := range p.code.Kernels() {
		kernels = append(kernels, Kernel(k))
	}
	return kernels
}

// Explain describes, for people, what was fused into each kernel, the path that
// each takes and why, and the memory that a run needs.
func (p *Program) Explain() string {
	kernels, launches := p.Kernels(), 0
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, k := range kernels {
		launches += k.Count
		fmt.Fprintf(w, "%s\t×%d\t%s\n", k.Name, k.Count, k.Ops)
		if k.Why != "" {
			fmt.Fprintf(w, "\t\t%s\n", k.Why)
		}
	}
	_ = w.Flush() // a Builder does not fail
	m := p.memory
	return fmt.Sprintf("%d launches of %d kernels for %s\n%smemory: %s (Vars %s, inputs %s, outputs %s, workspace %s)\n",
		launches, len(kernels), p.device.backend.Info().Target, &table, bytesize.Format(m.Total()),
		bytesize.Format(m.Vars), bytesize.Format(m.Inputs), bytesize.Format(m.Outputs), bytesize.Format(m.Workspace))
}

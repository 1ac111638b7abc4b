// Package assembly passes kernels through NVIDIA's assembler, which is all that
// can be learned about a card without having one. It finds what a newer card
// running the same PTX hides: an instruction that the target lacks, registers
// that spill, tensor cores that go unused.
package assembly

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/ptx"
)

// Targets lists the architectures to assemble for: all but sm_103, which gets the
// text of sm_100.
var Targets = func() (names []string) {
	for _, t := range ptx.Targets() {
		if t.Name != "sm_103" {
			names = append(names, t.Name)
		}
	}
	return names
}()

// Available returns an error unless the tools are on PATH.
func Available() error {
	_, assembler := exec.LookPath("ptxas")
	_, disassembler := exec.LookPath("nvdisasm")
	return errors.Join(assembler, disassembler)
}

// A Queue collects kernels, each text once for each target. It is safe for
// concurrent use.
type Queue struct {
	mu      sync.Mutex
	kernels map[string]map[string]kernel // by target and text
}

type kernel struct {
	jit.Kernel
	origin string
}

// Add queues k for a target. Messages say that it came from origin.
func (q *Queue) Add(target string, k jit.Kernel, origin string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kernels == nil {
		q.kernels = map[string]map[string]kernel{}
	}
	if q.kernels[target] == nil {
		q.kernels[target] = map[string]kernel{}
	}
	q.kernels[target][k.PTX] = kernel{k, origin}
}

// Check assembles the kernels, and returns their number and all their faults.
func (q *Queue) Check(ctx context.Context) (count int, err error) {
	const batch = 24 // starting nvdisasm takes as long as assembling a matmul
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, target := range slices.Sorted(maps.Keys(q.kernels)) {
		// Only kernels with an opcode to look for are disassembled, so they share batches.
		all := slices.SortedFunc(maps.Values(q.kernels[target]), func(a, b kernel) int { return cmp.Compare(opcodes[a.MMA], opcodes[b.MMA]) })
		for kernels := range slices.Chunk(all, batch) {
			count += len(kernels)
			group.Go(func() error {
				faults := check(ctx, target, kernels)
				q.mu.Lock()
				defer q.mu.Unlock()
				err = errors.Join(err, faults)
				return nil
			})
		}
	}
	_ = group.Wait() // no function returns an error
	return count, err
}

var (
	entry   = regexp.MustCompile(`\.entry \w+`)
	spill   = regexp.MustCompile(`Function properties for k(\d+)\n.* ([1-9]\d* bytes spill stores)`)
	warning = regexp.MustCompile(`(?m)^.*(?:warning|\(C75\d\d\)).*$`) // C7510 and related warnings: wgmma was serialised
	culprit = regexp.MustCompile(`\bk(\d+)(?:\.ptx|')`)
	opcodes = map[string]string{
		"m8n8k4": "HMMA.884", "m16n8k8": "HMMA.1688", "m16n8k16": "HMMA.16816", "wgmma": "GMMA", // HGMMA or IGMMA
		"dp4a": "IDP.4A", "m8n8k16": "IMMA.8816", "m16n8k32": "IMMA.16832",
	}
)

// check assembles kernels as one module, in which each is named by its number.
func check(ctx context.Context, target string, kernels []kernel) (faults error) {
	dir, err := os.MkdirTemp("", "heddle-ptx")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	run := func(program string, args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		return string(bytes.ReplaceAll(out, []byte("\r"), nil)), err
	}
	blame := func(number, fault string) {
		i, _ := strconv.Atoi(number)
		k := kernels[i]
		faults = errors.Join(faults, fmt.Errorf("%s: %s: %s\n    from %s: %s; %s", target, k.Name, fault, k.origin, k.Ops, k.Why))
	}
	args := []string{"-v", "-arch", target, "-o", "all.cubin"}
	for i, k := range kernels {
		name := "k" + strconv.Itoa(i)
		args = append(args, name+".ptx")
		if err := os.WriteFile(filepath.Join(dir, name+".ptx"), []byte(entry.ReplaceAllString(k.PTX, ".entry "+name)), 0o600); err != nil {
			return err
		}
	}
	log, err := run("ptxas", args...)
	complaints := warning.FindAllString(log, -1)
	if err != nil {
		complaints = []string{fmt.Sprintf("%v: %s", err, log)}
	}
	for _, complaint := range complaints {
		if m := culprit.FindStringSubmatch(complaint); m != nil {
			blame(m[1], complaint)
		} else if !strings.Contains(complaint, "will be removed in a future release") { // of the older targets
			faults = errors.Join(faults, fmt.Errorf("%s: %s", target, complaint))
		}
	}
	for _, m := range spill.FindAllStringSubmatch(log, -1) {
		if i, _ := strconv.Atoi(m[1]); kernels[i].MMA != "" {
			blame(m[1], m[2])
		}
	}
	if err != nil || !slices.ContainsFunc(kernels, func(k kernel) bool { return opcodes[k.MMA] != "" }) {
		return faults
	}
	listing, err := run("nvdisasm", "--print-code", "--no-dataflow", "all.cubin")
	if err != nil {
		return errors.Join(faults, fmt.Errorf("%s: nvdisasm: %w: %s", target, err, listing))
	}
	for i, k := range kernels {
		_, code, _ := strings.Cut(listing, fmt.Sprintf("\n.text.k%d:", i))
		code, _, _ = strings.Cut(code, "\n.text.")
		if !strings.Contains(code, opcodes[k.MMA]) {
			blame(strconv.Itoa(i), fmt.Sprintf("%s was planned, but the machine code has no %s", k.MMA, opcodes[k.MMA]))
		}
	}
	return faults
}

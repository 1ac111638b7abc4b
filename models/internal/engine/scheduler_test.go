package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// switchingRoPE changes its frequencies in texts of more than so many tokens, as LongRoPE does.
type switchingRoPE int

func (r switchingRoPE) InvalidatesCache(length int) bool { return length == int(r)+1 }

func (r switchingRoPE) RoPERegime(length int) int {
	if length > int(r) {
		return 1
	}
	return 0
}

// A simulation stands in for the device. What it stores for a token is a hash of all that the
// token's states depend on, so it finds any step that reads a block with other contents.
type simulation struct {
	*scheduler
	t       *testing.T
	budget  int
	memory  []map[[2]int]uint64 // for each pool, by block and offset
	pending *step
	base    *tenant
}

// windows has an entry for each pool, which is -1 for a recurrent one.
func newSimulation(t *testing.T, budget int, windows ...int) *simulation {
	sim := &simulation{t: t, budget: budget, base: &tenant{stackable: true}}
	sim.scheduler = &scheduler{rope: switchingRoPE(1000), share: true, pageSize: 4, stepTokens: 16, maxSequences: 6}
	for _, window := range windows {
		p := &pool{recurrent: window < 0, window: max(window, 0), pageSize: 4, bytes: 1}
		p.reset(0)
		sim.pools, sim.memory = append(sim.pools, p), append(sim.memory, map[[2]int]uint64{})
	}
	return sim
}

func (sim *simulation) submit(who *tenant, prompt []int32, tokens int) *sequence {
	s := &sequence{request: new(request), tenant: who, ids: slices.Clone(prompt), prompt: len(prompt)}
	s.maxLength = min(len(prompt)+tokens, sim.longestText(sim.budget, 1000))
	sim.add(s)
	return s
}

// tokenAt is what the simulated model answers.
func tokenAt(s *sequence, position int) int32 {
	if position < s.prompt {
		return s.ids[position]
	}
	return int32(position % 2)
}

func (sim *simulation) stateAt(r row, position int) uint64 {
	h := uint64(2*int(r.tenant.version) + sim.rope.RoPERegime(max(r.ropeLength, r.start+r.count)) + 1)
	for i := range position + 1 {
		h = h*1000003 + uint64(tokenAt(r.sequence, i))
	}
	return h
}

// execute does what a layer does: it reads slots before it writes any, and writes pages before it reads any.
func (sim *simulation) execute(st *step) {
	for i, p := range sim.pools {
		place := func(r row, position int) [2]int {
			return [2]int{int(r.held[i].blocks[position/p.pageSize-r.held[i].first]), position % p.pageSize}
		}
		for _, r := range st.rows {
			require.True(sim.t, st.length == 1 || r.start%p.pageSize == 0 && r.start+r.count <= len(r.ids))
			if p.recurrent && r.start > 0 {
				require.Equal(sim.t, sim.stateAt(r, r.start-1), sim.memory[i][[2]int{int(r.from)}])
			}
		}
		for _, r := range st.rows {
			if p.recurrent {
				sim.memory[i][[2]int{int(r.held[i].blocks[0])}] = sim.stateAt(r, r.start+r.count-1)
				continue
			}
			for position := r.start; position < r.start+r.count; position++ {
				sim.memory[i][place(r, position)] = sim.stateAt(r, position)
			}
		}
		for _, r := range st.rows {
			for position := p.firstPage(r.start) * p.pageSize; !p.recurrent && position < r.start+r.count; position++ {
				if sim.stateAt(r, position) != sim.memory[i][place(r, position)] {
					require.Fail(sim.t, "a page has other contents", "pool %d, position %d", i, position)
				}
			}
		}
	}
}

func (sim *simulation) collect() {
	for _, r := range sim.pending.rows {
		if r.samples && !r.ended {
			r.ids = append(r.ids, tokenAt(r.sequence, len(r.ids)))
			r.ended = len(r.ids) == r.maxLength
		}
	}
	sim.remove(hasEnded)
	sim.pending = nil
}

// turn is [loop.turn].
func (sim *simulation) turn() {
	if !sim.empty() && sim.lacksBlocks() {
		sizes, keep := sim.resized(sim.budget, 0)
		require.LessOrEqual(sim.t, sim.cost(sizes), sim.budget)
		if !keep && sim.pending != nil {
			sim.collect()
		}
		if !keep {
			sim.reset(sizes)
		}
		for i, p := range sim.pools {
			p.grow(sizes[i])
		}
	}
	st := sim.next()
	require.True(sim.t, st != nil || sim.pending != nil || sim.empty(), "nothing can run, and nothing will change")
	if st != nil {
		sim.execute(st)
	}
	if sim.pending != nil {
		sim.collect()
	}
	sim.pending = st
}

func (sim *simulation) drain() {
	for turns := 0; !sim.empty() || sim.pending != nil; turns++ {
		require.Less(sim.t, turns, 10000, "the scheduler goes round in circles")
		sim.turn()
	}
	for _, p := range sim.pools {
		require.Zero(sim.t, p.used())
	}
}

func TestRandomLoadsFindTheirOwnStates(t *testing.T) {
	for _, windows := range [][]int{{0}, {5}, {0, 9}, {-1}, {0, -1}, {1, 0, -1}} {
		t.Run(fmt.Sprint(windows), func(t *testing.T) {
			preemptions, shared := 0, 0
			for seed := range uint64(24) {
				random := rand.New(rand.NewPCG(seed, 1))
				sim := newSimulation(t, []int{16, 24, 1000}[seed%3], windows...)
				sim.rope = switchingRoPE(10 + 30*random.IntN(2))
				tenants := []*tenant{sim.base, {stackable: true, version: 1}, {version: 2}}
				var all []*sequence
				for range 30 {
					prompt := make([]int32, 1+random.IntN(min(26, sim.longestText(sim.budget, 1000)-1)))
					prompt[random.IntN(len(prompt))] = random.Int32N(2) // so that many have a prefix in common
					all = append(all, sim.submit(tenants[random.IntN(5)%3], prompt, 1+random.IntN(20)))
					for range random.IntN(4) {
						sim.turn()
					}
					if random.IntN(8) == 0 {
						all[random.IntN(len(all))].ended = true
						sim.remove(hasEnded)
					}
				}
				sim.drain()
				for _, s := range all {
					require.True(t, s.ended)
					shared += s.shared
				}
				preemptions += sim.preemptions
			}
			assert.Positive(t, shared)
			if slices.Contains(windows, 0) {
				assert.Positive(t, preemptions)
			}
		})
	}
}

func TestPromptsShareWhatTheyHaveInCommon(t *testing.T) {
	for _, windows := range [][]int{{0}, {0, 5}, {-1}, {0, -1}} {
		sim, system := newSimulation(t, 1000, windows...), make([]int32, 21)
		var samples, questions []*sequence
		for range 4 {
			samples = append(samples, sim.submit(sim.base, system, 3))
		}
		sim.drain()
		system[0] = 1
		for i := range int32(4) {
			questions = append(questions, sim.submit(sim.base, append(system[:13:13], i+2, 0, 0, 0, 0), 3))
		}
		sim.drain()
		nextTurn := sim.submit(sim.base, append(questions[3].ids, 7), 3)
		sim.drain()
		for i := 1; i < 4; i++ {
			assert.Equal(t, []int{20, 12}, []int{samples[i].shared, questions[i].shared}, "windows %v", windows)
		}
		assert.GreaterOrEqual(t, nextTurn.shared, 16, "windows %v", windows)
	}
}

func TestASlidingLayerKeepsOnlyItsWindow(t *testing.T) {
	sim := newSimulation(t, 1000, 0, 9)
	s := sim.submit(sim.base, make([]int32, 100), 60)
	for !s.ended {
		sim.turn()
		require.LessOrEqual(t, sim.pools[1].used(), (8+sim.stepTokens)/sim.pageSize)
		if s.decoding && s.length > s.prompt+1 {
			require.LessOrEqual(t, sim.pools[1].used(), 3)
		}
	}
	assert.Equal(t, leastPages, sim.pools[1].size())
}

func TestALongPromptDoesNotStopDecoding(t *testing.T) {
	sim := newSimulation(t, 1000, 0)
	short := sim.submit(sim.base, []int32{1}, 100)
	sim.turn()
	long := sim.submit(sim.base, make([]int32, 10*sim.stepTokens), 1)
	for !long.ended {
		sim.turn()
	}
	assert.GreaterOrEqual(t, len(short.ids), 10)
}

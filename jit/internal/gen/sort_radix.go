package gen

import (
	"fmt"

	"github.com/heddle-ml/heddle/jit/internal/plan"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

const (
	maxDigitBits = 8
	laneKeys     = 16
	warpKeys     = laneKeys * warpSize
)

type sortArrays struct{ keys, order tile.Arg }

// A radixSort is a least-significant-digit radix sort. A block takes a chunk of a row. Each digit
// takes three launches (histogram, prefix sums, move), so that no block waits for another.
type radixSort struct {
	sort            *plan.Kernel
	target          ptx.Target
	digitBits, bins int
	warps, chunks   int // warps per block, and chunks per row

	counts       tile.Arg // [rows, bins, chunks]: each chunk's histogram, and after scan its exclusive prefix sums over chunks
	totals       tile.Arg // [rows, bins]: each row's histogram
	scratchBytes int

	pass     int
	from, to sortArrays
}

func sortByRadix(pk *plan.Kernel, t ptx.Target) ([]*tile.Launch, error) {
	passes := ceilDiv(pk.SortBits, maxDigitBits)
	r := radixSort{sort: pk, target: t, warps: min(ceilDiv(pk.Cols, warpKeys), blockThreads/warpSize)}
	r.chunks = ceilDiv(pk.Cols, r.warps*warpKeys)
	r.digitBits = max(ceilDiv(pk.SortBits, passes), 5) // at least a bin for each lane
	r.bins = 1 << r.digitBits

	arrayBytes := pk.Rows * pk.Cols * wordBytes
	r.counts = scratchAt(2 * arrayBytes)
	r.totals = scratchAt(2*arrayBytes + pk.Rows*r.bins*r.chunks*wordBytes)
	r.scratchBytes = int(r.totals.Value) + pk.Rows*r.bins*wordBytes
	// The passes alternate between the workspace and the results, and end in the results.
	places := [2]sortArrays{
		{tile.Arg{Slot: plan.SlotSortedKeys}, tile.Arg{Slot: plan.SlotOrder}},
		{scratchAt(0), scratchAt(arrayBytes)},
	}
	from := sortArrays{keys: tile.Arg{Slot: plan.SlotKeys}}
	var launches []*tile.Launch
	for r.pass = range passes {
		r.from, r.to = from, places[(passes-1-r.pass)%2]
		for _, emit := range []func() (*tile.Launch, error){r.count, r.scan, r.move} {
			launch, err := emit()
			if err != nil {
				return nil, err
			}
			launches = append(launches, launch)
		}
		from = r.to
	}
	return launches, nil
}

func (r *radixSort) newKernel(name, why string) *kernel {
	k := newKernel(name, r.sort, r.target)
	k.Threads, k.Why = blockThreads, fmt.Sprintf("a radix sort with digits of %d bits: %s", r.digitBits, why)
	k.Scratch(r.scratchBytes)
	return k
}

// A radixKernel is a launch with a block for each chunk. Key i of a thread is at
// first + i·warpSize in its row.
type radixKernel struct {
	*kernel
	*radixSort
	row, chunk, first ptx.Reg
	shift, mask       ptx.Reg
	inside            [laneKeys]ptx.Reg
	keys, digits      []ptx.Reg
	histograms, own   ptx.Reg // shared memory: [warps, bins], and the warp's row of it
}

// start loads the chunk's keys and clears the histograms.
func (r *radixSort) start(name, why string) *radixKernel {
	k := r.newKernel(name, why)
	c := &radixKernel{kernel: k, radixSort: r}
	k.Threads = r.warps * warpSize
	block, chunks, warp := k.Block(0).As(ptx.U32), k.Int(r.chunks), k.Thread().As(ptx.U32).Shr(5)
	c.row, c.chunk = block.Div(chunks), block.Rem(chunks)
	c.first = c.chunk.MulAdd(r.warps, warp).MulAdd(warpKeys, k.Lane())
	shift, cols := r.pass*r.digitBits, k.Int(r.sort.Cols)
	c.shift, c.mask = k.Int(shift), k.Int(lowBits(min(r.digitBits, max(r.sort.SortBits-shift, 0))))
	for i := range c.inside {
		c.inside[i] = c.first.Add(i * warpSize).Lt(cols)
	}
	c.keys = c.load(r.from.keys)
	for i, key := range c.keys {
		c.digits = append(c.digits, c.inside[i].Select(c.digitOf(key), r.bins-1)) // positions past the end of the row sort last
	}
	c.histograms = k.Shared(r.warps*r.bins*wordBytes, wordBytes)
	c.own = c.histograms.Index(warp, r.bins*wordBytes)
	for first := 0; first < r.bins; first += warpSize {
		k.Store(word(c.own, k.Lane().Add(first)), k.Const(ptx.U32, 0))
	}
	k.Do(ptx.SyncWarp)
	return c
}

func word(array, i ptx.Reg) ptx.Addr { return array.Index(i, wordBytes).At(0) }

func (c *radixKernel) digitOf(key ptx.Reg) ptx.Reg { return key.Shr(c.shift).And(c.mask) }

func (c *radixKernel) rowOf(array tile.Arg) ptx.Reg {
	return c.Arg(array).Index(c.row, c.Long(c.sort.Cols*wordBytes))
}

func (c *radixKernel) load(array tile.Arg) (words []ptx.Reg) {
	start := word(c.rowOf(array), c.first)
	for i, inside := range c.inside {
		c.When(inside, func() { words = append(words, c.Load(ptx.U32, start.Plus(i*warpSize*wordBytes))) })
	}
	return words
}

// eachBin waits for all warps' histograms, and then has the first warp visit every bin. It passes the
// address of each warp's count for the bin, and the bin's line: its index in [rows, bins].
func (c *radixKernel) eachBin(visit func(bin ptx.Reg, words []ptx.Addr, line ptx.Reg)) {
	c.Do(ptx.SyncBlock)
	c.If(c.Thread().Lt(warpSize), func() {
		for first := 0; first < c.bins; first += warpSize {
			bin, words := c.Lane().Add(first), make([]ptx.Addr, c.warps)
			for warp := range words {
				words[warp] = word(c.histograms, bin).Plus(warp * c.bins * wordBytes)
			}
			visit(bin, words, c.row.To(c.index).MulAdd(c.bins, bin.To(c.index)))
		}
	})
}

// countOf returns a function that gives the address of this chunk's count in a line.
func (c *radixKernel) countOf() func(line ptx.Reg) ptx.Addr {
	counts, pitch := c.Arg(c.counts).Index(c.chunk, wordBytes), c.Long(c.chunks*wordBytes)
	return func(line ptx.Reg) ptx.Addr { return counts.Index(line, pitch).At(0) }
}

// count makes each chunk's histogram.
func (r *radixSort) count() (*tile.Launch, error) {
	c := r.start("sort_count", "a block counts the digits of a chunk")
	for i, digit := range c.digits {
		c.When(c.inside[i], func() { c.Do(ptx.AtomicAdd, word(c.own, digit), c.Const(ptx.U32, 1)) })
	}
	count := c.countOf()
	c.eachBin(func(_ ptx.Reg, words []ptx.Addr, line ptx.Reg) {
		sum := c.Const(ptx.U32, 0)
		for _, a := range words {
			sum = sum.Add(c.Load(ptx.U32, a))
		}
		c.Store(count(line), sum)
	})
	return c.Finish(r.sort.Rows * r.chunks)
}

// scan replaces each line of counts by its exclusive prefix sums, and notes its total.
func (r *radixSort) scan() (*tile.Launch, error) {
	const mostEach = 16
	k := r.newKernel("sort_scan", "prefix sums of the counts")
	each := min(powerOfTwo(r.chunks), mostEach)
	width := min(powerOfTwo(ceilDiv(r.chunks, each)), warpSize) // lanes per line
	thread, lines := k.threadOfGrid(), r.sort.Rows*r.bins
	line, member := quotient(thread, width), k.Lane().And(width-1)
	exists, chunks := line.Lt(k.extent(lines)), k.Int(r.chunks)
	counts, total := k.Arg(r.counts).Index(line, k.Long(r.chunks*wordBytes)), k.Var(ptx.U32, 0)
	k.For(0, chunks, width*each, func(start ptx.Reg) {
		first := member.MulAdd(each, start)
		at, sums := counts.Index(first, wordBytes), []ptx.Reg{k.Const(ptx.U32, 0)}
		inside := func(i int) ptx.Reg { return exists.And(first.Add(i).Lt(chunks)) }
		for i := range each {
			k.When(inside(i), func() { sums = append(sums, sums[i].Add(k.Load(ptx.U32, at.At(i*wordBytes)))) })
		}
		before, all := k.prefixSum(sums[each], width)
		for i := range each {
			k.When(inside(i), func() { k.Store(at.At(i*wordBytes), total.Add(before).Add(sums[i])) })
		}
		total.Set(total.Add(all))
	})
	k.When(exists.And(member.Eq(0)), func() { k.Store(k.Arg(r.totals).Index(line, wordBytes).At(0), total) })
	return k.Finish(ceilDiv(lines*width, blockThreads))
}

// prefixSum returns the sum of x over the earlier lanes, and over all lanes, of
// each group of width lanes.
func (k *kernel) prefixSum(x ptx.Reg, width int) (before, all ptx.Reg) {
	before, all = k.Const(x.Type(), 0), x
	for distance := 1; distance < width; distance *= 2 {
		other := k.Do(ptx.ShuffleXor, all, distance)
		before = before.Add(k.Lane().And(distance).Ne(0).Select(other, 0))
		all = all.Add(other)
	}
	return before, all
}

// move first sorts a chunk by the digit in shared memory. It can then write the keys of each digit
// with coalesced stores, after those of all earlier chunks.
func (r *radixSort) move() (*tile.Launch, error) {
	c := r.start("sort_move", "a block moves the keys of a chunk")
	var order []ptx.Reg
	if r.pass > 0 {
		order = c.load(r.from.order)
	} else {
		for i := range c.keys {
			order = append(order, c.first.Add(i*warpSize))
		}
	}
	ranks := c.rankInWarp()

	// Replace each warp's count by the position in the chunk at which its keys of that bin start.
	// Adding a bin's shift to a position in the chunk gives the position in the row.
	shifts, count, totals := c.Shared(r.bins*wordBytes, wordBytes), c.countOf(), c.Arg(r.totals)
	inChunk, inRow := c.Const(ptx.U32, 0), c.Const(ptx.U32, 0) // keys in the bins so far
	c.eachBin(func(bin ptx.Reg, words []ptx.Addr, line ptx.Reg) {
		sums := []ptx.Reg{c.Const(ptx.U32, 0)}
		for warp, a := range words {
			sums = append(sums, sums[warp].Add(c.Load(ptx.U32, a)))
		}
		before, all := c.prefixSum(sums[len(words)], warpSize)
		start := inChunk.Add(before)
		for warp, a := range words {
			c.Store(a, start.Add(sums[warp]))
		}
		beforeInRow, allInRow := c.prefixSum(c.Load(ptx.U32, word(totals, line)), warpSize)
		c.Store(word(shifts, bin), inRow.Add(beforeInRow).Add(c.Load(ptx.U32, count(line))).Sub(start))
		inChunk, inRow = inChunk.Add(all), inRow.Add(allInRow)
	})
	c.Do(ptx.SyncBlock)

	const pairBytes = 2 * wordBytes
	pairs := c.Shared(r.warps*warpKeys*pairBytes, pairBytes)
	for i, digit := range c.digits {
		c.Store(pairs.Index(c.Load(ptx.U32, word(c.own, digit)).Add(ranks[i]), pairBytes).At(0), c.keys[i], order[i])
	}
	c.Do(ptx.SyncBlock)
	keysOut, orderOut, first := c.rowOf(r.to.keys), c.rowOf(r.to.order), c.first.Sub(c.chunk.Mul(r.warps*warpKeys))
	for i, inside := range c.inside {
		at := first.Add(i * warpSize)
		c.When(inside, func() {
			pair := c.LoadVector(ptx.U32, 2, pairs.Index(at, pairBytes).At(0))
			to := at.Add(c.Load(ptx.U32, word(shifts, c.digitOf(pair[0]))))
			c.Store(word(keysOut, to), pair[0])
			c.Store(word(orderOut, to), pair[1])
		})
	}
	return c.Finish(r.sort.Rows * r.chunks)
}

// rankInWarp fills the warp's histogram. For each key, it returns how many earlier keys of the warp
// have the same digit.
func (c *radixKernel) rankInWarp() (ranks []ptx.Reg) {
	earlier := c.Const(ptx.U32, 1).Shl(c.Lane()).Sub(1)
	for _, digit := range c.digits {
		peers := c.Const(ptx.U32, -1) // the lanes with the same digit
		for bit := range c.digitBits {
			set := digit.And(1 << bit).Ne(0)
			votes := c.Do(ptx.Ballot, set).As(ptx.U32)
			peers = peers.And(set.Select(votes, votes.Not()))
		}
		ahead, count := c.Do(ptx.OnesCount, peers.And(earlier)).As(ptx.U32), word(c.own, digit)
		seen := c.Load(ptx.U32, count)
		c.Do(ptx.SyncWarp)
		c.When(ahead.Eq(0), func() { c.Store(count, seen.Add(c.Do(ptx.OnesCount, peers))) })
		c.Do(ptx.SyncWarp)
		ranks = append(ranks, seen.Add(ahead))
	}
	return ranks
}

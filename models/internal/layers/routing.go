package layers

import "github.com/heddle-ml/heddle/tensor"

// A routing lays (token, expert) pairs out in blocks of rows, so that all rows of a block
// have one expert and a batched matmul computes all blocks. Each expert's last block is
// padded. There are as many blocks as any choice of experts can need, so shapes are
// static and no token is dropped.
type routing struct {
	expertOfBlock *tensor.Tensor // [blocks]
	rowOfPair     *tensor.Tensor // [tokens, experts per token]
	// These are [blocks, rows]. Pairs are numbered as the elements of rowOfPair are.
	pairOfRow, filled *tensor.Tensor
}

// maxBlocks returns the most blocks of a size that some pairs can need.
func maxBlocks(pairs, experts, rows int) int { return (pairs + min(pairs, experts)*(rows-1)) / rows }

// blockRows returns the size of block that costs least. Larger blocks read their
// expert's weights less often, and smaller ones have less padding.
func blockRows(pairs, experts int) int {
	const weightCost = 64 // reading a matrix is taken to cost as much as multiplying so many rows by it
	cost := func(rows int) int { return maxBlocks(pairs, experts, rows) * (rows + weightCost) }
	best := 1
	for rows := 16; rows <= 128; rows *= 2 { // the heights of the matmuls' tiles
		if cost(rows) < cost(best) {
			best = rows
		}
	}
	return best
}

// newRouting lays out chosen, the I32 [tokens, experts per token], in blocks of so many rows.
func newRouting(chosen *tensor.Tensor, experts, rows int) routing {
	pairs, expertOfPair := chosen.Size(), chosen.Reshape(-1)
	if rows == 1 { // each pair is a block, so their order does not matter
		order := tensor.Arange(pairs)
		return routing{expertOfPair, order.Reshape(chosen.Shape()...), order.Unsqueeze(1), tensor.Full(tensor.Bool, 1, pairs, 1)}
	}
	if pairs <= fewPairs {
		return routeByCounting(chosen, experts, rows)
	}
	return routeBySorting(chosen, experts, rows)
}

// fewPairs is the most pairs for which comparing each with all others takes less time than the
// launches of a sort and of two prefix sums. A decoding step has that few.
const fewPairs = 2048

// routeByCounting gives the layout of routeBySorting in a few reductions.
func routeByCounting(chosen *tensor.Tensor, experts, rows int) routing {
	pairs, expertOfPair := chosen.Size(), chosen.Reshape(-1)
	pair, expert, own := tensor.Arange(pairs), tensor.Arange(experts), expertOfPair.Unsqueeze(1)
	counts := expert.Unsqueeze(1).Equal(expertOfPair).Cast(tensor.I32).Sum(1)
	earlier := own.Equal(expertOfPair).And(pair.Less(pair.Unsqueeze(1))).Cast(tensor.I32).Sum(1)
	blocksBefore := tensor.Where(expert.Less(own), counts.Add(i32(rows-1)).Div(i32(rows)), i32(0)).Sum(1)
	rowOfPair := blocksBefore.Mul(i32(rows)).Add(earlier)

	blocks := maxBlocks(pairs, experts, rows)
	pairOfRow := tensor.Where(tensor.Arange(blocks*rows).Unsqueeze(1).Equal(rowOfPair), pair, i32(-1)).Max(1).Reshape(blocks, rows)
	// The blocks that no expert needs take that of the last block in use, whose weights are then in the cache.
	expertOfBlock := tensor.Where(tensor.Arange(blocks).Unsqueeze(1).GreaterEqual(blocksBefore), expertOfPair, i32(0)).Max(1)
	return routing{expertOfBlock, rowOfPair.Reshape(chosen.Shape()...), pairOfRow.Maximum(i32(0)), pairOfRow.GreaterEqual(i32(0))}
}

func routeBySorting(chosen *tensor.Tensor, experts, rows int) routing {
	pairs, expertOfPair := chosen.Size(), chosen.Reshape(-1)
	keys := expertOfPair
	if experts <= 1<<8 { // a radix sort takes a pass for each byte
		keys = keys.Cast(tensor.U8)
	}
	order := keys.ArgSort(0, tensor.Ascending)
	// This is far less work than the router's matmul, and one kernel where a scatter is several.
	counts := tensor.Arange(experts).Unsqueeze(1).Equal(expertOfPair).Cast(tensor.I32).Sum(1)
	padded := counts.Add(i32(rows - 1)).Div(i32(rows)).Mul(i32(rows))
	pairEnd, rowEnd := counts.CumSum(0), padded.CumSum(0)
	paddingBefore := rowEnd.Sub(padded).Sub(pairEnd.Sub(counts))

	// The blocks that no expert needs count as more padding of the last one.
	blocks := maxBlocks(pairs, experts, rows)
	firstRow := tensor.Arange(blocks).Mul(i32(rows)).Unsqueeze(1)
	expertOfBlock := firstRow.GreaterEqual(rowEnd).Cast(tensor.I32).Sum(1).Minimum(i32(experts - 1))
	perBlock := func(t *tensor.Tensor) *tensor.Tensor { return t.Take(0, expertOfBlock).Unsqueeze(1) }
	place := firstRow.Add(tensor.Arange(rows)).Sub(perBlock(paddingBefore)) // among the sorted pairs
	rowOfSorted := tensor.Arange(pairs).Add(paddingBefore.Take(0, expertOfPair.Take(0, order)))
	return routing{
		expertOfBlock: expertOfBlock,
		rowOfPair:     tensor.Zeros(tensor.I32, pairs).Scatter(0, order, rowOfSorted).Reshape(chosen.Shape()...),
		pairOfRow:     order.Take(0, place.Minimum(i32(pairs-1))),
		filled:        place.Less(perBlock(pairEnd)),
	}
}

func (r routing) tokenOfRow() *tensor.Tensor { return r.pairOfRow.Div(i32(r.rowOfPair.Dim(1))) }

// dispatch copies the rows of x, [tokens, width], to [blocks, rows, width]. Padding is zero.
// It and combine are each other's gradient, so the backward pass gathers and never scatters.
func (r routing) dispatch(x *tensor.Tensor) *tensor.Tensor {
	return withAdjoint(r.zeroPadding(x.Take(0, r.tokenOfRow())), x, r.combine)
}

// multiply applies each block's expert to x. It asks for zeros in the blocks that no expert needs,
// in the result and in the gradient of x, so that the matmuls can skip those.
func (r routing) multiply(p *Pass, l expertLinear, x *tensor.Tensor) *tensor.Tensor {
	used := r.filled.Slice(1, 0, 1).Unsqueeze(2)
	ifUsed := func(t *tensor.Tensor) *tensor.Tensor { return tensor.Where(used, t, tensor.Zeros(t.DType())) }
	y := l.forward(p, withAdjoint(x, x, ifUsed), r.expertOfBlock)
	return withAdjoint(ifUsed(y), y, func(g *tensor.Tensor) *tensor.Tensor { return g })
}

// combine adds up each token's rows of y, [blocks, rows, width], and returns [tokens, width].
func (r routing) combine(y *tensor.Tensor) *tensor.Tensor {
	// A term for each choice makes one elementwise kernel. A reduction would store the gathered rows.
	rows, sum := y.Reshape(-1, y.Dim(2)), tensor.Zeros(tensor.F32)
	for _, choice := range r.rowOfPair.Split(1, 1) {
		sum = sum.Add(rows.Take(0, choice.Reshape(-1)).Cast(tensor.F32))
	}
	return withAdjoint(sum.Cast(y.DType()), y, r.dispatch)
}

// perRow moves a value for each pair, [tokens, experts per token], to [blocks, rows, 1].
func (r routing) perRow(values *tensor.Tensor) *tensor.Tensor {
	moved := r.zeroPadding(values.Reshape(-1, 1).Take(0, r.pairOfRow))
	return withAdjoint(moved, values, func(g *tensor.Tensor) *tensor.Tensor { return g.Reshape(-1).Take(0, r.rowOfPair) })
}

func (r routing) zeroPadding(blocks *tensor.Tensor) *tensor.Tensor {
	return tensor.Where(r.filled.Unsqueeze(2), blocks, tensor.Zeros(blocks.DType()))
}

package engine

import (
	"math"

	"github.com/heddle-ml/heddle/tensor"
)

// Top-k and top-p both keep the tokens whose probability reaches a cutoff, with all ties.
// Neither method of finding it sorts the vocabulary.
type cutoffMethod int

const (
	noCutoff      cutoffMethod = iota
	byCandidates               // among the likeliest few, which is right for a TopK of up to maxCandidateK
	byRadixSelect              // right for any setting, at the price of many passes over the vocabulary
)

// maxCandidateK covers the defaults of the published models. There are twice as many
// candidates, since 16-bit logits often tie with the k-th.
const maxCandidateK = 64

func cutoffFor(r *request) cutoffMethod {
	switch {
	case r.Temperature == 0 || r.TopK == 0 && r.TopP == 1:
		return noCutoff
	case 0 < r.TopK && r.TopK <= maxCandidateK:
		return byCandidates
	default:
		return byRadixSelect
	}
}

// probabilities returns the tokens' unnormalised probabilities, given rows of logits whose
// largest is 0. Those that top-k, top-p or min-p drop are 0.
func probabilities(logits *tensor.Tensor, method cutoffMethod, o settings) *tensor.Tensor {
	probs := logits.Div(o.temperature.Maximum(f32(1e-30))).Exp()
	cutoff := o.minP // the largest probability is 1
	switch method {
	case byCandidates:
		best, _ := probs.TopK(1, min(2*maxCandidateK, probs.Dim(1)))
		cutoff = cutoff.Maximum(findCutoff(best, o, selectByComparing))
	case byRadixSelect:
		cutoff = cutoff.Maximum(findCutoff(probs, o, selectByRadix))
	case noCutoff:
	}
	return dropBelow(probs, cutoff)
}

func dropBelow(probs, cutoff *tensor.Tensor) *tensor.Tensor {
	return tensor.Where(probs.Less(cutoff), f32(0), probs)
}

// A selector returns, for each row, the largest value for which the masses of the probs that
// reach it add up to need, or 0 if there is none. The result and need are [rows, 1].
type selector func(probs, masses, need *tensor.Tensor) *tensor.Tensor

// findCutoff applies top-k and then top-p.
func findCutoff(probs *tensor.Tensor, o settings, find selector) *tensor.Tensor {
	all := f32(math.Inf(1)) // no mass reaches it, so nothing is dropped
	k := o.topK.Cast(tensor.F32)
	kth := find(probs, tensor.Full(tensor.F32, 1, probs.Shape()...), tensor.Where(k.Greater(f32(0)), k, all))
	kept := dropBelow(probs, kth)
	need := tensor.Where(o.topP.Less(f32(1)), kept.Sum(1).Unsqueeze(1).Mul(o.topP), all)
	return kth.Maximum(find(kept, kept, need))
}

// massAbove returns [rows, n]: the mass of the keys that reach each of n limits in their row.
func massAbove(keys, masses, limits *tensor.Tensor) *tensor.Tensor {
	return tensor.Where(keys.Unsqueeze(1).GreaterEqual(limits.Unsqueeze(2)), masses.Unsqueeze(1), f32(0)).Sum(2)
}

func selectByComparing(probs, masses, need *tensor.Tensor) *tensor.Tensor {
	return tensor.Where(massAbove(probs, masses, probs).GreaterEqual(need), probs, f32(0)).Max(1).Unsqueeze(1)
}

// selectByRadix uses that floats from 0 to 1 are ordered as their 30 low bits are. It finds
// the result a digit at a time, and tries all of a digit's values in one reduction.
func selectByRadix(probs, masses, need *tensor.Tensor) *tensor.Tensor {
	const keyBits, digitBits = 30, 3
	keys, found := probs.Bitcast(tensor.I32), tensor.Zeros(tensor.I32, probs.Dim(0), 1)
	for shift := keyBits - digitBits; shift >= 0; shift -= digitBits {
		limits := tensor.Arange(1 << digitBits).MulConst(float64(int(1) << shift)).Add(found)
		found = tensor.Where(massAbove(keys, masses, limits).GreaterEqual(need), limits, found).Max(1).Unsqueeze(1)
	}
	return found.Bitcast(tensor.F32).Minimum(f32(1))
}

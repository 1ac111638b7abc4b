package engine

import (
	"context"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/tensor"
)

// noToken is what is sampled from logits that are not finite.
const noToken = -1

// maxTopLogProbs is the most alternatives that a token can come with.
const maxTopLogProbs = 20

// features are the parts of the sampler that a program has. A row's token is the same with
// any that include its own, so an engine only ever adds to them, and has few programs.
type features struct {
	penalty, bans, random bool
	cutoff                cutoffMethod
	logProbs, top         bool
}

func (f *features) add(r *request) {
	f.penalty = f.penalty || r.RepetitionPenalty != 1
	f.bans = f.bans || r.bans(0) != 0
	f.random = f.random || r.Temperature > 0
	f.cutoff = max(f.cutoff, cutoffFor(r))
	f.logProbs = f.logProbs || r.wantsLogProbs()
	f.top = f.top || r.TopLogProbs > 0
}

func (r *request) wantsLogProbs() bool { return r.LogProbs || r.TopLogProbs > 0 }

// The reasons for which a token may be banned, as bits.
const (
	banAlways = 1 << iota
	banFirst
	banEarlyStop
)

// bans returns the reasons that hold after so many new tokens.
func (r *request) bans(made int) (reasons int) {
	if len(r.Suppress) > 0 {
		reasons |= banAlways
	}
	if len(r.SuppressFirst) > 0 && made == 0 {
		reasons |= banFirst
	}
	if made < r.MinTokens {
		reasons |= banEarlyStop
	}
	return reasons
}

// settings are each row's sampling settings, [rows, 1]. They are data and not constants, so
// that changing them compiles nothing.
type settings struct {
	key, bans, topK                  *tensor.Tensor // I32
	penalty, temperature, topP, minP *tensor.Tensor
}

func newSettings(f *feed) settings {
	floats := func(padding float32, value func(row) float64) *tensor.Tensor {
		return column(f, padding, func(r row) float32 { return float32(value(r)) }).Unsqueeze(1)
	}
	return settings{
		key:         column(f, 0, func(r row) int32 { return r.key }).Unsqueeze(1),
		bans:        f.ints(func(r row) int { return r.bans(r.start + r.count - r.prompt) }).Unsqueeze(1),
		topK:        f.ints(func(r row) int { return r.TopK }).Unsqueeze(1),
		penalty:     floats(1, func(r row) float64 { return r.RepetitionPenalty }),
		temperature: floats(0, func(r row) float64 { return r.Temperature }),
		topP:        floats(1, func(r row) float64 { return r.TopP }),
		minP:        floats(0, func(r row) float64 { return r.MinP }),
	}
}

// A sampler picks tokens on the device.
type sampler struct {
	features          features
	lanes, vocabulary int // the largest of any adapter so far

	// The marks are U8 [lanes, vocabulary]: whether a lane's text has a token, and the reasons to
	// ban it. Each takes memory only once a program has its feature.
	seen, banned *tensor.Var
}

func newSampler(lanes, vocabulary int) *sampler {
	s := &sampler{lanes: lanes}
	s.widen(vocabulary)
	return s
}

func (s *sampler) noMarks() *tensor.Tensor { return tensor.Zeros(tensor.U8, s.lanes, s.vocabulary) }

// widen replaces the marks, which must have been cleared.
func (s *sampler) widen(vocabulary int) {
	s.vocabulary = vocabulary
	s.seen, s.banned = tensor.NewVar("seen tokens", s.noMarks()), tensor.NewVar("banned tokens", s.noMarks())
}

func (s *sampler) clear() {
	s.seen.Reset(s.noMarks())
	s.banned.Reset(s.noMarks())
}

// prepare writes the marks of the sequences whose prefill ends in a step, if they need any.
func (s *sampler) prepare(ctx context.Context, dev *jit.Device, st *step) error {
	write := func(v *tensor.Var, lane int32, tokens map[uint8][]int32) error {
		bits := make([]uint8, s.vocabulary)
		for bit, ids := range tokens {
			for _, id := range ids {
				if 0 <= id && int(id) < s.vocabulary { // transformers ignores the others too
					bits[id] |= bit
				}
			}
		}
		values := tensor.FromSlice(bits, 1, s.vocabulary)
		defer values.Free()
		return dev.Run(ctx, v.Set(v.Value().Scatter(0, tensor.FromSlice([]int32{lane}, 1, 1), values)))
	}
	for _, r := range st.rows {
		if st.length == 1 || !r.samples {
			continue
		}
		if r.RepetitionPenalty != 1 {
			if err := write(s.seen, r.lane, map[uint8][]int32{1: r.ids}); err != nil {
				return err
			}
		}
		if r.bans(0) != 0 {
			reasons := map[uint8][]int32{banAlways: r.Suppress, banFirst: r.SuppressFirst, banEarlyStop: r.Stop}
			if err := write(s.banned, r.lane, reasons); err != nil {
				return err
			}
		}
	}
	return nil
}

func f32(v float64) *tensor.Tensor { return tensor.Full(tensor.F32, v) }

// sample draws a token for a position of each row from F32 logits, [rows, vocabulary]. It
// returns what [readTokens] reads, of which the tokens are first, and the updates of the marks.
func (s *sampler) sample(raw, lanes, positions *tensor.Tensor, o settings) (outputs, updates []*tensor.Tensor) {
	vocabulary, zero := raw.Dim(1), tensor.Zeros(tensor.I32)
	logits := s.adjust(raw, lanes, o)
	peak, scores := rowMax(logits), logits
	if s.features.random {
		// This is the Gumbel-max trick in its exponential form: the argmax of p/e, where each e is an
		// independent exponential variate, is a draw from p. e depends on the seed, the position and the token alone.
		probs := probabilities(logits.Sub(peak.Unsqueeze(1)), s.features.cutoff, o)
		noise := tensor.Uniform(o.key.Reshape(-1).Mix(positions), vocabulary).Log().Neg()
		scores = tensor.Where(o.temperature.Greater(f32(0)), tensor.Where(probs.Greater(f32(0)), probs.Div(noise), f32(-1)), logits)
	}
	chosen := rowArgMax(scores).Minimum(tensor.Full(tensor.I32, float64(vocabulary-1)))
	outputs = []*tensor.Tensor{tensor.Where(peak.Abs().LessEqual(f32(math.MaxFloat32)), chosen, zero.AddConst(noToken))}
	if s.features.logProbs {
		outputs = append(outputs, logProbs(raw, chosen.Unsqueeze(1), o.temperature, s.features.top)...)
	}
	if s.features.penalty {
		places := lanes.MulConst(float64(s.vocabulary)).Add(chosen)
		marked := s.seen.Value().Reshape(-1).Scatter(0, places, tensor.Full(tensor.U8, 1))
		updates = append(updates, s.seen.Set(marked.Reshape(s.lanes, s.vocabulary)))
	}
	return outputs, updates
}

// adjust applies the repetition penalty and the bans.
func (s *sampler) adjust(logits, lanes *tensor.Tensor, o settings) *tensor.Tensor {
	vocabulary, zero := logits.Dim(1), tensor.Zeros(tensor.I32)
	ofLanes := func(v *tensor.Var) *tensor.Tensor {
		return v.Value().Slice(1, 0, vocabulary).Take(0, lanes).Cast(tensor.I32)
	}
	if s.features.penalty {
		penalised := tensor.Where(logits.Less(f32(0)), logits.Mul(o.penalty), logits.Div(o.penalty))
		logits = tensor.Where(ofLanes(s.seen).Equal(zero), logits, penalised)
	}
	if s.features.bans {
		logits = tensor.Where(ofLanes(s.banned).And(o.bans).Equal(zero), logits, f32(math.Inf(-1)))
	}
	return logits
}

// logProbs returns [rows, 2], the log-probabilities of the chosen tokens under the model and at
// each row's temperature. With top, the likeliest tokens and theirs follow.
func logProbs(logits, chosen, temperature *tensor.Tensor, top bool) []*tensor.Tensor {
	peak := rowMax(logits).Unsqueeze(1)
	logSumExp := func(x *tensor.Tensor) *tensor.Tensor { return rowSum(x.Exp()).Unsqueeze(1).Log() }
	temperature = tensor.Where(temperature.Greater(f32(0)), temperature.Maximum(f32(1e-30)), f32(1))
	picked, total := logits.Gather(1, chosen).Sub(peak), logSumExp(logits.Sub(peak))
	scaled := picked.Div(temperature).Sub(logSumExp(logits.Sub(peak).Div(temperature)))
	outputs := []*tensor.Tensor{tensor.Concat(1, picked.Sub(total), scaled)}
	if top {
		values, ids := logits.TopK(1, min(maxTopLogProbs, logits.Dim(1)))
		outputs = append(outputs, values.Sub(peak).Sub(total), ids)
	}
	return outputs
}

// readTokens waits for the outputs of [sampler.sample], and returns a token for each row,
// with the log-probabilities that it asked for.
func readTokens(outputs []*tensor.Tensor, rows []row) ([]Token, error) {
	var both, topValues []float32
	var topIDs []int32
	ids, err := tensor.ToSlice[int32](outputs[0])
	if err == nil && slices.ContainsFunc(rows, row.wantsLogProbs) {
		both, err = tensor.ToSlice[float32](outputs[1])
	}
	if err == nil && slices.ContainsFunc(rows, func(r row) bool { return r.TopLogProbs > 0 }) {
		topValues, err = tensor.ToSlice[float32](outputs[2])
		if err == nil {
			topIDs, err = tensor.ToSlice[int32](outputs[3])
		}
	}
	if err != nil {
		return nil, err
	}
	tokens := make([]Token, len(rows))
	for i, r := range rows {
		tokens[i].ID = ids[i]
		if r.wantsLogProbs() {
			tokens[i].LogProb, tokens[i].ScaledLogProb = both[2*i], both[2*i+1]
		}
		if r.TopLogProbs > 0 {
			width := outputs[3].Dim(1)
			n := min(r.TopLogProbs, width)
			tokens[i].TopIDs, tokens[i].TopLogProbs = topIDs[i*width:][:n], topValues[i*width:][:n]
		}
	}
	return tokens, nil
}

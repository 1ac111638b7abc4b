package finetune

import (
	"strings"

	"github.com/heddle-ml/heddle/autograd/optim"
	"github.com/heddle-ml/heddle/internal/codebook"
	"github.com/heddle-ml/heddle/tensor"
)

// optimizers holds the values of Options.Optimizer.
var optimizers = map[string]func(lr float64, weights ...*tensor.Var) *optim.AdamW{
	"adamw":     optim.NewAdamW,
	"adamw8bit": optim.NewAdamW8Bit,
}

// A weightKind decides the precision of a weight's optimiser.
type weightKind int

const (
	matrix weightKind = iota
	// A table is an embedding, or its added rows, whose moments stay in fp32. In 8 bits they
	// would share a scale with other tokens', and those of a rare token would round to 0.
	table
	// A vector is so small that it always has a master weight.
	vector
)

func (p *parameters) kindOf(w *tensor.Var) weightKind {
	embedding := "." + p.base.Architecture().Embedding.Leaf() + ".weight"
	switch {
	case w.Value().Rank() < 2:
		return vector
	case p.lora.IsFull() && w.Value().Dim(1)%codebook.MomentBlock == 0: // no two rows share a scale
		return matrix
	case strings.HasSuffix(w.Name(), embedding), strings.HasSuffix(w.Name(), ".trainable_tokens_delta"):
		return table
	}
	return matrix
}

// newGroups gives an optimiser to the weights of each kind, with weight decay and without.
// A checkpoint names each optimiser's count of steps after its first weight.
func (p *parameters) newGroups(l *layout) (groups []*optim.AdamW) {
	for _, kind := range []weightKind{matrix, table, vector} {
		for _, decays := range []bool{true, false} {
			var weights []*tensor.Var
			for _, w := range p.adapter.Vars() {
				if p.kindOf(w) != kind || p.lora.Decays(w) != decays {
					continue
				}
				if l.sharding != nil {
					w = l.sharding.Shards[w]
				}
				weights = append(weights, w)
			}
			if len(weights) == 0 {
				continue
			}
			optimizer := l.optimizer
			if kind == table {
				optimizer = "adamw"
			}
			g := optimizers[optimizer](p.options.LR, weights...)
			g.Remainders = true
			if decays {
				g.WeightDecay = p.options.WeightDecay
			}
			if l.StochasticRounding && kind != vector {
				g.MasterWeights, g.StochasticRounding = false, true
			}
			groups = append(groups, g)
		}
	}
	return groups
}

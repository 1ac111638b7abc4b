package finetune

import (
	"context"
	"errors"
	"slices"

	"github.com/heddle-ml/heddle/autograd"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/weights"
	"github.com/heddle-ml/heddle/tensor"
)

// A routerLoss is the Switch Transformer's loss for balancing experts, as transformers computes
// it for one batch of a step's rows. Over all blocks and tokens it takes the share of tokens
// that choose each expert, times the expert's mean probability. The loss is the sum of those
// products, times the number of experts.
//
// The choices have no gradient, so given the whole step's the loss is a sum over micro-batches.
// A step with several first counts them in a forward pass of each.
type routerLoss struct {
	coefficient       float64
	experts, perToken int
	counting          *programs
}

const routerMetric = "router_loss"

// newRouterLoss returns nil if o asks for no such loss.
func newRouterLoss(m *boundModel, o Options) *routerLoss {
	if o.RouterLoss == 0 {
		return nil
	}
	r := &routerLoss{coefficient: o.RouterLoss, counting: &programs{lossGraph: &lossGraph{boundModel: m, groupRows: 1}}}
	modules := m.base.Architecture().All
	if i := slices.IndexFunc(modules, func(m *weights.Module) bool { return m.Kind == weights.Experts }); i >= 0 {
		r.experts, r.perToken = modules[i].Shape[0], modules[i].PerToken
	}
	return r
}

// compileCounting returns the program that counts each expert's choices. After a batch it takes a dropout key.
func (j *Job) compileCounting(b models.Bucket, pass models.Pass) (*jit.Program, error) {
	batch, key := b.Placeholders(), tensor.Placeholder(tensor.I32)
	choices, _ := j.model.Forward(batch, j.trainingPass(pass, key)).RouterLoad()
	return j.dev.Compile(append(batch.Tensors(), key), choices)
}

// part returns a micro-batch's part of the loss. counted is the step's choices, or zeros if
// the micro-batch is the whole step.
func (r *routerLoss) part(out *models.Outputs, counted *tensor.Tensor) (*tensor.Tensor, error) {
	choices, probabilities := out.RouterLoad()
	if choices == nil {
		return nil, errors.New("--router-loss needs a mixture of experts whose routers take a softmax, and this model is none")
	}
	choices = tensor.Where(counted.Sum().Greater(tensor.Zeros(tensor.F32)), counted, autograd.StopGradient(choices))
	tokens := choices.Sum().MulConst(1 / float64(r.perToken)).Maximum(tensor.Full(tensor.F32, 1)) // of all blocks
	return choices.Div(tokens).Mul(probabilities.Div(tokens)).Sum().MulConst(float64(r.experts)), nil
}

// countChoices returns what [routerLoss.part] takes for s.
func (j *Job) countChoices(ctx context.Context, s *pendingStep) ([]float32, error) {
	r := j.routerLoss
	mine := make([]float32, r.experts)
	if len(s.microBatches) == 1 && j.world.Size() == 1 {
		return mine, nil
	}
	r.counting.task, r.counting.pass, r.counting.compile = j.task, j.backward.pass, j.compileCounting
	for _, m := range s.microBatches {
		result, _, err := r.counting.run(ctx, m, j.dropoutKey(s.step))
		if err != nil {
			return nil, err
		}
		counts, err := readAndFree(result)
		if err != nil {
			return nil, err
		}
		addTo(mine, counts)
	}
	return addOverRanks(ctx, j.world, mine)
}

// add adds a micro-batch's part of the loss to its tally, in a step whose loss has so many elements.
func (r *routerLoss) add(t *tally, part float32, elements int) {
	sum := float64(part) * float64(elements)
	t.Loss.Sum += r.coefficient * sum
	t.addMetric(routerMetric, mean{sum, t.Loss.Count})
}

// close frees r's programs. r may be nil.
func (r *routerLoss) close() error {
	if r == nil {
		return nil
	}
	return r.counting.close()
}

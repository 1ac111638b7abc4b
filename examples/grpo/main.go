// Grpo teaches a model by reinforcement learning to write doc comments that a linter
// accepts. Where its first try fails, the linter says why and the model tries again.
// It needs no network and no GPU.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/finetune"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

var (
	steps = flag.Int("steps", 30, "the number of steps")
	out   = flag.String("out", "", "a folder for the adapter and the log of samples")
)

var functionName = regexp.MustCompile(`(\w+)\(`)

// lint returns what is wrong with a comment on a function, or "".
func lint(signature, comment string) string {
	name := functionName.FindStringSubmatch(signature)[1]
	switch {
	case !strings.HasPrefix(comment, name+" "):
		return "Start with " + name + "."
	case !strings.HasSuffix(comment, ".") || len(strings.Fields(comment)) > 6:
		return "Write one short sentence."
	}
	return ""
}

// rollout plays one episode. Only the model's own tokens are trained, and not the linter's.
func rollout(ctx context.Context, e *finetune.Episode) error {
	for _, reward := range []float64{1, 0.5} {
		turn, err := e.Generate(ctx)
		if err != nil {
			return err
		}
		complaint := lint(e.Prompt.Messages[0].Content, turn.Reply.Content)
		if complaint == "" {
			e.Reward = reward
			return nil
		}
		if err := e.Reply(tokenizer.Message{Role: "user", Content: complaint}); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	flag.Parse()
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer) error {
	dev, err := jit.Open("auto")
	if err != nil {
		return err
	}
	defer dev.Close()
	model, err := models.Load(ctx, "tiny", models.DefaultOptions())
	if err != nil {
		return err
	}
	defer model.Close()
	adapter, err := model.NewAdapter(models.DefaultAdapterOptions())
	if err != nil {
		return err
	}

	read := dataset.DefaultOptions()
	read.Prompts = dataset.OnlyPrompts // the sample's prompts are signatures of Go functions
	data, err := finetune.Sample(ctx, model.Tokenizer(), read)
	if err != nil {
		return err
	}
	defer data.Close()
	train, held, err := data.Split(0.06, 1)
	if err != nil {
		return err
	}

	grpo := finetune.DefaultGRPO() // which takes scorers, if one turn and a reward are all that you need
	grpo.Rollout, grpo.Generate.MaxTokens = rollout, 48
	o := finetune.DefaultOptions()
	o.Objective, o.Eval, o.Out = grpo, held, *out
	o.Batch, o.Steps, o.LR = 2, *steps, 3e-3 // a large model wants finetune.DefaultLR
	o.OnEval = func(e finetune.Evaluation) {
		fmt.Fprintf(w, "step %d: held-out reward %.2f\n", e.Step, e.Metrics["reward"])
	}
	job, err := finetune.New(ctx, dev, model, adapter, train, o)
	if err != nil {
		return err
	}
	defer job.Close()
	return job.Run(ctx)
}

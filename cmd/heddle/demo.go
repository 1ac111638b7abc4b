package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// The defaults that the built-in sample brings. The steps and the learning rate suit the
// built-in model only.
const (
	sampleEvalShare = 0.125
	demoSteps       = 100
	demoLR          = 5e-3
)

// demoPrompt is in no row of the sample.
const demoPrompt = "func ReadConfig(path string) (*Config, error)"

func (f *jobFlags) isDemo() bool {
	return f.data.isSample() && f.model.model == builtinModel && f.model.adapter == ""
}

func (f *jobFlags) takeSampleDefaults() {
	given := f.model.set.Changed
	if f.data.isSample() && f.evalData == nil && !given("eval-split") {
		f.evalShare = sampleEvalShare
	}
	if f.isDemo() && !given("steps") && !given("epochs") {
		f.options.Steps = demoSteps
	}
}

// holdsDemo reports whether a folder holds the demo's run and no other, such as a
// stopped one that was to overwrite it. That is the one result that may be replaced unasked.
func holdsDemo(dir string) bool {
	others, _ := fs.Glob(os.DirFS(dir), "next-run/run.json") // none, or that one
	for _, name := range append(others, "run.json") {
		var run struct {
			Data     string
			Settings map[string]string
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || json.Unmarshal(text, &run) != nil ||
			run.Data != sampleName || run.Settings["--model"] != builtinModel || run.Settings["--adapter"] != "none" {
			return false
		}
	}
	return true
}

// demonstrate shows how the model answers a prompt like the sample's, if that is
// what it trains on.
func (f *jobFlags) demonstrate(ctx context.Context, c *console, t *training, when string) error {
	if !f.data.isSample() || c.world.Rank() > 0 || t.job.Plan().Sharded { // one rank cannot run a sharded model alone
		return nil
	}
	o := t.model.DefaultGenerateOptions()
	o.Adapter, o.MaxTokens, o.Temperature = t.adapter, 32, 0
	var answer strings.Builder
	for token, err := range t.model.Chat(ctx, t.dev, []tokenizer.Message{{Role: "user", Content: demoPrompt}}, o) {
		if errors.Is(err, jit.ErrOutOfMemory) {
			c.noticef("the job leaves no memory to show an answer %s training", when)
			return nil
		} else if err != nil {
			return err
		}
		answer.WriteString(token.Text)
	}
	c.event("sample", fields{"when": when, "prompt": demoPrompt, "text": answer.String()})
	c.printf("\n%s training:\n  > %s\n  %s\n\n", when, demoPrompt, strings.Join(strings.Fields(answer.String()), " "))
	return nil
}

package main

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/models"
)

type exportFlags struct {
	model   modelFlags
	options models.ExportOptions
	out     string
}

func exportCommand(c *console) *cobra.Command {
	f := exportFlags{model: modelFlags{needsNoGPU: true}, options: models.DefaultExportOptions()}
	cmd := &cobra.Command{
		Use:        "export",
		Short:      "Write a tuned model for transformers, llama.cpp or Ollama",
		SuggestFor: []string{"merge", "convert"},
		Long: `Export writes a model with its adapter into the folder --out, in little memory.
--format is one of:

  merged     a checkpoint for transformers, stored as --dtype (auto is the base's)
  gguf       model.gguf for llama.cpp, with a Modelfile for Ollama
  gguf-lora  the adapter alone as adapter.gguf, for llama.cpp's --lora

Each carries the chat template that the adapter was trained with.`,
		Example: `  heddle export --adapter out --format merged --out merged
  heddle export --adapter out --format gguf --type Q4_K_M --out gguf`,
		Annotations: map[string]string{commonSection: "adapter out format type overwrite"},
		Args:        onlyFlags("adapter"),
		PreRunE: func(*cobra.Command, []string) error {
			return mustBe(f.out != "", "out", "given, to name the folder to write")
		},
		RunE: c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	set := cmd.Flags()
	f.model.add(set)
	choiceVar(set, &f.options.Format, "format", "what to write", "merged", "gguf", "gguf-lora")
	choiceVar(set, &f.options.Type, "type", "how a GGUF stores its matrices", "Q8_0", "Q4_K_M", "F16", "BF16", "F32")
	set.StringVar(&f.out, "out", "", "the `folder` to write, which must be given")
	set.BoolVar(&f.options.Overwrite, "overwrite", false, "replace files in --out that no export wrote, or that have been edited since")
	set.BoolVar(&f.options.Approximate, "approximate", false, "write a GGUF even if llama.cpp cannot compute this model exactly")
	return cmd
}

func (f *exportFlags) run(ctx context.Context, c *console) error {
	if f.options.Format == "merged" && f.model.set.Changed("type") {
		c.noticef("--type has no effect: it is for --format gguf, and merged weights are stored as --dtype")
	}
	s, err := f.model.open(ctx, c)
	if err != nil {
		return err
	}
	defer s.close()
	o, progress := f.options, c.meter()
	o.Adapter, o.DType = s.adapter, dtypes[f.model.dtype]
	o.Notice = func(message string) { c.noticef("warning: %s", message) }
	o.Progress = func(_ string, done, total int64) { progress("export", float64(done)/float64(total)) }
	if err := s.model.Export(ctx, s.dev, f.out, o); err != nil {
		return err
	}
	c.event("done", fields{"out": f.out})
	if o.Format == "gguf" {
		c.printf("wrote %s; give it to Ollama with: ollama create NAME -f %s\n", f.out, shellWord(filepath.Join(f.out, "Modelfile")))
	} else {
		c.printf("wrote %s\n", f.out)
	}
	return nil
}

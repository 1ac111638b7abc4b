package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type kernelsFlags struct {
	jobFlags
	out string
}

func kernelsCommand(c *console) *cobra.Command {
	var f kernelsFlags
	cmd := &cobra.Command{
		Use:   "kernels",
		Short: "Write the PTX of a training step",
		Long: `Kernels compiles the largest step of the job that the same flags would give
finetune. It writes each kernel's PTX into --out, and lists the ops that were
fused into it and the path that it takes. With --target it needs no card, and it
never reads a weight. It takes finetune's other flags too, and ignores them.`,
		Example:     "  heddle kernels --model random:llama3-8b --data random:2048 --target sm_75 --out ptx",
		Annotations: map[string]string{commonSection: "model data target out"},
		Args:        onlyFlags("model"),
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(mustBe(f.out != "", "out", "a folder"), mustBe(f.model.device != "cpu", "device", "one that runs PTX"), f.check())
		},
		RunE: c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	f.add(cmd.Flags())
	cmd.Flags().StringVar(&f.out, "out", "kernels", "the `folder` for the .ptx files")
	ignored := new(pflag.FlagSet) // so that a finetune command line works unchanged
	new(finetuneFlags).addRun(ignored)
	ignored.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	cmd.Flags().AddFlagSet(ignored)
	return cmd
}

func (f *kernelsFlags) run(ctx context.Context, c *console) (err error) {
	if f.model.jit.Target != "" {
		f.model.device = noDevice
	}
	t, err := f.plan(ctx, c)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	if t.dev.Info().ID == "cpu" {
		return errors.New("there is no card to compile for; name an architecture, as in --target sm_80")
	}
	if err := os.MkdirAll(f.out, 0o777); err != nil {
		return err
	}
	files := map[string]string{} // by PTX text, since kernels that differ only in size share one
	for _, k := range t.job.Kernels() {
		if files[k.PTX] == "" {
			files[k.PTX] = filepath.Join(f.out, fmt.Sprintf("%03d-%s.ptx", len(files)+1, filepath.Base(k.Name)))
			if err := os.WriteFile(files[k.PTX], []byte(k.PTX), 0o666); err != nil {
				return err
			}
		}
		c.event("kernel", fields{"name": k.Name, "file": files[k.PTX], "launches": k.Count, "ops": k.Ops, "mma": k.MMA, "why": k.Why})
		c.printf("%s ×%d\n    %s\n", files[k.PTX], k.Count, k.Ops)
		if k.MMA != "" {
			c.printf("    %s: %s\n", k.MMA, k.Why)
		} else if k.Why != "" {
			c.printf("    %s\n", k.Why)
		}
	}
	return nil
}

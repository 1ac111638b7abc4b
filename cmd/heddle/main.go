// Heddle fine-tunes language models with LoRA. It is flags and printing around
// the packages models and models/finetune; run "heddle help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// The exit statuses, besides 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	os.Exit(run(ctx, newConsole(os.Stdin, os.Stdout, os.Stderr), os.Args[1:]))
}

// run carries out a command line and returns the exit status.
func run(ctx context.Context, c *console, args []string) int {
	root := &cobra.Command{
		Use:   "heddle",
		Short: "Heddle fine-tunes language models with LoRA, on an NVIDIA card or the CPU.",
		Example: `  heddle finetune        # a demo that needs no network and no GPU
  heddle finetune --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl
  heddle generate --adapter out`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print results as JSON Lines")
	root.AddCommand(
		finetuneCommand(c), evalCommand(c), dataCommand(c), generateCommand(c), exportCommand(c),
		devicesCommand(c), kernelsCommand(c), benchCommand(c), versionCommand(c),
	)
	root.SetArgs(append([]string{}, args...)) // cobra takes nil for os.Args
	root.SetOut(c.out)
	root.SetErr(c.err)

	cmd, err := root.ExecuteContextC(ctx)
	var failed failure
	switch {
	case err == nil:
		return 0
	case !errors.As(err, &failed):
		c.noticef("heddle: %v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		c.noticef("heddle: %s", interruption(ctx, err))
		return exitInterrupted
	}
	c.noticef("heddle: %v", err)
	return exitFailed
}

// A failure is an error in a command's work. All others are in its command line.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// action makes a command's work its RunE. Flags are checked before, in PreRunE.
func (c *console) action(work func(ctx context.Context) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		defer func() {
			if os.Getenv("GOTRACEBACK") == "" {
				if p := recover(); p != nil {
					err = fmt.Errorf("this is a bug in heddle, which GOTRACEBACK=1 will locate: %v", p)
				}
			}
			if unwritten := c.finish(); err == nil {
				err = unwritten
			}
			if err != nil {
				err = failure{err}
			}
		}()
		return work(cmd.Context())
	}
}

// interruption words an error that a signal has caused.
func interruption(ctx context.Context, err error) string {
	return strings.ReplaceAll(err.Error(), ctx.Err().Error(), "interrupted")
}

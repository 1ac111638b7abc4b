// Heddle fine-tunes, scores and serves language models. It is flags and printing around
// package models and those below it; run "heddle help" for its commands.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/jit/dist"
)

// The exit statuses, besides 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	os.Exit(run(interruptible(), newConsole(os.Stdin, os.Stdout, os.Stderr), os.Args[1:]))
}

// run carries out a command line and returns the exit status.
func run(ctx context.Context, c *console, args []string) int {
	root := rootCommand(c)
	root.SetArgs(append([]string{}, args...)) // cobra takes nil for os.Args
	c.given = slices.Clone(args)
	stderr := c.err
	// The ranks join before their flags are read, so that only rank 0 reports a wrong flag.
	if cmd, _, _ := root.Find(args); cmd.Name() == "finetune" {
		ctx = c.cancelOnClosedPipe(ctx)
		world, err := dist.Join()
		c.world = world
		if world.Rank() > 0 { // rank 0 prints the results, and reports the others' failures
			c.out, c.err = io.Discard, io.Discard
		}
		if err != nil {
			return c.report(ctx, cmd, failure{err})
		}
	}
	root.SetOut(redacting{c.out, c.given})
	root.SetErr(redacting{c.err, c.given})

	cmd, err := root.ExecuteContextC(ctx)
	status := c.report(ctx, cmd, err) // first, since a launcher kills all ranks once one has exited
	switch closeErr := c.world.Close(err); {
	case errors.Is(closeErr, dist.ErrNoAnswer): // rank 0 cannot report this rank's error
		c.err = stderr
		status = c.report(ctx, cmd, failure{closeErr})
		c.world.Abort(status)
	case err == nil && closeErr != nil:
		return c.report(ctx, cmd, failure{closeErr})
	}
	return status
}

// report prints how a command has ended, and returns the exit status.
func (c *console) report(ctx context.Context, cmd *cobra.Command, err error) int {
	stop := cmp.Or(ctx.Err(), context.Canceled) // which may be another rank's
	var failed failure
	switch {
	case err == nil:
		return 0
	case !errors.As(err, &failed):
		c.noticef("heddle: %v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		return exitUsage
	case errors.Is(err, stop):
		c.noticef("heddle: %s", strings.ReplaceAll(err.Error(), stop.Error(), "interrupted"))
		return exitInterrupted
	}
	c.noticef("heddle: %v", err)
	return exitFailed
}

// A failure is an error in a command's work. Any other error is a usage error.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// action wraps a command's work as its RunE. Flags are checked before, in PreRunE.
func (c *console) action(work func(ctx context.Context) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		defer func() {
			if os.Getenv("GOTRACEBACK") == "" {
				if p := recover(); p != nil {
					err = fmt.Errorf("this is a bug in heddle, which GOTRACEBACK=1 will locate: %v", p)
				}
			}
			c.write("", nil) // which takes the status line off the terminal
			err = cmp.Or(err, c.failed())
			if err != nil {
				err = failure{err}
			}
		}()
		return work(cmd.Context())
	}
}

// Pretrain makes heddle's built-in model, tiny: a Llama of two million weights
// that learns its tokenizer and all of its weights from Go's own sources.
//
//	go run ./examples/pretrain prepare --dir corpus
//	go run ./examples/pretrain train --dir corpus --dtype bf16 --time 40s --out models/tiny
//
// The first step needs a Go installation, and the second only the first one's folder.
// The sources are copyright The Go Authors, under the BSD licence at go.dev/LICENSE.
package main

import (
	"context"
	"flag"
	"fmt"
	"go/build"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"time"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: pretrain prepare|train [flags]")
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

func run(command string, args []string) error {
	flags := flag.NewFlagSet(command, flag.ExitOnError)
	dir := flags.String("dir", "corpus", "the folder for the config, the tokenizer and the tokens")
	switch command {
	case "prepare":
		src := flags.String("src", filepath.Join(build.Default.GOROOT, "src"), "a tree of Go source")
		_ = flags.Parse(args) // exits on an error
		return prepare(*src, *dir)
	case "train":
		var s settings
		flags.StringVar(&s.device, "device", "auto", "auto, cpu, cuda or cuda:N")
		flags.StringVar(&s.dtype, "dtype", "fp32", "fp32 or bf16, for arithmetic; the weights are kept in fp32")
		flags.StringVar(&s.out, "out", "out", "the folder for the model")
		flags.DurationVar(&s.time, "time", time.Minute, "how long to train after the first step")
		flags.IntVar(&s.steps, "steps", 0, "train for so many steps instead")
		flags.IntVar(&s.tokens, "tokens", 16384, "tokens in a step")
		flags.Float64Var(&s.rate, "lr", 3e-3, "the peak learning rate")
		_ = flags.Parse(args) // exits on an error
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		defer stop()
		_, err := train(ctx, *dir, s)
		return err
	}
	return fmt.Errorf("there is no command %q; use prepare or train", command)
}

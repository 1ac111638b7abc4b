package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
)

const rootHelp = `Heddle fine-tunes, scores and serves language models, on an NVIDIA card or the CPU.

Check your rows with data, train an adapter with finetune, judge it with eval and
generate, and hand it to other programs with serve or export.

Results go to standard output, and progress to standard error. With --json, each
result is a line of JSON whose "event" says what it is. The exit status is 0 when
done, 1 after a failure, 2 for wrong usage and 130 after Ctrl-C.

Environment:
  HF_TOKEN        a token for gated and private repositories of the Hub
  HF_HOME         where downloads are kept, shared with Hugging Face's tools
  HF_HUB_OFFLINE  1 uses only what has been downloaded
  HF_ENDPOINT     a mirror of the Hub
  XDG_CACHE_HOME  on Linux, where compiled kernels and tokenised rows are kept
  HEDDLE_API_KEY  the key that clients of serve must send
  HEDDLE_MPI      under mpirun, the path of MPI's library; off runs each process by itself
  HEDDLE_NCCL     under mpirun, the path of NCCL's library; off sums through MPI`

func rootCommand(c *console) *cobra.Command {
	root := &cobra.Command{
		Use:  "heddle",
		Long: rootHelp,
		Example: `  heddle finetune        # a demo that needs no network and no GPU
  heddle finetune --model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --out adapter
  heddle generate --adapter adapter
  source <(heddle completion bash)`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print results as JSON Lines")
	var configs nameList
	root.PersistentFlags().Var(&configs, "config", "a YAML `file` whose keys are flags; the command line wins over it")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, config := range slices.Backward(configs) {
			if err := c.applyConfig(cmd, config); err != nil {
				return fmt.Errorf("--config %s: %w", config, err)
			}
		}
		return nil
	}
	version := versionCommand(c)
	asked := root.Flags().Bool("version", false, "the same as heddle version")
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *asked {
			return version.RunE(cmd, args)
		}
		return cmd.Help()
	}
	root.AddCommand(
		finetuneCommand(c), evalCommand(c), dataCommand(c), generateCommand(c), serveCommand(c), exportCommand(c),
		devicesCommand(c), kernelsCommand(c), benchCommand(c), version,
	)
	root.SetUsageFunc(usage)
	root.SetFlagErrorFunc(explainFlagError)
	complete(root)
	return root
}

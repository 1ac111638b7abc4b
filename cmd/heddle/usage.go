package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A section is a part of a command's help, with those of its flags that the command has.
type section struct {
	title string
	flags string // their names, in order
}

const (
	// commonSection comes first. It has the flags that a command's annotation of that name lists,
	// and those of no other section. An annotation with another section's title introduces that section.
	commonSection = "Common flags"
	dataSection   = "The data"
	methodSection = "The method"
)

var (
	scoringSection  = section{"Scoring", "score answer-field score-timeout"}
	samplingSection = section{"Sampling", "max-tokens stop temperature top-k top-p min-p repetition-penalty"}
)

var sections = []section{
	{"The server", "listen api-key name max-body max-queue max-sequences max-cache client-timeout"},
	{"The model", "model adapter tokenizer chat-template template-kwargs template-date add-tokens seed"},
	{dataSection, "data prompt-field completion-field messages-field text-field prompt-format system train-on reasoning " +
		"max-length long-rows text-rows subset split data-weights"},
	{"Training", "epochs steps batch accum lr schedule warmup weight-decay clip optimizer shuffle router-loss"},
	{"LoRA (--adapter continues an old adapter instead)", strings.Join(loraFlags, " ")},
	{"Full fine-tuning", "full master-weights"},
	{"Held-out data", "eval-split eval-data eval-data-split eval-every patience"},
	scoringSection,
	{methodSection, "method loss beta"},
	{"DPO and KTO", "reference chosen-field rejected-field label-field desirable-weight undesirable-weight"},
	{"GRPO", "reward reward-weights generations scale-rewards correction mask-truncated"},
	{"Distillation", "teacher teacher-quant on-policy"},
	samplingSection,
	{"The device and its memory", "device target dtype quant matmul max-memory max-host-memory recompute shard"},
	{"The run", "save-every resume overwrite dry-run profile"},
	{"General", "config json help version"},
}

// given returns the first of the section's flags that the user has given, or "".
func (s section) given(set *pflag.FlagSet) string {
	for name := range strings.FieldsSeq(s.flags) {
		if set.Changed(name) {
			return name
		}
	}
	return ""
}

// usage is cobra's, but with the flags in sections.
func usage(cmd *cobra.Command) error {
	var text strings.Builder
	text.WriteString("Usage:\n")
	if cmd.Runnable() && cmd.HasParent() {
		fmt.Fprintf(&text, "  %s\n", cmd.UseLine())
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&text, "  %s COMMAND [flags]\n\nCommands, each with a --help of its own:\n", cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				fmt.Fprintf(&text, "  %-*s %s\n", sub.NamePadding(), sub.Name(), sub.Short)
			}
		}
	}
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	}
	listed := map[*pflag.Flag]bool{}
	for _, s := range append([]section{commonFlags(cmd)}, sections...) {
		heading := "\n" + s.title + ":\n"
		if introduction := cmd.Annotations[s.title]; introduction != "" && s.title != commonSection {
			heading += introduction + "\n\n"
		}
		for name := range strings.FieldsSeq(s.flags) {
			if flag := cmd.Flag(name); flag != nil && !flag.Hidden && !listed[flag] {
				text.WriteString(heading + flagHelp(flag))
				heading, listed[flag] = "", true
			}
		}
	}
	_, err := io.WriteString(cmd.OutOrStderr(), text.String())
	return err
}

func commonFlags(cmd *cobra.Command) section {
	common := section{commonSection, cmd.Annotations[commonSection]}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !slices.ContainsFunc(sections, func(s section) bool { return slices.Contains(strings.Fields(s.flags), flag.Name) }) {
			common.flags += " " + flag.Name
		}
	})
	return common
}

// flagHelp returns a flag's lines. Unlike in pflag's, its text starts in the same column in every section.
func flagHelp(flag *pflag.Flag) string {
	const column, width = 28, 100
	value, help := pflag.UnquoteUsage(flag)
	words := strings.Fields(help)
	if !slices.Contains([]string{"", "0", "false", "[]"}, flag.DefValue) {
		words = append(words, "(default "+strings.Trim(flag.DefValue, "[]")+")")
	}
	var lines strings.Builder
	line := strings.TrimRight("  --"+flag.Name+" "+value, " ")
	for i, word := range words {
		if i == 0 && len(line) >= column-1 || utf8.RuneCountInString(line+" "+word) > width {
			lines.WriteString(line + "\n")
			line = ""
		}
		line = fmt.Sprintf("%-*s %s", column-1, line, word)
	}
	return lines.String() + line + "\n"
}

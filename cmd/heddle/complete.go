package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/ptx"
)

// An offer holds the shell completions of a flag's value: some words and, if none of
// them matches, a directive such as to complete file names.
type offer struct {
	words     []string
	otherwise cobra.ShellCompDirective
}

const (
	completeFiles   = cobra.ShellCompDirectiveDefault
	completeFolders = cobra.ShellCompDirectiveFilterDirs
	completeNothing = cobra.ShellCompDirectiveNoFileComp
)

// offers lists the flags, of any command, that take a path or have usual values.
var offers = map[string]offer{
	"model":         {append([]string{builtinModel}, randomModels...), completeFolders},
	"chat-template": {templates, completeFiles},
	"device":        {[]string{"auto", "cpu", "cuda", "sim"}, completeNothing},
	"target":        {targetNames(), completeNothing},
	"adapter":       {nil, completeFiles},
	"tokenizer":     {nil, completeFolders},
	"out":           {nil, completeFolders},
	"data":          {nil, completeFiles},
	"eval-data":     {nil, completeFiles},
	"teacher":       {nil, completeFolders},
	"reference":     {nil, completeFolders},
	"score":         {comparisons, completeNothing},
	"reward":        {comparisons, completeNothing},
}

func targetNames() (names []string) {
	for _, t := range ptx.Targets() {
		names = append(names, strings.TrimSuffix(t.Name, "a"))
	}
	return slices.Compact(names)
}

// descendants returns the commands under cmd, at any depth.
func descendants(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		all = append(append(all, sub), descendants(sub)...)
	}
	return all
}

// complete makes shells complete the values of the flags of root's commands.
func complete(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(completeNothing)
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml") // the flag is there
	for _, cmd := range descendants(root) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			o, ok := offers[flag.Name]
			if c, isChoice := flag.Value.(choice); isChoice {
				o, ok = offer{c.words, completeNothing}, true
			}
			if ok {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, o.complete) // the flag is there, and has none yet
			}
		})
	}
}

func (o offer) complete(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	words := slices.DeleteFunc(slices.Clone(o.words), func(word string) bool { return !strings.HasPrefix(word, typed) })
	if len(words) > 0 {
		return words, completeNothing
	}
	return nil, o.otherwise
}

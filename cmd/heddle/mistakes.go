package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// otherNames maps the names that TRL, PEFT and vLLM give some settings to heddle's flags, where the two are not alike.
var otherNames = map[string]string{
	"learning-rate": "lr", "r": "rank", "lora-r": "rank", "max-seq-length": "max-length", "load-in-4bit": "quant",
	"gradient-accumulation-steps": "accum", "gradient-checkpointing": "recompute", "warmup-steps": "warmup",
	"lr-scheduler-type": "schedule", "save-steps": "save-every", "eval-steps": "eval-every",
	"max-new-tokens": "max-tokens", "host": "listen", "port": "listen",
}

// likelyFlags returns the flags that an unknown name may have been meant for: one that differs only in
// its spelling, or else those that start with the name or with which one of its words starts.
func likelyFlags(set *pflag.FlagSet, unknown string) (names []string) {
	unknown = strings.ToLower(strings.ReplaceAll(strings.TrimLeft(unknown, "-"), "_", "-"))
	for _, name := range []string{unknown, otherNames[unknown]} {
		if set.Lookup(name) != nil {
			return []string{name}
		}
	}
	set.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden && (len(unknown) > 2 && strings.HasPrefix(flag.Name, unknown) || strings.Contains("-"+unknown, "-"+flag.Name)) {
			names = append(names, flag.Name)
		}
	})
	return names
}

// explainFlagError rewords pflag's error for a value that is no number, and adds the likely flags to that for an unknown flag.
func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.Is(err, strconv.ErrSyntax) {
		kind := map[string]string{"bool": "true or false", "float64": "a number, such as 0.05 or 2e-4"}[invalid.GetFlag().Value.Type()]
		return fmt.Errorf("--%s must be %s, not %q", invalid.GetFlag().Name, cmp.Or(kind, "a whole number"), invalid.GetValue())
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name := unknown.GetSpecifiedName()
	if word := unknown.GetSpecifiedShortnames(); word != "" { // one dash was typed, as Go's own programs take it
		name, _, _ = strings.Cut(word, "=")
		err = fmt.Errorf("unknown flag: -%s", name)
	}
	if likely := likelyFlags(cmd.Flags(), name); likely != nil {
		return fmt.Errorf("%w; try --%s", err, strings.Join(likely, " or --"))
	}
	return err
}

// onlyFlags refuses an argument that is no flag's value, and names the flag that it was most likely meant for.
func onlyFlags(likely string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return nil
		case args[0] == "true" || args[0] == "false":
			return fmt.Errorf("%q stands alone; a switch takes its value after =, as in --json=%[1]s", args[0])
		}
		return fmt.Errorf("%q stands alone; each value needs a flag of its own, as in --%s, and quotes if it has spaces", args[0], likely)
	}
}

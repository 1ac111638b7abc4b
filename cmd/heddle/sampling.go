package main

import (
	"cmp"
	"math"
	"slices"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/models"
)

// samplingFlags change how a command generates. Each command has its own defaults.
type samplingFlags struct {
	set *pflag.FlagSet

	stop                             []string
	maxTokens, topK                  int
	temperature, topP, minP, penalty float64
}

// add adds the flags. maxTokens is the help of --max-tokens, with its default.
func (f *samplingFlags) add(set *pflag.FlagSet, maxTokens string) {
	f.set = set
	set.IntVar(&f.maxTokens, "max-tokens", 0, maxTokens)
	set.StringArrayVar(&f.stop, "stop", nil, "end the answer before this `text`; may be repeated")
	set.Float64Var(&f.temperature, "temperature", 0, "divides the logits; 0 is greedy")
	set.IntVar(&f.topK, "top-k", 0, "sample from the likeliest `N` tokens; 0 is all")
	set.Float64Var(&f.topP, "top-p", 0, "sample from the likeliest tokens that make up this `share`")
	set.Float64Var(&f.minP, "min-p", 0, "sample from the tokens that have at least this `share` of the likeliest one's probability")
	set.Float64Var(&f.penalty, "repetition-penalty", 0, "above 1 makes tokens that have appeared less likely")
}

const maxTokensHelp = "the most tokens in an answer (default the model's, or 256)"

func (f *samplingFlags) check() error {
	given := f.set.Changed
	return cmp.Or(
		mustBe(f.maxTokens >= 1 || !given("max-tokens"), "max-tokens", "1 or more"),
		mustBe(f.temperature >= 0 && f.temperature <= math.MaxFloat32, "temperature", "0 or more"),
		mustBe(f.topK >= 0, "top-k", "0 or more"),
		mustBe(f.topP > 0 && f.topP <= 1 || !given("top-p"), "top-p", "above 0 and at most 1"),
		mustBe(f.minP >= 0 && f.minP <= 1, "min-p", "from 0 to 1"),
		mustBe(!slices.Contains(f.stop, ""), "stop", "some text"),
		mustBe(f.penalty > 0 && f.penalty <= math.MaxFloat32 || !given("repetition-penalty"), "repetition-penalty", "above 0"),
	)
}

// apply returns o, changed by the flags that were given.
func (f *samplingFlags) apply(o models.GenerateOptions) models.GenerateOptions {
	given := f.set.Changed
	if given("max-tokens") {
		o.MaxTokens = f.maxTokens
	}
	if given("temperature") {
		o.Temperature = f.temperature
	}
	if given("top-k") {
		o.TopK = f.topK
	}
	if given("top-p") {
		o.TopP = f.topP
	}
	if given("min-p") {
		o.MinP = f.minP
	}
	if given("repetition-penalty") {
		o.RepetitionPenalty = f.penalty
	}
	if given("stop") {
		o.StopStrings = f.stop
	}
	return o
}

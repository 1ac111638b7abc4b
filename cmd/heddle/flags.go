package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/internal/bytesize"
)

// choiceVar adds a flag that takes one of a few words. The first is its default.
func choiceVar(set *pflag.FlagSet, value *string, name, usage string, words ...string) {
	*value = words[0]
	set.Var(choice{value, words}, name, usage)
}

type choice struct {
	value *string
	words []string
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.words, "|") }

func (c choice) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("it must be one of: %s", strings.Join(c.words, ", "))
	}
	*c.value = word
	return nil
}

// A size is a flag's number of bytes.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	return bytesize.Format(int64(*s))
}

func (s *size) Set(text string) error {
	n, err := bytesize.Parse(text)
	*s = size(n)
	return err
}

// mustBe returns an error about a flag unless ok.
func mustBe(ok bool, flag, what string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("--%s must be %s", flag, what)
}

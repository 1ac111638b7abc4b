package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/ptx"
)

// choiceVar adds a flag that takes one of a few words, in any letter case. The first is its default.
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
	i := slices.IndexFunc(c.words, func(known string) bool { return strings.EqualFold(known, word) })
	if i < 0 {
		return fmt.Errorf("it must be one of: %s", strings.Join(c.words, ", "))
	}
	*c.value = c.words[i]
	return nil
}

// nameVar adds a flag that names something. It refuses an empty name, which is what
// a shell makes of a variable that is not set, and would mean the default.
func nameVar(set *pflag.FlagSet, value *string, flag, byDefault, usage string) {
	*value = byDefault
	set.Var((*name)(value), flag, usage)
}

type name string

func (n *name) String() string { return string(*n) }
func (n *name) Type() string   { return "string" }

func (n *name) Set(text string) error {
	if text == "" {
		return errors.New("it must name something; for the default, leave the flag out")
	}
	*n = name(text)
	return nil
}

// A device is the value of --device. Whether that device is present is found out later.
type device struct{ *name }

func (d device) Set(text string) error { return cmp.Or(jit.CheckName(text), d.name.Set(text)) }

// A target is the value of --target, the name of a GPU architecture.
type target struct{ *name }

func (t target) Set(text string) error {
	_, err := ptx.ParseTarget(text)
	return cmp.Or(t.name.Set(text), err)
}

// A size is a flag's number of bytes.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	rounded := bytesize.Format(int64(*s))
	if n, _ := bytesize.Parse(rounded); n == int64(*s) {
		return rounded
	}
	return fmt.Sprintf("%dB", *s)
}

func (s *size) Set(text string) error {
	n, err := bytesize.Parse(text)
	*s = size(n)
	return err
}

// A warmup is a number of steps, or a share of them such as 3%.
type warmup struct {
	steps *int
	ratio *float64
}

func (w warmup) Type() string { return "steps" }

func (w warmup) String() string {
	if *w.ratio != 0 {
		return fmt.Sprintf("%.12g%%", 100**w.ratio)
	}
	return strconv.Itoa(*w.steps)
}

func (w warmup) Set(text string) (err error) {
	*w.steps, *w.ratio = 0, 0
	if percent, ok := strings.CutSuffix(text, "%"); ok {
		*w.ratio, err = strconv.ParseFloat(percent, 64)
		*w.ratio /= 100
	} else {
		*w.steps, err = strconv.Atoi(text)
	}
	if err != nil {
		return errors.New("it must be a number of steps, or a share of them such as 3%")
	}
	return nil
}

// A date is a day in the local time zone.
type date time.Time

func (d *date) Type() string { return "date" }

func (d *date) String() string {
	if time.Time(*d).IsZero() {
		return ""
	}
	return time.Time(*d).Format(time.DateOnly)
}

func (d *date) Set(text string) error {
	day, err := time.ParseInLocation(time.DateOnly, text, time.Local)
	if err != nil {
		return errors.New("it must be a day such as 2026-07-26")
	}
	*d = date(day)
	return nil
}

// mustBe returns an error about a flag unless ok.
func mustBe(ok bool, flag, what string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("--%s must be %s", flag, what)
}

// A nameList is the value of a flag such as --data, which may be repeated. A name may hold commas.
type nameList []string

func (l *nameList) Type() string       { return "string" }
func (l *nameList) String() string     { return strings.Join(*l, ", ") }
func (l *nameList) GetSlice() []string { return *l }

func (l *nameList) Set(text string) error {
	if err := new(name).Set(text); err != nil {
		return err
	}
	*l = append(*l, text)
	return nil
}

// A weightList is the value of --data-weights or --reward-weights.
type weightList []float64

func (l *weightList) Type() string   { return "numbers" }
func (l *weightList) String() string { return strings.Join(l.GetSlice(), ",") }

func (l *weightList) GetSlice() []string {
	numbers := make([]string, len(*l))
	for i, weight := range *l {
		numbers[i] = strconv.FormatFloat(weight, 'g', -1, 64)
	}
	return numbers
}

func (l *weightList) Set(text string) error {
	for number := range strings.SplitSeq(text, ",") {
		weight, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !(weight > 0) || math.IsInf(weight, 0) {
			return errors.New("it must be numbers above 0, such as 3,1")
		}
		*l = append(*l, weight)
	}
	return nil
}

// A length is the value of --max-length, which is 0 for auto.
type length int

func (n *length) Type() string { return "N" }

func (n *length) String() string {
	if *n == 0 {
		return "auto"
	}
	return strconv.Itoa(int(*n))
}

func (n *length) Set(text string) error {
	tokens, err := strconv.Atoi(text)
	if text != "auto" && (err != nil || tokens < 2) {
		return errors.New("it must be 2 or more, or auto")
	}
	*n = length(tokens)
	return nil
}

// A jsonObject is the value of a flag that takes a JSON object.
type jsonObject struct{ *name }

func (jsonObject) Type() string { return "JSON" }

func (j jsonObject) Set(text string) error {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &object) != nil || object == nil {
		return errors.New(`it must be a JSON object, such as {"enable_thinking": false}`)
	}
	return j.name.Set(text)
}

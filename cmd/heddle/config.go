package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models"
)

// rivals lists the keys of a config file that a flag on the command line overrides,
// besides its own.
var rivals = map[string][]string{
	"steps": {"epochs"}, "epochs": {"steps"},
	"resume": {"overwrite"}, "overwrite": {"resume"},
	"eval-data": {"eval-split"}, "eval-split": {"eval-data", "eval-data-split"},
	"data": {"data-weights"},
}

// applyConfig sets the flags that a YAML file names and that are not set yet.
func (c *console) applyConfig(cmd *cobra.Command, file string) error {
	keys, err := readConfig(file)
	if err != nil {
		return err
	}
	set := cmd.Flags()
	var overridden []string
	set.Visit(func(flag *pflag.Flag) { overridden = slices.Concat(overridden, rivals[flag.Name], []string{flag.Name}) })
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		flag := set.Lookup(key)
		if flag == nil || key == "config" || key == "help" {
			if likely := likelyFlags(set, key); flag == nil && likely != nil {
				return fmt.Errorf("the key %.50q is unknown; try %s", key, strings.Join(likely, " or "))
			}
			return fmt.Errorf("the key %.50q is unknown; the keys are the flags of %s, without the leading dashes", key, cmd.CommandPath())
		}
		if slices.Contains(overridden, key) {
			continue
		}
		node := keys[key]
		values, err := flagValues(flag, &node)
		if err == nil {
			c.given = append(c.given, values...)
			expandHome(key, values)
			err = setFlag(set, flag, values, node.Kind == yaml.SequenceNode)
		}
		if err != nil {
			return fmt.Errorf("line %d, %s: %w", node.Line, key, explainFlagError(cmd, err))
		}
	}
	return nil
}

func readConfig(file string) (keys map[string]yaml.Node, err error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	documents := yaml.NewDecoder(f)
	switch err := documents.Decode(&keys); {
	case errors.Is(err, io.EOF):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("it must be YAML with a line such as \"lr: 2e-4\" for each flag: %w", err)
	}
	var second any
	if err := documents.Decode(&second); second != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("it holds more than one YAML document")
	}
	return keys, nil
}

// flagValues returns a YAML value as the text that would follow a flag: a scalar as
// it is written, each item of a list, and a mapping as JSON.
func flagValues(flag *pflag.Flag, node *yaml.Node) (values []string, err error) {
	var on bool
	if flag.Value.Type() == "bool" && node.ShortTag() == "!!str" && node.Decode(&on) == nil { // yes, no, on or off
		return []string{strconv.FormatBool(on)}, nil
	}
	switch node.ShortTag() {
	case "!!null":
		return nil, errors.New("it has no value; for the default, leave the key out")
	case "!!seq":
		err = node.Decode(&values)
		return values, err
	case "!!map":
		var object map[string]any
		if err := node.Decode(&object); err != nil {
			return nil, err
		}
		text, err := json.Marshal(object)
		return []string{string(text)}, err
	}
	values = make([]string, 1)
	return values, node.Decode(&values[0])
}

// expandHome replaces the ~/ that starts a path, as a shell would have done on the command line.
func expandHome(key string, values []string) {
	home, err := os.UserHomeDir()
	for i, value := range values {
		if rest, ok := strings.CutPrefix(value, "~/"); ok && err == nil && slices.Contains(pathFlags, key) {
			values[i] = filepath.Join(home, rest)
		}
	}
}

// A listValue is the value of a flag that may be repeated.
type listValue interface{ GetSlice() []string }

func setFlag(set *pflag.FlagSet, flag *pflag.Flag, values []string, isList bool) error {
	if list, ok := flag.Value.(pflag.SliceValue); ok && isList { // Set would split an item at its commas
		if err := set.Set(flag.Name, ""); err != nil {
			return err
		}
		return list.Replace(values)
	}
	if _, ok := flag.Value.(listValue); isList && !ok {
		return errors.New("it takes one value, not a list")
	}
	if len(values) == 0 {
		return errors.New("the list is empty; for the default, leave the key out")
	}
	for _, value := range values {
		if err := set.Set(flag.Name, value); err != nil {
			return err
		}
	}
	return nil
}

var (
	// unrepeatedFlags say how to start a run, and not what it is.
	unrepeatedFlags = []string{"config", "resume", "overwrite", "dry-run", "json", "profile", "template-date"}
	// pathFlags may name a file, or a URL with a secret in it.
	pathFlags = []string{"model", "adapter", "tokenizer", "chat-template", "data", "eval-data", "out", "teacher", "reference"}
)

// repeatingConfig returns a config file with the flags that were given. It pins what
// could change by the next run: the working directory, the model's revision on the Hub,
// and the date if a template writes it.
func repeatingConfig(set *pflag.FlagSet, model *models.Model, date time.Time) (string, error) {
	config := &yaml.Node{Kind: yaml.MappingNode}
	add := func(key string, value *yaml.Node) {
		config.Content = append(config.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	}
	set.Visit(func(flag *pflag.Flag) {
		if slices.Contains(unrepeatedFlags, flag.Name) {
			return
		}
		list, isList := flag.Value.(listValue)
		if !isList {
			add(flag.Name, configValue(flag, flag.Value.String(), model.Origin()))
			return
		}
		items := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range list.GetSlice() {
			items.Content = append(items.Content, configValue(flag, item, model.Origin()))
		}
		add(flag.Name, items)
	})
	if model.Tokenizer().WritesDate() {
		add("template-date", &yaml.Node{Kind: yaml.ScalarNode, Value: date.Format(time.DateOnly)})
	}
	text, err := yaml.Marshal(config)
	return string(text), err
}

func configValue(flag *pflag.Flag, text string, base models.Origin) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	if text == "" || strings.HasPrefix(flag.Value.Type(), "string") {
		node.Tag = "!!str" // which quotes such text as null
	}
	if !slices.Contains(pathFlags, flag.Name) {
		return node
	}
	_, notLocal := os.Stat(text)
	isBuiltIn := text == "-" || text == builtinModel && (flag.Name == "model" || flag.Name == "tokenizer" || flag.Name == "teacher") ||
		flag.Name == "chat-template" && slices.Contains(templates, text)
	repository, _, _ := strings.Cut(text, "@")
	switch {
	case flag.Name == "model" && base.Revision != "" && repository == base.Model:
		node.Value = base.Model + "@" + base.Revision
	case flag.Name == "out" || notLocal == nil && !isBuiltIn:
		if path, err := filepath.Abs(text); err == nil {
			node.Value = path
		}
	case redact.URL(text) != text:
		node.Value, node.LineComment = redact.URL(text), "its login and query are left out, so give --"+flag.Name+" again"
	}
	return node
}

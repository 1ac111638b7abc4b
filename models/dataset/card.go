package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// config is a subset, as the front matter of a data set's README.md declares it.
type config struct {
	Name    string    `yaml:"config_name"`
	Default bool      `yaml:"default"`
	Dir     string    `yaml:"data_dir"`
	Files   dataFiles `yaml:"data_files"`
}

// dataFiles holds the patterns of each split.
type dataFiles map[string]patterns

func (f *dataFiles) UnmarshalYAML(node *yaml.Node) error {
	var all patterns
	if node.Decode(&all) == nil {
		*f = dataFiles{"train": all}
		return nil
	}
	var splits []struct {
		Split string
		Path  patterns
	}
	err := node.Decode(&splits)
	*f = dataFiles{}
	for _, s := range splits {
		(*f)[s.Split] = s.Path
	}
	return err
}

// patterns is one pattern or a list of them.
type patterns []string

func (p *patterns) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*p = patterns{node.Value}
		return nil
	}
	return node.Decode((*[]string)(p))
}

// maxMetadata is far more than the README.md of a data set with thousands of subsets.
const maxMetadata = 8 << 20

// readMetadata returns the start of a file that describes a data set.
func readMetadata(fsys fs.FS, name string) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxMetadata))
}

// readCard returns the subsets that the data set card, README.md, declares.
func readCard(fsys fs.FS) ([]config, error) {
	text, err := readMetadata(fsys, "README.md")
	if err != nil {
		return nil, err
	}
	return parseCard(string(text))
}

func parseCard(text string) ([]config, error) {
	text, opened := strings.CutPrefix(strings.TrimLeft(text, byteOrderMark+" \r\n"), "---")
	front, _, closed := strings.Cut(text, "\n---")
	if !opened || !closed || !strings.Contains(front, "\nconfigs:") {
		return nil, nil
	}
	var card struct{ Configs []config }
	err := yaml.Unmarshal([]byte(front), &card)
	return card.Configs, err
}

func chooseConfig(configs []config, subset string) (config, error) {
	var names []string
	for _, c := range configs {
		names = append(names, cmp.Or(c.Name, "default"))
	}
	i := slices.Index(names, cmp.Or(subset, "default"))
	if marked := slices.IndexFunc(configs, func(c config) bool { return c.Default || len(configs) == 1 }); subset == "" && marked >= 0 {
		i = marked
	}
	switch {
	case i >= 0:
		return configs[i], nil
	case subset == "":
		return config{}, errors.New("there are several subsets; --subset takes one of " + quoteFew(names))
	}
	return config{}, fmt.Errorf("there is no subset %.60q; --subset takes one of %s", subset, quoteFew(names))
}

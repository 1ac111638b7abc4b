package dataset

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// chooseSplit returns the files of the subset and split that o name, by the
// rules of the Hub: what README.md declares, or else what the files are called.
func chooseSplit(source string, fsys fs.FS, names []string, o *Options) ([]string, error) {
	split := cmp.Or(o.Split, "train")
	var configs []config
	if slices.Contains(names, "README.md") {
		var err error
		if configs, err = readCard(fsys); err != nil {
			return nil, fmt.Errorf("README.md: %w", err)
		}
	}
	data := filter(names, isData)
	var pool []string // to be sorted by name if no split is declared
	splits := map[string][]string{}
	if len(configs) > 0 {
		c, err := chooseConfig(configs, o.Subset)
		if err != nil {
			return nil, err
		}
		for name, patterns := range c.Files {
			for _, pattern := range patterns {
				splits[name] = append(splits[name], filter(names, glob(path.Join(c.Dir, pattern)))...)
			}
		}
		pool = within(data, c.Dir)
	} else if pool = within(data, o.Subset); o.Subset != "" && len(pool) == 0 {
		return nil, fmt.Errorf("there is no --subset %.60q: no folder of that name holds data", o.Subset)
	}
	if len(splits) == 0 {
		splits = splitsByName(pool)
	}
	chosen := splits[split]
	if len(chosen) == 0 {
		chosen = splits[splitWords[split]]
	}
	switch {
	case len(data) == 0 && len(chosen) == 0:
		return nil, fmt.Errorf("no file is JSON Lines, JSON, CSV, TSV, Parquet or text; there are %d: %s", len(names), sample(names))
	case len(chosen) == 0:
		return nil, fmt.Errorf("no files make the split %.60q; the splits are %s", split, sample(slices.Sorted(maps.Keys(splits))))
	}
	chosen = oneFormat(source, chosen, o)
	o.noticef("%s: the split %.60q is %d of %d data files: %s", source, split, len(chosen), max(len(data), len(chosen)), sample(chosen))
	return chosen, checkShards(chosen)
}

// choosePath returns the file of that name, or the data files that a folder holds or a pattern matches.
func choosePath(names []string, pattern string) ([]string, error) {
	if slices.Contains(names, pattern) {
		return []string{pattern}, nil
	}
	names = filter(names, isData)
	chosen := append(within(names, pattern), filter(names, glob(pattern))...)
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no data file matches %.120q; there are %s", pattern, sample(names))
	}
	return chosen, nil
}

func filter(names []string, keep func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !keep(name) })
}

func within(names []string, dir string) []string {
	dir = path.Clean(dir)
	return filter(names, func(name string) bool { return dir == "." || strings.HasPrefix(name, dir+"/") })
}

func hidden(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "__") || strings.Contains(name, "/.") || strings.Contains(name, "/__")
}

// notData matches the files that lie beside data and share its extensions.
var notData = regexp.MustCompile(`(?i)^((readme|licen[cs]e|notice|requirements)\.txt|(config|state|dataset_(infos?|dict))\.json)$`)

func isData(name string) bool {
	return formats[extension(name)] != "" && !hidden(name) && !notData.MatchString(path.Base(name))
}

// glob returns the test of a pattern in which * stays within a folder and ** does not.
func glob(pattern string) func(string) bool {
	expr := strings.NewReplacer(`\*\*/`, `(.*/)?`, `\*\*`, `.*`, `\*`, `[^/]*`, `\?`, `[^/]`, `\[!`, `[^`, `\[`, `[`, `\]`, `]`).
		Replace(regexp.QuoteMeta(pattern))
	re, err := regexp.Compile("^" + expr + "$")
	return func(name string) bool { return name == pattern || err == nil && re.MatchString(name) && !hidden(name) }
}

// splitWords maps the words in a file's path to the split that they put it in.
var splitWords = map[string]string{
	"train": "train", "training": "train",
	"validation": "validation", "valid": "validation", "dev": "validation", "val": "validation",
	"test": "test", "testing": "test", "eval": "test", "evaluation": "test",
}

var shardName = regexp.MustCompile(`^(.*?(\w+))-(\d{5})-of-(\d{5})\b`)

// splitsByName sorts files by the first rule that places any: data/SPLIT-00000-of-00001,
// a folder named for a split, a file named for one. Failing those, all are for training.
func splitsByName(names []string) map[string][]string {
	byWord := func(s string) string {
		for word := range strings.FieldsFuncSeq(strings.ToLower(s), func(c rune) bool { return strings.ContainsRune("/-._ 0123456789", c) }) {
			if split := splitWords[word]; split != "" {
				return split
			}
		}
		return ""
	}
	splits := map[string][]string{}
	for _, rule := range []func(name string) string{
		func(name string) string {
			if m := shardName.FindStringSubmatch(name); m != nil && m[1] == "data/"+m[2] {
				return m[2]
			}
			return ""
		},
		func(name string) string { return byWord(path.Dir(name)) },
		func(name string) string { return byWord(path.Base(name)) },
		func(string) string { return "train" },
	} {
		for _, name := range names {
			if split := rule(name); split != "" {
				splits[split] = append(splits[split], name)
			}
		}
		if len(splits) > 0 {
			break
		}
	}
	return splits
}

// oneFormat drops the files that repeat another's name under a second extension.
func oneFormat(source string, names []string, o *Options) (kept []string) {
	seen := map[string]bool{}
	var dropped []string
	for _, name := range names {
		stem := strings.TrimSuffix(name, ".gz")
		if stem = strings.TrimSuffix(stem, path.Ext(stem)); !seen[stem] {
			seen[stem], kept = true, append(kept, name)
		} else if !slices.Contains(kept, name) { // two patterns may match one file
			dropped = append(dropped, name)
		}
	}
	if len(dropped) > 0 {
		o.noticef("%s: not read, as copies of other files under a second extension: %s", source, sample(dropped))
	}
	return kept
}

// checkShards fails if files named as k-of-n are fewer than n, as in a cache or a copy that is not whole.
func checkShards(names []string) error {
	found := map[[2]string]int{}
	for _, name := range names {
		if m := shardName.FindStringSubmatch(name); m != nil {
			found[[2]string{m[1], m[4]}]++
		}
	}
	for set, n := range found {
		if want, _ := strconv.Atoi(set[1]); n < want {
			return fmt.Errorf("only %d of the %d shards of %.60q are there; to use some, name them with a pattern or rename them", n, want, set[0])
		}
	}
	return nil
}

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

// chooseSplit returns the files of the subset and split that o names, and gives notice of all others.
func chooseSplit(source string, fsys fs.FS, names []string, o *Options) ([]string, error) {
	split, data := cmp.Or(o.Split, "train"), dataAmong(names)
	splits, err := findSplits(fsys, names, data, o.Subset)
	if err != nil {
		return nil, err
	}
	chosen := splits[split]
	if len(chosen) == 0 {
		chosen = splits[splitWords[split]]
	}
	switch {
	case len(data) == 0 && len(chosen) == 0:
		return nil, fmt.Errorf("no file is %s; there are %d: %s", formatNames, len(names), quoteFew(names))
	case len(chosen) == 0:
		return nil, fmt.Errorf("no files make the split %.60q; the splits are %s", split, quoteFew(slices.Sorted(maps.Keys(splits))))
	}
	kept := dropCopies(chosen)
	o.noticef("%s: the split %.60q is %d of %d data files: %s", source, split, len(kept), max(len(data), len(kept)), quoteFew(kept))
	skipped := without(names, kept)
	skipped = o.noticeSkipped(source, skipped, chosen, "as copies of other files under a second extension")
	skipped = o.noticeSkipped(source, skipped, slices.Concat(slices.Collect(maps.Values(splits))...), "as part of another split")
	skipped = o.noticeSkipped(source, skipped, data, "as neither README.md nor their names put them in this split")
	o.noticeNotData(source, skipped)
	return kept, checkShards(kept)
}

// findSplits returns the files of each split of a subset, by the rules of the Hub: what
// save_to_disk has recorded, or what README.md declares, or else what the files are called.
func findSplits(fsys fs.FS, names, data []string, subset string) (map[string][]string, error) {
	if saved, err := savedSplits(fsys, names, path.Clean(subset)); err != nil || len(saved) > 0 {
		return saved, err
	}
	var configs []config
	if slices.Contains(names, "README.md") {
		var err error
		configs, err = readCard(fsys)
		if err != nil {
			return nil, fmt.Errorf("README.md: %w", err)
		}
	}
	if len(configs) == 0 {
		data = within(data, subset)
		if subset != "" && len(data) == 0 {
			return nil, fmt.Errorf("there is no --subset %.60q: no folder of that name holds data", subset)
		}
		return splitsByName(data), nil
	}
	c, err := chooseConfig(configs, subset)
	if err != nil {
		return nil, err
	}
	splits := map[string][]string{}
	for name, patterns := range c.Files {
		for _, pattern := range patterns {
			splits[name] = append(splits[name], filter(names, glob(path.Join(c.Dir, pattern)))...)
		}
	}
	if len(splits) == 0 {
		return splitsByName(within(data, c.Dir)), nil
	}
	return splits, nil
}

// choosePath returns the file of that name, or the data files that a folder holds or a pattern matches.
func choosePath(source string, names []string, pattern string, o *Options) ([]string, error) {
	if slices.Contains(names, pattern) {
		return []string{pattern}, nil
	}
	matched := append(within(names, pattern), filter(names, glob(pattern))...)
	chosen := dataAmong(matched)
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no data file matches %.120q; there are %s", pattern, quoteFew(dataAmong(names)))
	}
	o.noticeNotData(source, without(matched, chosen))
	return chosen, nil
}

// noticeSkipped names the skipped files that are in a group, with the reason, and returns the rest.
func (o *Options) noticeSkipped(source string, skipped, group []string, reason string) []string {
	rest := without(skipped, group)
	if len(rest) < len(skipped) {
		o.noticef("%s: not read, %s: %s", source, reason, quoteFew(without(skipped, rest)))
	}
	return rest
}

// bookkeeping matches the files of git, macOS and datasets, which nobody takes for data.
var bookkeeping = regexp.MustCompile(`^README\.md$|(^|/)(\.git(/|attributes|ignore)|\.DS_Store|(state|dataset_(infos?|dict))\.json)$`)

// noticeNotData names the skipped files that are not data, by their extension or else by their name.
func (o *Options) noticeNotData(source string, skipped []string) {
	skipped = slices.DeleteFunc(skipped, bookkeeping.MatchString)
	unknown := filter(skipped, func(name string) bool { return formats[extension(name)] == "" && !hidden(name) })
	skipped = o.noticeSkipped(source, skipped, unknown, "as their extensions are not those of data")
	o.noticeSkipped(source, skipped, skipped, "as they are hidden, or seem to be notes or caches beside the data")
}

// without returns the names that are not among others.
func without(names, others []string) []string {
	others = slices.Sorted(slices.Values(others))
	return filter(names, func(name string) bool {
		_, found := slices.BinarySearch(others, name)
		return !found
	})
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
var notData = regexp.MustCompile(`(?i)^((readme|licen[cs]e|notice|requirements)\.(txt|md)|(changelog|contributing|code_of_conduct)\.md|` +
	`(config|state|dataset_(infos?|dict))\.json|cache-[0-9a-f]{16}\w*\.arrow)$`)

func isData(name string) bool {
	return formats[extension(name)] != "" && !hidden(name) && !notData.MatchString(path.Base(name))
}

// dataAmong returns the data files. Beside tables or JSON, Markdown is taken for their documentation.
func dataAmong(names []string) []string {
	data := filter(names, isData)
	isMarkdown := func(name string) bool { return formats[extension(name)] == "markdown" }
	if slices.ContainsFunc(data, func(name string) bool { return !isMarkdown(name) && formats[extension(name)] != "text" }) {
		return slices.DeleteFunc(data, isMarkdown)
	}
	return data
}

// glob returns a matcher for a pattern, in which * stays within a folder and ** does not.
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

// splitsByName assigns files to splits by the first rule that matches any file: data/SPLIT-00000-of-00001,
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

// dropCopies drops the files that repeat another's name, under the same extension or a second one.
func dropCopies(names []string) (kept []string) {
	seen := map[string]bool{}
	for _, name := range names {
		stem := compressedSuffix.ReplaceAllString(name, "")
		stem = strings.TrimSuffix(stem, path.Ext(stem))
		if !seen[stem] {
			seen[stem], kept = true, append(kept, name)
		}
	}
	return kept
}

// checkShards fails if files named as k-of-n are fewer than n, as in an incomplete cache or copy.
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

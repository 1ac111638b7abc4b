package vocab

import (
	"slices"
	"strings"
)

// The patterns that tokenizer.json implies, or that llama.cpp knows by name.
const (
	DigitPattern       = `\p{N}`
	PunctuationPattern = `[\p{P}$+<=>^` + "`" + `|~]` // the symbols of ASCII count too
	ByteDigits         = "Digits after ByteLevel"     // which is no pattern
	GPT2Pattern        = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern      = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	tekkenPattern      = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
		`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwenPattern   = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen35Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	gpt4oPattern  = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
		`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	seedPattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+`
	bloomPattern = ` ?[^(\s|.,!?…。，、।۔،)]+`

	omitted          = "\x00" // stands for the middle of a long pattern
	deepSeekLetters  = "\\s?[A-Za-z\u00b5\u00c0-\u00d6" + omitted + "\U0001e900-\U0001e943]+"
	deepSeekMarks    = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
	deepSeekCJK      = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
	deepSeek3Pattern = `[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_` + "`" + `{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|` +
		` ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// splitters holds llama.cpp's names for pre-tokenizers, by the patterns at which they
// split in turn. Where llama.cpp has several names for the same rules, such as llama-bpe,
// lfm2 and pixtral, the oldest is used, which all of its versions know.
var splitters = []struct {
	name     string
	patterns []string
}{
	{"gpt-2", []string{GPT2Pattern}},
	{"smollm", []string{DigitPattern, GPT2Pattern}},
	{"llama-bpe", []string{llama3Pattern}},
	{"qwen2", []string{qwenPattern}},
	{"qwen35", []string{qwen35Pattern}},
	{"tekken", []string{tekkenPattern}},
	{"gpt-4o", []string{gpt4oPattern}},
	{"seed-coder", []string{seedPattern}},
	{"falcon", []string{"Contiguous " + PunctuationPattern, GPT2Pattern, "[0-9][0-9][0-9]"}},
	// This is Falcon 3's. llama.cpp's falcon3 has Llama 3's rules, which cut white space otherwise.
	// The first Falcon's rules differ only in digits, which no token of such a vocabulary joins.
	{"falcon", []string{"Contiguous " + PunctuationPattern, GPT2Pattern, ByteDigits}},
	{"poro-chat", []string{bloomPattern}},
	{"viking", []string{bloomPattern, DigitPattern}},
	{"deepseek-coder", []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, deepSeekCJK, DigitPattern}},
	// The second pattern lists every cased letter of Unicode, so it is known by its ends.
	// The vocabulary has no token of two digits, so both ways to cut numbers give the same ids.
	{"deepseek-llm", []string{`[\r\n]`, deepSeekLetters, deepSeekMarks, `\s+$`, deepSeekCJK, DigitPattern}},
	{"deepseek-llm", []string{`[\r\n]`, deepSeekLetters, deepSeekMarks, `\s+$`, deepSeekCJK, DigitPattern + "+"}},
	{"deepseek-v3", []string{`\p{N}{1,3}`, "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", deepSeek3Pattern}},
}

// SplitterName returns llama.cpp's name for a pre-tokenizer, or "" if it has none.
func SplitterName(patterns []string) string {
	escape := strings.NewReplacer("\r", `\r`, "\n", `\n`) // files spell line ends either way
	same := func(given, known string) bool {
		given = escape.Replace(given)
		start, end, abridged := strings.Cut(known, omitted)
		return given == known || abridged && strings.HasPrefix(given, start) && strings.HasSuffix(given, end)
	}
	for _, s := range splitters {
		if slices.EqualFunc(patterns, s.patterns, same) {
			return s.name
		}
	}
	return ""
}

// A splitterAlias is what llama.cpp does for a name of a pre-tokenizer.
type splitterAlias struct {
	splitter               string // the row of splitters that has its patterns, if that has another name
	ignoresMerges, addsBOS bool   // a word that is a token is never cut; the default for add_bos_token
}

var splitterAliases = []struct {
	names []string
	splitterAlias
}{
	{[]string{"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2"}, splitterAlias{"llama-bpe", true, true}},
	{[]string{"tekken", "pixtral"}, splitterAlias{"tekken", true, true}},
	{[]string{"glm4", "glm5"}, splitterAlias{"llama-bpe", true, false}},
	{[]string{"dbrx", "smaug-bpe", "chatglm-bpe"}, splitterAlias{splitter: "llama-bpe"}},
	{[]string{"phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "exaone4", "gigachat", "a.x-4.0", "mellum"}, splitterAlias{splitter: "gpt-2"}},
	{[]string{"starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"}, splitterAlias{splitter: "smollm"}},
	{[]string{"deepseek-r1-qwen", "stablelm2", "hunyuan", "megrez", "kormo", "solar-open"}, splitterAlias{splitter: "qwen2"}},
	{[]string{"llama4", "minimax-m2", "kanana2"}, splitterAlias{splitter: "gpt-4o"}},
	{[]string{"bloom", "gpt3-finnish"}, splitterAlias{splitter: "poro-chat"}},
	{[]string{"hunyuan-dense", "joyai-llm"}, splitterAlias{splitter: "deepseek-v3"}},
}

// splitterRules is the inverse of [SplitterName]. The patterns are nil if they are not known in full.
func splitterRules(name string) (alias splitterAlias, patterns []string) {
	for _, a := range splitterAliases {
		if slices.Contains(a.names, name) {
			alias, name = a.splitterAlias, a.splitter
			break
		}
	}
	for _, s := range splitters {
		if s.name == name && !strings.Contains(strings.Join(s.patterns, ""), omitted) {
			return alias, s.patterns
		}
	}
	return alias, nil
}

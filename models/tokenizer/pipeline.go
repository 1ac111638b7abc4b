package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/heddle-ml/heddle/models/internal/dfa"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/vocab"
)

// maxGrowth bounds how many times longer the steps together can make a text.
const maxGrowth = 256

// pipeline builds the steps of a tokenizer, and notes in vocab what they imply.
type pipeline struct {
	vocab       *vocab.Vocabulary
	steps       []step
	normalizers []rewriter
	growth      int
	splits      []string // the parts of the pre-tokenizer, to know it by
	chain       []string // the expressions of the latest cutter,
	chainEnd    int      // and the number of steps up to it
}

func newSteps(spec *fileSpec, v *vocab.Vocabulary) ([]step, error) {
	p := pipeline{vocab: v, growth: 1}
	p.addTokens(spec.AddedTokens, false)
	if err := spec.Normalizer.each(p.addNormalizer); err != nil {
		return nil, err
	}
	if p.growth <= maxGrowth { // or the tokens themselves are not safe to normalise
		p.addTokens(spec.AddedTokens, true)
	}
	if err := spec.PreTokenizer.each(p.addPreTokenizer); err != nil {
		return nil, err
	}
	if p.growth > maxGrowth {
		return nil, fmt.Errorf("the normalizer passes the limit of making a text %d times longer", maxGrowth)
	}
	v.Splitter = vocab.SplitterName(p.splits)
	return p.steps, nil
}

// addTokens cuts out the added tokens that are sought before or after
// normalising. It normalises the content of the latter.
func (p *pipeline) addTokens(tokens []addedToken, normalized bool) {
	root := new(trie)
	for i := range tokens {
		token := &tokens[i]
		if token.Normalized != normalized {
			continue
		}
		for _, rewrite := range p.normalizers {
			d := draft{text: token.Content}
			if rewrite(&d) == nil {
				token.Content = d.result()
			}
		}
		root.insert(token.Content, token)
	}
	if len(root.labels) > 0 {
		p.steps = append(p.steps, cutAdded(root))
	}
}

func (p *pipeline) addRewriter(rewrite rewriter, growth int) {
	p.steps = append(p.steps, rewriting(rewrite))
	p.growth = min(p.growth*max(growth, 1), maxGrowth+1)
}

func (p *pipeline) addNormalizer(spec *part) error {
	var rewrite rewriter
	var growth int
	switch form, isForm := forms[spec.Type]; {
	case isForm:
		rewrite, growth = normalizing(form.Form, form.inert()), form.growth
	case spec.Type == "BertNormalizer":
		p.addBertNormalizer(spec)
		return nil
	case spec.Type == "Prepend":
		rewrite, growth = prepending(spec.Prepend, func(*draft) bool { return true }), 1+len(spec.Prepend)
		p.vocab.SpacePrefix = true
	case spec.Type == "Replace":
		find, err := spec.pattern()
		if err != nil {
			return err
		}
		rewrite, growth = replacing(find, spec.Content), len(spec.Content)
		if spec.Pattern.Regex != "" {
			growth = 2*growth + 1 // it may match nothing, at either side of a character
		}
	default:
		return fmt.Errorf("the normalizer %.40q is not supported", spec.Type)
	}
	p.addNormalizing(rewrite, growth)
	return nil
}

func (p *pipeline) addNormalizing(rewrite rewriter, growth int) {
	p.addRewriter(rewrite, growth)
	p.normalizers = append(p.normalizers, rewrite)
}

func (p *pipeline) addPreTokenizer(spec *part) error {
	if p.vocab.ByteLevel && spec.Type == "Digits" && spec.IndividualDigits && !slices.Contains(p.splits, vocab.ByteDigits) {
		p.addSplit(vocab.ByteDigits, isolateDigitBytes)
		return nil
	}
	if p.vocab.ByteLevel { // BPE reads bytes itself, so no step sees them spelled in the alphabet
		return fmt.Errorf("the pre-tokenizer %.40q is not supported after ByteLevel", spec.Type)
	}
	switch spec.Type {
	case "ByteLevel":
		p.vocab.ByteLevel = true
		if pyjson.ValueOr(spec.AddPrefixSpace, false) {
			p.addSpacePrefix(" ", false)
		}
		if pyjson.ValueOr(spec.UseRegex, true) {
			return p.addRegexSplit(vocab.GPT2Pattern, "Isolated", false)
		}
	case "BertPreTokenizer":
		p.addSplit(spec.Type, splitting(eachChar(unicode.IsSpace), "Removed", false))
		p.addSplit(spec.Type, splitting(eachChar(isBertPunctuation), "Isolated", false))
	case "Metaspace":
		return p.addMetaspace(spec)
	case "Digits":
		if spec.IndividualDigits {
			return p.addRegexSplit(vocab.DigitPattern, "Isolated", false)
		}
		return p.addRegexSplit(vocab.DigitPattern+"+", "Isolated", false)
	case "Punctuation":
		behavior := cmp.Or(spec.Behavior, "Isolated")
		if behaviors[behavior] == nil {
			return fmt.Errorf("the split behavior %.40q is not supported", behavior)
		}
		return p.addRegexSplit(vocab.PunctuationPattern, behavior, false)
	case "Split":
		if behaviors[spec.Behavior] == nil {
			return fmt.Errorf("the split behavior %.40q is not supported", spec.Behavior)
		}
		if spec.Pattern.Regex != "" {
			return p.addRegexSplit(spec.Pattern.Regex, spec.Behavior, spec.Invert)
		}
		p.addSplit("", splitting(literal(spec.Pattern.String), spec.Behavior, spec.Invert))
	default:
		return fmt.Errorf("the pre-tokenizer %.40q is not supported", spec.Type)
	}
	return nil
}

func (p *pipeline) addRegexSplit(expr, behavior string, invert bool) error {
	if behavior == "Removed" && invert { // removing what lies between the matches is isolating them, if nothing does
		if s := dfa.NewSearcher(expr); s != nil && s.Covers() {
			behavior, invert = "Isolated", false
		}
	}
	name := behavior + " " + expr
	if behavior == "Isolated" {
		name = expr
		if p.addCutter(expr) {
			return nil
		}
	}
	find, err := compile(expr)
	if err != nil {
		return err
	}
	p.addSplit(name, splitting(find, behavior, invert))
	return nil
}

// addCutter isolates the matches of expr, if a cutter can: in the same pass as the step before, or else in its own.
func (p *pipeline) addCutter(expr string) bool {
	if p.chainEnd < len(p.steps) {
		p.chain = nil
	}
	for _, before := range [][]string{p.chain, nil} {
		chain := append(slices.Clip(before), expr)
		if c := dfa.NewCutter(chain...); c != nil {
			p.steps = p.steps[:len(p.steps)-min(len(before), 1)]
			p.addSplit(expr, cutting(c))
			p.chain, p.chainEnd = chain, len(p.steps)
			return true
		}
	}
	return false
}

func (p *pipeline) addSplit(name string, split step) {
	p.splits, p.steps = append(p.splits, name), append(p.steps, split)
}

func (p *pipeline) addSpacePrefix(space string, onlyFirst bool) {
	p.vocab.SpacePrefix = true
	p.addRewriter(prepending(space, func(d *draft) bool {
		return (d.first || !onlyFirst) && !strings.HasPrefix(d.text, space)
	}), 1+len(space))
}

func (p *pipeline) addMetaspace(spec *part) error {
	if utf8.RuneCountInString(spec.Replacement) != 1 {
		return errors.New("the replacement of Metaspace must be one character")
	}
	if !slices.Contains([]string{"always", "first", "never"}, spec.scheme()) {
		return fmt.Errorf("the prepend_scheme %.40q is not supported", spec.scheme())
	}
	p.addRewriter(replacing(literal(" "), spec.Replacement), len(spec.Replacement))
	if spec.scheme() != "never" {
		p.addSpacePrefix(spec.Replacement, spec.scheme() == "first")
	}
	if pyjson.ValueOr(spec.Split, true) {
		p.steps = append(p.steps, splitting(literal(spec.Replacement), "MergedWithNext", false))
	}
	p.splits = append(p.splits, "Metaspace")
	return nil
}

package dataset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/models/internal/vocab"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// A tuned model has one chat template, and must be asked in the wording that it was
// trained on. So a data set has one wording: that of the chat template, or else the
// plain one of pairs or of Alpaca rows, for which this file writes a template.

// kindCounts counts the kinds of row, and whatever else decides the wording of a data set.
type kindCounts struct {
	Pairs, Alpaca, Chats int
	WithEarlier          int // pairs and Alpaca rows with a system prompt or a history

	WithInput     int // Alpaca rows
	WithBlankLine int // pairs and Alpaca rows, in the prompt or the instruction

	// Of the prompts that end in a space, those where it is part of the completion's first token, and the others.
	SpaceJoined, SpaceApart int
	Openers                 []string // the added tokens that prompts start with, such as "[INST]"
}

func (c *kindCounts) countPair(k kind, p pair) {
	if k == alpacaRow {
		c.Alpaca++
	} else {
		c.Pairs++
	}
	if len(p.earlier) > 0 {
		c.WithEarlier++
	}
	if p.input != "" {
		c.WithInput++
	}
	if strings.Contains(p.prompt, "\n\n") {
		c.WithBlankLine++
	}
}

func (c *kindCounts) add(other kindCounts) {
	c.Pairs += other.Pairs
	c.Alpaca += other.Alpaca
	c.Chats += other.Chats
	c.WithEarlier += other.WithEarlier
	c.WithInput += other.WithInput
	c.WithBlankLine += other.WithBlankLine
	c.SpaceJoined += other.SpaceJoined
	c.SpaceApart += other.SpaceApart
	c.Openers = appendNew(c.Openers, other.Openers...)
}

// whyChats returns the reason why the pairs and Alpaca rows have no one plain wording, or "" if they have.
func (c *kindCounts) whyChats() string {
	switch {
	case c.Pairs+c.Alpaca == 0:
		return ""
	case c.Chats > 0:
		return "the data has chats too"
	case c.WithEarlier > 0:
		return "some have a system prompt or a history"
	case c.Pairs > 0 && c.Alpaca > 0:
		return "the data has both, and a model is asked in one wording"
	}
	return ""
}

// The parts of the prompt that Stanford Alpaca defined for its rows.
const (
	alpacaTask        = "Below is an instruction that describes a task"
	alpacaTaskInput   = ", paired with an input that provides further context"
	alpacaInstruction = ". Write a response that appropriately completes the request.\n\n### Instruction:\n"
	alpacaInput       = "\n\n### Input:\n"
	alpacaResponse    = "\n\n### Response:"
)

func alpacaPrompt(instruction, input string) string {
	if input == "" {
		return alpacaTask + alpacaInstruction + instruction + alpacaResponse
	}
	return alpacaTask + alpacaTaskInput + alpacaInstruction + instruction + alpacaInput + input + alpacaResponse
}

// templateHeaders are the first lines of the templates that plainTemplate writes. In a saved
// template, the defaults of the template kwargs come before them.
var templateHeaders = map[kind]string{
	pairRow:   "{#- heddle: the wording of prompts and completions. #}\n",
	alpacaRow: "{#- heddle: the wording of Alpaca rows. #}\n",
}

// templateWording returns the kind of row whose plain wording the tokenizer's chat template
// renders, as that of an adapter trained on such rows does. For any other template it returns chatRow.
func (e *encoder) templateWording() kind {
	exchange := tokenizer.Chat{Messages: []tokenizer.Message{{Role: "user", Content: "a"}, {Role: "assistant", Content: "b"}}}
	for k, header := range templateHeaders {
		if !strings.Contains(e.tok.Template(), header) || e.eos < 0 {
			continue
		}
		// The user may have edited the template since.
		unedited, err := e.tok.WithTemplate(e.plainTemplate(k, kindCounts{}))
		if err != nil {
			break
		}
		want, wantErr := unedited.Render(exchange)
		got, gotErr := e.tok.Render(exchange)
		if wantErr == nil && gotErr == nil && got == want {
			return k
		}
	}
	return chatRow
}

// plainTemplate returns a Jinja template that renders each question and its answer as the
// ids of a pair or an Alpaca row, BOS and EOS included. A system message goes before the
// question, with a blank line between. The counts are those of the training rows.
func (e *encoder) plainTemplate(k kind, c kindCounts) string {
	var b strings.Builder
	line := func(depth int, format string, args ...any) {
		fmt.Fprintf(&b, strings.Repeat("    ", depth)+format+"\n", args...)
	}
	b.WriteString(templateHeaders[k])
	line(0, "{%%- for message in messages %%}")
	line(1, "{%%- set text = message['content'] or '' %%}")
	line(1, "{%%- if message['role'] == 'assistant' %%}")
	line(2, "{{- text + ('' if text.rstrip().endswith(eos_token) else %s) }}", e.spell(e.closing()))
	line(1, "{%%- else %%}")
	line(2, "{%%- if message['role'] == 'system' %%}")
	line(3, "{%%- set text = text + '\\n\\n' %%}")
	switch {
	case k == alpacaRow:
		input := jinjaString(alpacaInput)
		line(2, "{%%- else %%}")
		if c.WithInput > 0 && c.WithBlankLine == 0 {
			line(3, "{#- No instruction in the training data had a blank line, so the first one starts the input. #}")
			line(3, "{%%- if %s not in text %%}", input)
			line(4, "{%%- set text = text.split('\\n\\n', 1) | join(%s) %%}", input)
			line(3, "{%%- endif %%}")
		}
		line(3, "{%%- set task = %s + (%s if %s in text else '') %%}", jinjaString(alpacaTask), jinjaString(alpacaTaskInput), input)
		line(3, "{%%- set text = task + %s + text + %s %%}", jinjaString(alpacaInstruction), jinjaString(alpacaResponse))
	case c.SpaceJoined > c.SpaceApart:
		line(2, "{%%- elif add_generation_prompt and loop.last and text.endswith(' ') %%}")
		line(3, "{#- In training, the space that ends a prompt was part of the answer's first token. #}")
		line(3, "{%%- set text = text[:-1] %%}")
	}
	line(2, "{%%- endif %%}")

	opening, startsRow := e.prefix, "(loop.first or messages[loop.index0 - 1]['role'] == 'assistant')"
	if len(opening) > 0 {
		startsRow += " and not text.startswith(" + e.spell(opening) + ")"
	} else {
		opening, startsRow = e.closing(), "not loop.first and messages[loop.index0 - 1]['role'] == 'assistant'"
	}
	if space := e.needsSpaceAfter(opening); space || len(e.prefix) > 0 {
		line(2, "{%%- if %s %%}", startsRow)
		if len(e.prefix) > 0 {
			line(3, "{{- %s }}", e.spell(e.prefix))
		}
		if space {
			spaced := []string{"text.startswith(' ')"}
			for _, opener := range c.Openers {
				spaced = append(spaced, "text.startswith("+jinjaString(opener)+")")
			}
			line(3, "{#- The tokenizer puts a space before a text, but not after a special token. #}")
			line(3, "{{- '' if %s else ' ' }}", strings.Join(spaced, " or "))
		}
		line(2, "{%%- endif %%}")
	}
	line(2, "{{- text }}")
	line(1, "{%%- endif %%}")
	b.WriteString("{%- endfor %}")
	return b.String()
}

// needsSpaceAfter reports whether a text that follows some special tokens needs a space to
// give the ids that it has alone, as with a Metaspace whose prepend_scheme is "first".
func (e *encoder) needsSpaceAfter(special []int32) bool {
	const text = "Below"
	alone, err := e.tok.Tokenize(text)
	if err != nil {
		return false
	}
	sameAfter := func(space string) bool {
		tokens, err := e.tok.Tokenize(e.tok.Decode(special) + space + text)
		return err == nil && slices.Equal(idsOf(tokens), slices.Concat(special, idsOf(alone)))
	}
	return !sameAfter("") && sameAfter(" ")
}

// spell returns a Jinja expression for the text of special tokens.
func (e *encoder) spell(ids []int32) string {
	terms := make([]string, len(ids))
	for i, id := range ids {
		switch bos, hasBOS := e.tok.Named()["bos_token"]; {
		case id == e.eos:
			terms[i] = "eos_token"
		case hasBOS && id == bos:
			terms[i] = "bos_token"
		default:
			terms[i] = jinjaString(vocab.Of(e.tok).Tokens[id])
		}
	}
	return strings.Join(terms, " + ")
}

// jinjaString returns a string literal. Jinja has Python's escapes, which include Go's.
func jinjaString(text string) string { return strconv.Quote(text) }

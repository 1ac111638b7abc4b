package finetune

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle-ml/heddle/internal/redact"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// cardMark tells a card of ours, which may be replaced, from a user's README.
const cardMark = "<!-- Written by heddle finetune. Remove this line to keep your edits. -->"

// modelCard returns a model card for the Hub. class is the one in which transformers must load the base.
func modelCard(base models.Origin, class, data string, history *checkpoint.State) []byte {
	var page bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&page, format+"\n", args...) }
	line("---")
	revision := ""
	if base.Revision != "" { // the Hub refuses a base_model that is not on the Hub
		repository, _, _ := strings.Cut(base.Model, ":") // without the type of a GGUF
		line("base_model: %+q", repository)
		revision = fmt.Sprintf(", revision=%+q", base.Revision)
	}
	library, tag, title, flag := "peft", "lora", "LoRA adapter", "--adapter"
	python := fmt.Sprintf("from peft import PeftModel\nfrom transformers import %s\n\nbase = %[1]s.from_pretrained(%+q%s)\n"+
		"model = PeftModel.from_pretrained(base, \".\")", class, base.Model, revision)
	if slices.Contains(history.Settings, checkpoint.Setting{Name: fullSetting, Value: "true"}) {
		library, tag, title, flag = "transformers", "full-fine-tune", "Fine-tuned model", "--model"
		python = fmt.Sprintf("from transformers import %s\n\nmodel = %[1]s.from_pretrained(\".\")", class)
	}
	line("library_name: %s\npipeline_tag: text-generation\ntags: [%s, heddle]\n---\n\n%s\n", library, tag, cardMark)
	line("# %s\n", title)

	tokens := 0
	for _, s := range history.Steps {
		tokens += s.Tokens
	}
	if data != "" {
		data = " of " + codeSpan(redact.List(data))
	}
	line("Trained with heddle for %d steps, on %d tokens%s.\n", len(history.Steps), tokens, data)
	line("| Loss | At the start | At the end |\n|---|---|---|")
	if s := history.Steps; len(s) > 0 {
		line("| One training step | %.4f | %.4f |", s[0].Loss, s[len(s)-1].Loss)
	}
	if e := history.Evaluations; len(e) > 0 {
		line("| Held out | %.4f | %.4f |", e[0].Loss, e[len(e)-1].Loss)
		first, last := history.EvaluationMetrics.At(0), history.EvaluationMetrics.At(len(e)-1)
		for _, name := range []string{scoreMetric, rewardMetric, "accuracy"} {
			if _, ok := last[name]; ok {
				line("| Held out: the %s, not a loss | %.4f | %.4f |", name, first[name], last[name])
			}
		}
	}
	line("\n![The loss at each step](%s)\n", plotFile)
	line("## Use\n\nIn this folder:\n\n```sh\nheddle generate %s .\n```\n", flag)
	line("In Python, use this class. The names of the weights depend on it.\n\n```python\n%s\n```\n", python)
	line("## Settings\n")
	for _, s := range history.Settings {
		line("- %s: %s", s.Name, codeSpan(s.Value))
	}
	return page.Bytes()
}

var backticks = regexp.MustCompile("`+")

// codeSpan returns Markdown that shows text as it is, on one line.
func codeSpan(text string) string {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		text = strconv.Quote(text)
	}
	fence := "`"
	for _, run := range backticks.FindAllString(text, -1) {
		fence = max(fence, run+"`")
	}
	if len(fence) > 1 {
		text = " " + text + " "
	}
	return fence + text + fence
}

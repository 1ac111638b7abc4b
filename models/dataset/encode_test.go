package dataset

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

func TestKindsOfRow(t *testing.T) {
	const task = "Below is an instruction that describes a task"
	const request = ". Write a response that appropriately completes the request.\n\n### Instruction:\nDo"
	f := setUp(t, "llama3")
	for row, want := range map[string]string{
		`{"text": "a"}`:           "«a<|eot_id|>»",
		`{"text": "a<|eot_id|>"}`: "«a<|eot_id|>»",
		`{" Text ": 42}`:          "«42<|eot_id|>»",
		`{"prompt": "Answer: ", "completion": "the end", "text": "x"}`:          "Answer:« the end<|eot_id|>»", // " the" is one token
		`{"messages": null, "prompt": null, "completion": null, "text": "a"}`:   "«a<|eot_id|>»",
		`{"instruction": "Do", "input": "", "output": "Done", "text": "whole"}`: task + request + "\n\n### Response:«Done<|eot_id|>»",
		`{"instruction": "Do", "input": "this", "output": "Done"}`: task + ", paired with an input that provides further context" +
			request + "\n\n### Input:\nthis\n\n### Response:«Done<|eot_id|>»",
	} {
		assert.Equal(t, []string{"<|begin_of_text|>" + want}, f.show(f.read("d.jsonl", row)), row)
	}
}

func TestEOSIsATargetWhenItIsAlsoPadding(t *testing.T) {
	f := setUp(t, "smollm") // which has no BOS, and one special token for every role
	d := f.must(f.read("d.txt", "!?\n!?!?\n"))
	assert.Equal(t, Stats{Rows: 2, Tokens: 8, Targets: 6, Shortest: 3, Longest: 5}, d.Stats())
}

func TestOptionsChooseColumnsAndTargets(t *testing.T) {
	const row = `{"q": "!", "a": "?", "text": "3"}`
	f := setUp(t, "legacy")
	f.PromptField, f.CompletionField = "Q", "a"
	assert.Equal(t, []string{"<s> !«?</s>»"}, f.show(f.read("d.jsonl", row)))
	assert.Equal(t, "1 row read as prompt and completion, from \"Q\", \"a\" (d.jsonl, line 1)\ncolumns not used: \"text\"\n", f.notices)
	f.TrainOnAll = true
	assert.Equal(t, []string{"<s>« !?</s>»"}, f.show(f.read("d.jsonl", row)))

	f.CompletionField = "b"
	_, err := f.read("d.jsonl", row)
	assert.EqualError(t, err, `d.jsonl, line 1: the columns asked for, "Q", "b", are not all among "q", "a", "text"; --prompt-field and --completion-field name one each`)
	f.TextField = "text"
	_, err = f.read("d.jsonl", row)
	assert.ErrorContains(t, err, "only one of")
}

func TestNothingIsCutOrDroppedUnannounced(t *testing.T) {
	long := `{"prompt": "` + strings.Repeat("!", 100) + `", "completion": "a"}` + "\n"
	f := setUp(t, "llama3")
	f.MaxLength = 64
	d := f.must(f.read("d.jsonl", `{"prompt": "a", "completion": "`+strings.Repeat("!", 100)+`"}`+"\n"+long+long+
		`{"prompt": "a", "completion": NaN}`+"\n"+`{"prompt": "\ufffd", "completion": ""}`+"\n"+`{"text": "<|begin_of_text|>a"}`))
	assert.Equal(t, []int{3, 64, 1, 3}, []int{d.Len(), d.Stats().Longest, d.Stats().Cut, d.Stats().Dropped})
	assert.Equal(t, `5 rows read as prompt and completion, from "prompt", "completion" (first: d.jsonl, line 1)
1 row cut to --max-length 64 (d.jsonl, line 1)
2 rows dropped for having no target within --max-length 64; raise it to keep such rows (first: d.jsonl, line 2)
1 row dropped for having no "completion" (d.jsonl, line 4)
1 row with U+FFFD, the mark of a character lost to a wrong encoding (d.jsonl, line 5)
1 row with an empty text or completion (d.jsonl, line 5)
1 row read as text, from "text" (d.jsonl, line 6)
rows cut or dropped for their length lost 39.8% of all targets (43 of 108); a larger --max-length keeps them
`, f.notices)

	_, err := f.read("d.jsonl", long)
	assert.ErrorContains(t, err, "d.jsonl has no row to learn from")
	assert.ErrorContains(t, err, "--max-length 64")
}

func TestNoPartOfARowIsLeftUnannounced(t *testing.T) {
	const answer = `{"role": "assistant", "content": "b"}]}`
	for contents, want := range map[string]string{
		`{"text": "a"} {"text": "b", "answer": "c", "id": null}`: `columns not used: "answer"` + "\n",
		`{"prompt": "a", "completion": "b", "history": "c"}`:     `columns not used: "history"`,
		`{"text": "a"} {} null`:                                  "2 rows dropped for being empty",
		`{"text": "a\u0000"} {"text": "\u001b[31m"}`:             "2 rows with a NUL or an escape character",
		`{"system": "a", "messages": [{"role": "system", "content": "c"}, {"role": "user", "content": "a"}, ` + answer: `1 row whose "system" is not used`,
	} {
		f := setUp(t, "llama3")
		f.must(f.read("d.jsonl", contents))
		assert.Contains(t, f.notices, want)
	}
}

func TestAnEmptyColumnOfPromptsIsAnnounced(t *testing.T) {
	f := setUp(t, "qwen3")
	f.must(f.read("d.csv", "prompt,completion\n,a\n,b\n"))
	assert.Contains(t, f.notices, "2 rows with an empty prompt")
}

func TestTablesForAClassifierAreToldTheirFlags(t *testing.T) {
	f := setUp(t, "qwen3")
	f.must(f.read("d.csv", "text,label\nlate,shipping\n"))
	assert.Contains(t, f.notices, "--prompt-field text --completion-field label")
	_, err := f.read("d.csv", "review,stars\nlate,1\n")
	assert.ErrorContains(t, err, "--prompt-field review --completion-field stars")
	_, err = f.read("d.csv", "$(review),stars\nlate,1\n")
	assert.NotContains(t, err.Error(), "--prompt-field $")
}

func TestARowIsReadAsAKindThatItFills(t *testing.T) {
	f := setUp(t, "llama3")
	assert.Equal(t, f.show(f.read("d.jsonl", `{"text": "c"}`)), f.show(f.read("d.jsonl", `{"prompt": "a", "completion": null, "text": "c"}`)))
}

func TestDataCannotDriveTheTerminal(t *testing.T) {
	f := setUp(t, "llama3")
	f.must(f.read("\x1b[1m.jsonl", `{"text": "a", "\u001b[2J\u202e": 1}`))
	_, err := f.read("\x1b[1m.jsonl", `{"messages": [{"role": "\u009b2J"}]}`)
	require.Error(t, err)
	assert.False(t, strings.ContainsAny(f.notices+err.Error(), "\x1b\u009b\u202e"), "%q", err)
}

func TestARenderedChatGetsNoSecondBOSOrEOS(t *testing.T) {
	for _, c := range []struct {
		tokenizer, row, want string
		changed              bool
	}{
		{"qwen3", `{"text": "a<|im_end|>\n"}`, "a«<|im_end|>\n»", true},
		{"qwen3", `{"text": "a<|im_end|>"}`, "a«<|im_end|>»", false},
		{"qwen3", `{"text": "a<|im_end|>\nb"}`, "a«<|im_end|>\nb<|im_end|>»", false},
		{"qwen3", `{"prompt": "a", "completion": "!<|im_end|>\n"}`, "a«!<|im_end|>\n»", true},
		{"llama3", `{"text": "<|begin_of_text|>a<|eot_id|>"}`, "<|begin_of_text|>«a<|eot_id|>»", true},
		{"metaspace", `{"text": "a<end_of_turn>\n"}`, "<s>« a<end_of_turn>\n»", true}, // its EOS is </s>
		{"metaspace", `{"text": "a<start_of_turn>"}`, "<s>« a<start_of_turn></s>»", false},
	} {
		f := setUp(t, c.tokenizer)
		d, err := f.read("d.jsonl", c.row)
		assert.Equal(t, []string{c.want}, f.show(d, err), c.row)
		assert.Equal(t, c.changed, len(d.Changes()) > 0, c.row)
	}
}

func TestPlainTextHasNoResponses(t *testing.T) {
	f := setUp(t, "llama3")
	f.TrainOnResponses = true
	const pair = `{"prompt": "a", "completion": "!"}`
	assert.Equal(t, []string{"<|begin_of_text|>a«!<|eot_id|>»"}, f.show(f.read("d.jsonl", pair)))
	for _, row := range []string{`{"text": "a"}`, `{"input_ids": [1, 2]}`} {
		_, err := f.read("d.jsonl", pair+"\n"+row)
		assert.ErrorContains(t, err, "line 2: --train-on responses")
	}
}

func TestOtherNamesOfColumns(t *testing.T) {
	f := setUp(t, "llama3")
	alpaca := f.show(f.read("d.jsonl", `{"instruction": "a", "input": "b", "output": "c"}`))
	for _, row := range []string{
		`{"instruction": "a", "context": "b", "response": "c"}`,
		`{"instruction": "a", "input": "", "context": "b", "output": "c"}`,
		`{"Instruction": "a", "Input": "b", "Answer": "c"}`,
	} {
		assert.Equal(t, alpaca, f.show(f.read("d.jsonl", row)), row)
		assert.NotContains(t, f.notices, "not used")
	}
	assert.Equal(t, alpaca, f.show(f.read("d.csv", "instruction,context,response,category\na,b,c,qa\n")))
	assert.Equal(t, []string{"<|begin_of_text|>a«!<|eot_id|>»"}, f.show(f.read("d.jsonl", `{"prompt": "a", "response": "!"}`)))
}

func TestAnObjectAsTheCompletionIsJSON(t *testing.T) {
	f := setUp(t, "llama3")
	for _, completion := range []string{`{"z": "é<", "a": [1, 2.0, null, true]}`, `["x", "y"]`, `[{"name": "Ada", "role": "user"}]`} {
		assert.Equal(t, []string{"<|begin_of_text|>a«" + completion + "<|eot_id|>»"},
			f.show(f.read("d.jsonl", `{"prompt": "a", "completion": `+strings.ReplaceAll(completion, " ", "")+`}`)))
	}
}

func TestReasoningInACompletionIsKeptOrDropped(t *testing.T) {
	f := setUp(t, "llama3")
	const row = `{"prompt": "1", "completion": "<think>so</think>\n\nyes"}`
	assert.Equal(t, []string{"<|begin_of_text|>1«<think>so</think>\n\nyes<|eot_id|>»"}, f.show(f.read("d.jsonl", row)))
	f.Reasoning = "drop"
	assert.Equal(t, []string{"<|begin_of_text|>1«yes<|eot_id|>»"}, f.show(f.read("d.jsonl", row)))
}

func TestMessagesOnEitherSideOfAPairMakeAChat(t *testing.T) {
	const question, answer = `{"role": "user", "content": "a"}`, `{"role": "assistant", "content": "b"}`
	f := setUp(t, "llama3")
	want := f.show(f.read("d.jsonl", `{"messages": [`+question+`, `+answer+`]}`))
	for _, row := range []string{
		`{"prompt": "a", "completion": [` + answer + `]}`,
		`{"prompt": "a", "completion": ` + answer + `}`,
		`{"prompt": [` + question + `], "completion": "b"}`,
		fmt.Sprintf(`{"prompt": %q, "completion": %q}`, "["+question+"]", "["+answer+"]"),
	} {
		assert.Equal(t, want, f.show(f.read("d.jsonl", row)), row)
	}
}

func TestPreferenceDataIsRefusedByName(t *testing.T) {
	const chat = `"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]`
	f := setUp(t, "llama3")
	for row, method := range map[string]string{
		`{"prompt": "a", "completion": "b", "label": false}`:                  "KTO",
		`{"prompt": "a", "completion": "b", "Label": "False"}`:                "KTO",
		`{"instruction": "a", "output": "b", "kto_tag": 0}`:                   "KTO",
		`{` + chat + `, "label": false}`:                                      "KTO",
		`{"prompt": "a", "chosen": "b", "rejected": "c"}`:                     "DPO",
		`{` + chat + `, "chosen": [{}], "rejected": [{}]}`:                    "DPO",
		`{` + chat + `, "rejected_response": "c"}`:                            "DPO",
		`{"input": {}, "preferred_output": [1], "non_preferred_output": [2]}`: "DPO",
		`{"prompt": "a", "completion": "b", "label": true}`:                   "",
		`{"prompt": "a", "completion": "b", "label": 0, "rejected": false}`:   "",
		`{"prompt": "a", "completion": "b", "label": "spam"}`:                 "",
		`{"text": "a", "label": false}`:                                       "",
	} {
		d, err := f.read("d.jsonl", row)
		if method == "" {
			assert.Len(t, f.show(d, err), 1, row)
		} else {
			assert.ErrorContains(t, err, method, row)
		}
	}

	f.PromptField, f.CompletionField = "text", "label"
	assert.Equal(t, []string{"<|begin_of_text|>1«false<|eot_id|>»"}, f.show(f.read("d.jsonl", `{"text": "1", "label": false}`)))
	f.PromptField, f.CompletionField = "prompt", "chosen"
	assert.Equal(t, []string{"<|begin_of_text|>1«b<|eot_id|>»"}, f.show(f.read("d.jsonl", `{"prompt": "1", "chosen": "b", "rejected": "c"}`)))
}

func TestTokenisedRows(t *testing.T) {
	f := setUp(t, "llama3")
	want := Row{[]int32{5, 6, 7, 8}, []bool{false, false, true, true}}
	for _, row := range []string{
		`{"input_ids": [5, 6, 7, 8], "labels": [-100, -100, 7, 8]}`,
		`{"input_ids": [5, 6, 7, 8], "labels": [5, -100, 7, 8], "text": "a"}`,
		`{"input_ids": [5, 6, 7, 8], "loss_mask": [0, 0, 1, 1]}`,
		`{"input_ids": "[5, 6, 7, 8]", "completion_mask": "[0, 0, 1, 1]"}`,
		`{"input_ids": [5, 6, 7, 8.0], "assistant_masks": [false, false, true, true], "completion_mask": [0, 1, 1, 1]}`,
		`{"input_ids": [0, 5, 6, 7, 8, 0], "attention_mask": [0, 1, 1, 1, 1, 0], "labels": [0, 5, -100, 7, 8, 0]}`,
	} {
		assert.Equal(t, []Row{want}, f.rows(f.read("d.jsonl", row)), row)
		assert.NotContains(t, f.notices, "mask")
	}
	assert.Equal(t, []Row{{[]int32{5, 6, 7}, []bool{false, true, true}}}, f.rows(f.read("d.jsonl", `{"input_ids": [5, 6, 7]}`)))

	for row, fault := range map[string]string{
		`{"input_ids": [5, 99999]}`:                       `item 2 of "input_ids" is 99999`,
		`{"input_ids": [5, -1]}`:                          `item 2 of "input_ids" is -1`,
		`{"input_ids": [5, 1.5]}`:                         "not a whole number",
		`{"input_ids": [[5, 6]]}`:                         "not a whole number",
		`{"input_ids": "five"}`:                           "not a list",
		`{"input_ids": [5, 6], "labels": [6]}`:            "one for each token",
		`{"input_ids": [5, 6], "labels": [6, -100]}`:      "not shifted",
		`{"input_ids": [5, 6], "attention_mask": [1, 2]}`: "only 0 and 1",
		`{"input_ids": [5, 6], "labels": [-100, -100]}`:   "no token to predict",
	} {
		_, err := f.read("d.jsonl", row)
		assert.ErrorContains(t, err, fault, row)
	}
}

func TestChangesNameTokensFromTheConfig(t *testing.T) {
	file, err := os.ReadFile("../tokenizer/testdata/smollm/tokenizer.json")
	require.NoError(t, err)
	f := setUp(t, "smollm")
	config := fmt.Sprintf(`{"eos_token": "<|endoftext|>", "added_tokens_decoder": {"%d": {"content": "<mill>"}}}`, f.tok.Len())
	f.tok, err = tokenizer.Load(fstest.MapFS{"tokenizer.json": {Data: file}, "tokenizer_config.json": {Data: []byte(config)}})
	require.NoError(t, err)
	assert.Contains(t, strings.Join(f.must(f.read("d.jsonl", `{"text": "a<mill>"}`)).Changes(), "\n"), "--tokenizer")
}

package dataset

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// showPreferences returns each row as its chosen and its rejected answer, with targets between guillemets.
func (f *fixture) showPreferences(d *Dataset, err error) (rows []string) {
	f.Helper()
	f.must(d, err)
	for i := range d.Len() {
		p, err := d.Preference(i)
		require.NoError(f, err)
		var sides []string
		for _, row := range []Row{p.Chosen, p.Rejected} {
			prompt := len(row.IDs) - countTargets(row.Targets)
			require.NotContains(f, row.Targets[prompt:], false)
			text := f.tok.Decode(row.IDs[:prompt]) + "«" + f.tok.Decode(row.IDs[prompt:]) + "»"
			sides = append(sides, strings.NewReplacer("<|begin_of_text|>", "^", "<|eot_id|>", "$", "«»", "").Replace(text))
		}
		rows = append(rows, strings.Join(sides, " > "))
	}
	return rows
}

func preferenceFixture(t testing.TB) *fixture {
	f := setUp(t, "llama3").template(`{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|eot_id|>
{% endfor %}{% if add_generation_prompt %}a:{% endif %}`)
	f.Preferences = DetectPreferences
	return f
}

const (
	oneAsked = `{"role": "user", "content": "1"}`
	better   = `{"role": "assistant", "content": "2"}`
	worse    = `{"role": "assistant", "content": "3"}`
)

var preferenceForms = func() map[string]string {
	const chats, plain = "u:1$\na:«2$\n» > u:1$\na:«3$\n»", "^1«b$» > ^1«c$»"
	return map[string]string{
		`{"prompt": [` + oneAsked + `], "chosen": [` + better + `], "rejected": [` + worse + `]}`:                                                  chats,
		`{"chosen": [` + oneAsked + `,` + better + `], "rejected": [` + oneAsked + `,` + worse + `]}`:                                              chats,
		`{"prompt": "1", "chosen": [` + oneAsked + `,` + better + `], "rejected": [` + oneAsked + `,` + worse + `]}`:                               chats,
		`{"prompt": "1", "chosen": [` + better + `], "rejected": [` + worse + `]}`:                                                                 chats,
		`{"prompt": [` + oneAsked + `], "chosen": "2", "rejected": "3"}`:                                                                           chats,
		`{"messages": [` + oneAsked + `,` + better + `], "rejected_response": "3 "}`:                                                               strings.Replace(chats, "3", "3 ", 1),
		`{"messages": [` + oneAsked + `,` + better + `], "rejected_messages": [` + oneAsked + `,` + worse + `]}`:                                   chats,
		`{"input": {"messages": [` + oneAsked + `]}, "preferred_output": [` + better + `], "non_preferred_output": [` + worse + `]}`:               chats,
		`{"conversations": [{"from": "human", "value": "1"}], "chosen": {"from": "gpt", "value": "2"}, "rejected": {"from": "gpt", "value": "3"}}`: chats,
		`{"system": "0", "question": "1", "chosen": "2", "rejected": "3"}`:                                                                         "s:0$\nu:1$\na:«2$\n» > s:0$\nu:1$\na:«3$\n»",
		`{"prompt": "1", "chosen": "b", "rejected": "c"}`:                                                                                          plain,
		`{"prompt": "1", "completion": "b", "rejected": "c"}`:                                                                                      plain,
		`{"messages": [` + oneAsked + `,` + better + `], "chosen": ` + better + `, "rejected": ` + worse + `}`:                                     chats,
		`{"conversations": [{"from": "human", "value": "1"}, {"from": "gpt", "value": "2"}], "chosen": "2", "rejected": "3"}`:                      chats,
		`{"prompt": "1", "chosen": "b", "rejected": ""}`:                                                                                           "^1«b$» > ^1«$»",
		`{"prompt": "1", "chosen": "True", "rejected": "False"}`:                                                                                   "^1«True$» > ^1«False$»",
		`{"prompt": "a", "chosen": 4, "rejected": 5}`:                                                                                              "^a«4$» > ^a«5$»",
		`{"chosen": "1b", "rejected": "1c"}`:                                                                                                       plain,
		`{"chosen": "1 b", "rejected": "1 c"}`:                                                                                                     "^1« b$» > ^1« c$»",

		`{"prompt": "1", "completion": "b", "label": false}`:               " > ^1«b$»",
		`{"messages": [` + oneAsked + `,` + worse + `], "kto_tag": false}`: " > u:1$\na:«3$\n»",
	}
}()

func TestPreferenceForms(t *testing.T) {
	f := preferenceFixture(t)
	for row, want := range preferenceForms {
		d, err := f.read("d.jsonl", row)
		require.NoError(t, err, row)
		assert.Equal(t, []string{want}, f.showPreferences(d, nil), row)
	}
	rows := f.showPreferences(f.read("d.jsonl", `{"instruction": "1", "input": "2", "chosen": "b", "rejected": "c"}`))
	assert.Equal(t, []string{"^" + alpacaPrompt("1", "2") + "«b$» > ^" + alpacaPrompt("1", "2") + "«c$»"}, rows)
	assert.Equal(t, []string{"^1«b$» > ^1«c$»"}, f.showPreferences(f.read("piped", "prompt,chosen,rejected\n1,b,c\n")))

	f.PromptField, f.ChosenField, f.RejectedField = "q", "good", "bad"
	assert.Equal(t, []string{"^1«b$» > ^1«c$»"}, f.showPreferences(f.read("d.csv", "q,bad,good\n1,c,b\n")))
}

func TestOneFalseLabelMakesAllSourcesLabelled(t *testing.T) {
	f, dir := preferenceFixture(t), t.TempDir()
	var sources []string
	for i, rows := range []string{
		`{"prompt": "1", "completion": "a", "label": true}`,
		`{"prompt": "2", "completion": "b", "label": true}` + "\n" + `{"prompt": "3", "completion": "c", "label": false}`,
		`{"prompt": "4", "chosen": "d", "rejected": "e"}`,
	} {
		sources = append(sources, filepath.Join(dir, string(rune('a'+i))+".jsonl"))
		require.NoError(t, os.WriteFile(sources[i], []byte(rows), 0o600))
	}
	require.Equal(t, NoPreferences, f.must(f.open(sources[0])).Preferences())
	d, err := OpenAll(t.Context(), sources, f.tok, f.Options)
	require.Equal(t, []string{"^1«a$» > ", "^2«b$» > ", " > ^3«c$»", "^4«d$» > ", " > ^4«e$»"}, f.showPreferences(d, err))
	train, held, err := d.Split(0.25, 1)
	require.NoError(t, err)
	require.Equal(t, LabelledPreferences, train.Preferences())
	require.Equal(t, LabelledPreferences, held.Preferences())
}

func TestLongPreferences(t *testing.T) {
	f := preferenceFixture(t)
	f.MaxLength = 4
	const rows = `{"prompt": "1", "chosen": "a", "rejected": "b1c2d"}
{"prompt": "1a2", "chosen": "b", "rejected": "c"}
{"prompt": "2", "chosen": "a", "rejected": "b"}
{"prompt": "2", "chosen": "a", "rejected": null}`
	d, err := f.read("d.jsonl", rows)
	require.Equal(t, []string{"^1«a$» > ^1«b1»", "^2«a$» > ^2«b$»"}, f.showPreferences(d, err))
	require.Equal(t, Stats{Rows: 2, Tokens: 16, Targets: 8, Shortest: 8, Longest: 8, Cut: 1, Dropped: 2, LostTargets: 8}, d.Stats())
	f.LongRows = "drop"
	require.Equal(t, []string{"^2«a$» > ^2«b$»"}, f.showPreferences(f.read("d.jsonl", rows)))
}

func TestBadPreferences(t *testing.T) {
	f := preferenceFixture(t)
	for _, c := range []struct {
		mode      PreferenceMode
		row, want string
	}{
		{PairedPreferences, `{"prompt": "a", "completion": "b"}`, "--chosen-field"},
		{PairedPreferences, `{"chosen": [` + better + `], "rejected": [` + worse + `]}`, "no prompt"},
		{LabelledPreferences, `{"prompt": "a", "completion": "b"}`, "--label-field"},
		{LabelledPreferences, `{"prompt": "a", "completion": "b", "label": "spam"}`, "true or false"},
		{LabelledPreferences, `{"text": "a", "label": true}`, "--prompt-field"},
	} {
		f.Preferences = c.mode
		_, err := f.read("d.jsonl", c.row)
		assert.ErrorContains(t, err, c.want, c.row)
	}
}

func TestALabelledChatNeedsAnAnswer(t *testing.T) {
	f := preferenceFixture(t)
	d, err := f.read("d.jsonl", `{"messages": [`+oneAsked+`,`+worse+`,`+oneAsked+`], "label": false}
{"messages": [`+oneAsked+`,`+better+`], "label": true}`)
	require.Equal(t, []string{"u:1$\na:«2$\n» > "}, f.showPreferences(d, err))
	require.Equal(t, 1, d.Stats().Dropped)
}

// The fixture's template writes neither tools nor calls.
func TestNoMethodLosesToolsSilently(t *testing.T) {
	const (
		call  = `{"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}}]}`
		tools = `"tools": [{"name": "f"}]`
	)
	for _, c := range []struct {
		prompts   PromptMode
		row, want string
		refused   bool
	}{
		{NoPrompts, `{"prompt": [` + oneAsked + `], "chosen": [` + call + `], "rejected": [` + worse + `]}`, "cannot write its tool calls", true},
		{NoPrompts, `{"messages": [` + oneAsked + `,` + call + `], "label": false}`, "cannot write its tool calls", true},
		{OnlyPrompts, `{"prompt": [` + oneAsked + `,` + call + `, {"role": "tool", "content": "5"}]}`, "cannot write its tool calls", true},
		{NoPrompts, `{"prompt": [` + oneAsked + `], "chosen": "2", "rejected": "3", ` + tools + `}`, "with tools that the chat template leaves out", false},
		{OnlyPrompts, `{"prompt": [` + oneAsked + `], ` + tools + `}`, "with tools that the chat template leaves out", false},
		{AllPrompts, `{"messages": [` + oneAsked + `,` + call + `]}`, "whose answer gives no targets (message 2: the chat template cannot write", false},
	} {
		f, notices := preferenceFixture(t), ""
		f.Prompts, f.Notice = c.prompts, func(text string) { notices += text }
		d, err := f.read("d.jsonl", c.row)
		if c.refused {
			assert.ErrorContains(t, err, c.want, c.row)
			continue
		}
		f.must(d, err)
		assert.Contains(t, notices, c.want, c.row)
	}
}

func TestPromptsThatNeedAnswers(t *testing.T) {
	f := preferenceFixture(t)
	f.Prompts = OnlyPrompts
	for needs, rows := range map[bool]int{false: 2, true: 1} {
		f.NeedsAnswers = needs
		require.Equal(t, rows, f.must(f.read("d.jsonl", `{"prompt": "1", "answer": null}`+"\n"+`{"prompt": "2", "answer": 0}`)).Len())
	}
}

func TestTheAnswersColumnIsPartOfThePromptsFingerprint(t *testing.T) {
	const row = `{"prompt": "1", "answer": "2", "other": "3"}`
	f := preferenceFixture(t)
	f.Prompts = OnlyPrompts
	usual := f.must(f.read("d.jsonl", row)).Fingerprint()
	f.AnswerField = "other"
	require.NotEqual(t, usual, f.must(f.read("d.jsonl", row)).Fingerprint())
}

func TestCollectAndRandomPreferences(t *testing.T) {
	f := preferenceFixture(t)
	collect := func(x Example) []string {
		return f.showPreferences(Collect(t.Context(), func(yield func(Example, error) bool) { yield(x, nil) }, f.tok, f.Options))
	}
	f.Preferences = LabelledPreferences
	require.Equal(t, []string{"^1«a$» > "}, collect(Example{Prompt: "1", Completion: "a"}))
	require.Equal(t, []string{" > ^1«a$»"}, collect(Example{Prompt: "1", Completion: "a", Undesirable: true}))
	f.Preferences = PairedPreferences
	require.Equal(t, []string{"^1«a$» > ^1«b$»"}, collect(Example{Prompt: "1", Completion: "a", Rejected: "b"}))

	d := f.must(f.open("random:9"))
	p, err := d.Preference(3)
	require.NoError(t, err)
	require.Equal(t, p.Chosen.IDs[:4], p.Rejected.IDs[:4])
	require.NotEqual(t, p.Chosen.IDs[4:], p.Rejected.IDs[4:])
	require.Equal(t, 5, countTargets(p.Rejected.Targets))
	require.Equal(t, 18, d.Stats().Longest)
}

func FuzzPreferences(f *testing.F) {
	for row := range preferenceForms {
		f.Add(row, true)
		f.Add(row, false)
	}
	encoders := map[bool]*encoder{}
	for labelled, mode := range map[bool]PreferenceMode{false: PairedPreferences, true: LabelledPreferences} {
		fix := preferenceFixture(f)
		fix.Preferences, fix.MaxLength = mode, 12
		var err error
		encoders[labelled], err = newEncoder(fix.tok, &fix.Options)
		require.NoError(f, err)
	}
	f.Fuzz(func(t *testing.T, row string, labelled bool) {
		out, _ := encoders[labelled].encode(record{json: row}) // most rows are refused
		for _, packed := range out.rows {
			require.Positive(t, packed.targets)
			require.False(t, unpackRow(packed.words).Targets[0])
		}
	})
}

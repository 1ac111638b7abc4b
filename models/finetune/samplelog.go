package finetune

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/heddle-ml/heddle/internal/printable"
	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// A reward that the model has learned to cheat shows only in what it writes. So a run keeps
// every sample as a line of JSON, and the newest step's also as a page to read.

const (
	samplesFile  = "samples.jsonl"
	samplesStart = `{"event":"sample",`
	pageFile     = "samples.md"
	pageStart    = "<!-- Written by heddle finetune, which replaces it at each step. -->\n"
)

// A sampleLine is an episode as the log has it.
type sampleLine struct {
	Event      string        `json:"event"`
	Step       int           `json:"step"`
	HeldOut    bool          `json:"held_out,omitempty"`
	Row        int           `json:"row"`
	Reward     loggedScore   `json:"reward"`
	Scores     []loggedScore `json:"scores,omitempty"`
	Truncated  bool          `json:"truncated"`
	Prompt     string        `json:"prompt"`
	Completion string        `json:"completion"`
}

// A loggedScore is a reward or a score. One that does not apply is NaN, and null in JSON.
type loggedScore float64

func (s loggedScore) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(s)) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(s))
}

func (s loggedScore) String() string {
	if math.IsNaN(float64(s)) {
		return "none"
	}
	return fmt.Sprintf("%.4g", float64(s))
}

func (b *Batch) sampleLine(e *Episode) sampleLine {
	var scores []loggedScore
	for _, s := range e.Scores {
		scores = append(scores, loggedScore(s))
	}
	prompt := len(e.Prompt.IDs)
	return sampleLine{
		Event: "sample", Step: b.Step, HeldOut: b.HeldOut, Row: e.number + 1, Reward: loggedScore(e.Reward), Scores: scores, Truncated: e.Truncated,
		Prompt: e.tok.Decode(e.Row.IDs[:prompt]), Completion: e.tok.Decode(e.Row.IDs[prompt:]),
	}
}

// logSamples adds lines to the log, and records its size in s. It first drops what a run that
// was stopped wrote after its checkpoint.
func (f *folder) logSamples(s *checkpoint.State, lines []sampleLine) (err error) {
	if f == nil || len(lines) == 0 {
		return nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, line := range lines {
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(f.path(samplesFile), os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	start := min(s.SampleBytes, info.Size())
	if err := file.Truncate(start); err != nil {
		return err
	}
	if _, err := file.WriteAt(text.Bytes(), start); err != nil {
		return err
	}
	s.SampleBytes = start + int64(text.Len())
	if lines[0].HeldOut || f.has(pageFile) && !f.startsAs(pageFile, pageStart) { // the user has put it there during the run
		return nil
	}
	return os.WriteFile(f.path(pageFile), samplesPage(lines), 0o666)
}

// samplesPage returns Markdown that shows each prompt with its samples, the best first.
func samplesPage(lines []sampleLine) []byte {
	page := fmt.Appendf(nil, "%s\n# The samples of step %d\n", pageStart, lines[0].Step)
	block := func(text string) { // indented, so that no text can end it
		page = append(page, '\n')
		for line := range bytes.Lines([]byte(printable.Text(text))) {
			page = fmt.Appendf(page, "    %s\n", bytes.TrimSuffix(line, []byte("\n")))
		}
	}
	lines = slices.SortedStableFunc(slices.Values(lines), func(a, b sampleLine) int {
		return cmp.Or(cmp.Compare(a.Row, b.Row), cmp.Compare(b.Reward, a.Reward))
	})
	for i, line := range lines {
		if i == 0 || line.Row != lines[i-1].Row {
			page = fmt.Appendf(page, "\n## Row %d\n", line.Row)
			block(line.Prompt)
		}
		page = fmt.Appendf(page, "\nReward %v", line.Reward)
		if len(line.Scores) > 1 {
			page = fmt.Appendf(page, ", from the scores %v", line.Scores)
		}
		if line.Truncated {
			page = append(page, ", truncated"...)
		}
		page = append(page, ":\n"...)
		block(line.Completion)
	}
	return page
}

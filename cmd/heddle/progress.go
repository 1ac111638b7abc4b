package main

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/internal/printable"
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models/finetune"
)

// How often a status is shown: as a bar on a terminal, and as a line in a log.
const (
	barInterval  = 100 * time.Millisecond
	lineInterval = 5 * time.Second
)

// Work that takes less than progressDelay shows no progress.
const progressDelay = 500 * time.Millisecond

// A status says how far some work has come.
type status struct {
	label   string
	done    float64  // the share that is done; negative if that is not known
	details []string // the most important first
	always  bool     // it is shown even if the one before was only just shown
}

// show redraws the status line of a terminal, or adds a line to a log.
func (c *console) show(s status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	width, interval := c.columns(), barInterval
	if width == 0 {
		interval = lineInterval
	}
	if !s.always && c.now().Sub(c.shown) < interval {
		return
	}
	c.shown = c.now()
	if width == 0 {
		c.tell(printable.Text(s.label+": "+strings.Join(s.details, ", ")) + "\n")
		return
	}
	line := s.bar(width - 1) // some terminals wrap at the last column
	c.tell(fmt.Sprintf("\r%-*s", min(c.drawn, width-1), line))
	c.drawn = len(line)
}

// bar fits s into width columns. It is ASCII, whose width is known.
func (s status) bar(width int) string {
	const cells, minCells = 24, 8
	details := "  " + strings.Join(s.details, "  ")
	line := s.label
	if room := min(width-len(line)-len(details)-len(" []"), cells); s.done >= 0 && room >= minCells {
		full := int(min(s.done, 1) * float64(room))
		line += " [" + strings.Repeat("=", full) + strings.Repeat(" ", room-full) + "]"
	}
	line = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || unicode.IsControl(r) {
			return '?'
		}
		return r
	}, line+details)
	return line[:min(len(line), width)]
}

// transfers returns a callback that shows the progress of downloading or reading files.
func (c *console) transfers() func(name string, done, total int64) {
	type start struct {
		at   time.Time
		done int64 // not 0 if a download is resumed
	}
	var starts sync.Map
	return func(name string, done, total int64) {
		stored, _ := starts.LoadOrStore(name, start{c.now(), done})
		first := stored.(start)
		took := c.now().Sub(first.at)
		if took < progressDelay || done <= first.done {
			return
		}
		rate := float64(done-first.done) / took.Seconds()
		s := status{label: name, done: -1, details: []string{bytesize.Format(done), bytesize.Format(int64(rate)) + "/s"}}
		if total > 0 {
			s.done, s.always = float64(done)/float64(total), done == total
			s.details[0] += " of " + bytesize.Format(total)
			s.details = append(s.details, timeLeft(float64(total-done)/rate))
		}
		c.show(s)
	}
}

// meter returns a callback that shows the progress of some work. Its estimate of the time
// left assumes an even pace after the first call, before which the model was loaded and compiled.
func (c *console) meter() func(label string, share float64) {
	var began time.Time
	var first float64
	return func(label string, share float64) {
		if began.IsZero() {
			began, first = c.now(), share
		}
		if took := c.now().Sub(began); took >= progressDelay && share > first {
			c.show(status{label: label, done: share, details: []string{timeLeft(took.Seconds() * (1 - share) / (share - first))}})
		}
	}
}

func timeLeft(seconds float64) string {
	const longest = 1e9 // a Duration holds 9e9
	return (time.Duration(min(seconds, longest)+0.5) * time.Second).String() + " left"
}

// steps returns a callback that shows the progress of a job. Its rates are
// those of recent steps, and leave out the first, which loads the model.
func (c *console) steps(dev *jit.Device, plan finetune.Plan) func(finetune.Step) {
	const decay = 0.9 // of the exponential moving averages
	var steps, tokens, seconds float64
	return func(s finetune.Step) {
		keep := decay
		if s.Step == plan.Resumed+2 {
			keep = 0
		}
		steps, tokens, seconds = keep*steps+1, keep*tokens+float64(s.Tokens), keep*seconds+max(s.Took.Seconds(), 1e-9)
		c.show(status{
			label: fmt.Sprintf("step %d/%d", s.Step, plan.Steps),
			done:  float64(s.Step) / float64(plan.Steps),
			details: append(stepFigures(s.Loss, s.Metrics),
				fmt.Sprintf("%.0f tokens/s", tokens/seconds),
				bytesize.Format(dev.Stats().PeakBytes),
				timeLeft(seconds/steps*float64(plan.Steps-s.Step)),
			),
			always: s.Step == plan.Resumed+1 || s.Step == plan.Steps,
		})
	}
}

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/printable"
)

func FuzzBar(f *testing.F) {
	f.Add("a\x1b]0;title\a\u009b\xc2\u2066")
	f.Fuzz(func(t *testing.T, text string) {
		bar := status{label: text, done: 0.5, details: []string{text}}.bar(40)
		require.LessOrEqual(t, len(bar), 40)
		require.Equal(t, printable.Text(bar), bar)
	})
}

// fakeConsole has a clock that the test moves, and a terminal if columns is not 0.
func fakeConsole(columns int) (c *console, screen *strings.Builder, now *time.Time) {
	screen, now = new(strings.Builder), new(time.Unix(1e9, 0))
	c = newConsole(nil, screen, screen)
	c.columns, c.now = func() int { return columns }, func() time.Time { return *now }
	return c, screen, now
}

func TestDownloadBar(t *testing.T) {
	c, screen, now := fakeConsole(80)
	progress := c.transfers()
	progress("model.safetensors", 1<<20, 9<<20) // resumed, which must not count as speed
	require.Empty(t, screen.String())
	*now = now.Add(2 * time.Second)
	progress("model.safetensors", 3<<20, 9<<20)
	progress("model.safetensors", 4<<20, 9<<20) // too soon to draw again
	const bar = "model.safetensors [========                ]  3MiB of 9MiB  1MiB/s  6s left"
	require.Equal(t, "\r"+bar, screen.String())

	screen.Reset()
	c.notice("hello")
	require.Equal(t, "\r"+strings.Repeat(" ", len(bar))+"\rhello\n", screen.String())
}

func TestPlainLinesOffATerminal(t *testing.T) {
	c, screen, now := fakeConsole(0)
	progress := c.transfers()
	for done := range int64(9) {
		progress("rows\x1b.jsonl", done<<10, 8<<10)
		*now = now.Add(time.Second)
	}
	require.Equal(t, `rows\x1b.jsonl: 1KiB of 8KiB, 1KiB/s, 7s left
rows\x1b.jsonl: 6KiB of 8KiB, 1KiB/s, 2s left
rows\x1b.jsonl: 8KiB of 8KiB, 1KiB/s, 0s left
`, screen.String())
}

func TestTimeLeftLeavesOutTheStart(t *testing.T) {
	c, screen, now := fakeConsole(0)
	progress := c.meter()
	*now = now.Add(time.Minute) // in which the model is loaded
	progress("row 1/10", 0.1)
	*now = now.Add(2 * time.Second)
	progress("row 2/10", 0.2)
	require.Equal(t, "row 2/10: 16s left\n", screen.String())
}

func TestFormats(t *testing.T) {
	require.Equal(t, []string{"0", "999", "41,943,040"}, []string{grouped(0), grouped(999), grouped(41943040)})
	require.Equal(t, []string{"runs/a-1", `'it'\''s $(x)'`}, []string{shellWord("runs/a-1"), shellWord("it's $(x)")})
	require.Equal(t, "https://***@example.com/rows.csv", (&dataFlags{sources: []string{"https://me:secret@example.com/rows.csv?token=secret"}}).name())
}

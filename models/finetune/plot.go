package finetune

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/checkpoint"
)

// The edges of the plot's frame, in pixels.
const (
	plotLeft, plotRight = 60, 696
	plotTop, plotBottom = 36, 352
)

// plotStart is the start of every plot, by which a run knows its own.
const plotStart = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>`

type point struct{ step, value float64 }

// plot draws the training and held-out losses as SVG, or the rewards if there are any, since the
// loss of a policy gradient says nothing. It holds none of the user's text.
func plot(history *checkpoint.State) []byte {
	figure, of := "loss", func(loss float64, _ map[string]float64) float64 { return loss }
	if _, rewarded := history.StepMetrics.At(0)[rewardMetric]; rewarded {
		figure, of = rewardMetric, func(_ float64, metrics map[string]float64) float64 { return metrics[rewardMetric] }
	}
	var steps []float64
	for i, s := range history.Steps {
		steps = append(steps, of(s.Loss, history.StepMetrics.At(i)))
	}
	training := averaged(steps, (plotRight-plotLeft)/2)
	var heldOut []point
	for i, e := range history.Evaluations {
		heldOut = append(heldOut, point{float64(e.Step), of(e.Loss, history.EvaluationMetrics.At(i))})
	}
	low, high := math.Inf(1), 0.0
	for _, p := range slices.Concat(training, heldOut) {
		low, high = min(low, p.value), max(high, p.value)
	}
	x := newAxis(0, float64(len(history.Steps)), 1, plotLeft, plotRight)
	y := newAxis(min(low, high), high, 1e-4, plotBottom, plotTop)

	var svg bytes.Buffer
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw("%s", plotStart)
	for _, v := range y.ticks {
		draw(`<path d="M%d %.1fH%d" stroke="#ddd"/>`, plotLeft, y.pixel(v), plotRight)
		draw(`<text x="%d" y="%.1f" text-anchor="end">%.6g</text>`, plotLeft-8, y.pixel(v)+4, v)
	}
	for _, v := range x.ticks {
		draw(`<text x="%.1f" y="%d" text-anchor="middle">%.0f</text>`, x.pixel(v), plotBottom+20, v)
	}
	draw(`<text x="%d" y="%d" text-anchor="middle">step</text>`, (plotLeft+plotRight)/2, plotBottom+40)
	for i, curve := range []struct {
		name, colour string
		points       []point
	}{{"training " + figure, "#0072b2", training}, {"held-out " + figure, "#d55e00", heldOut}} {
		if len(curve.points) == 0 {
			continue
		}
		var line []byte
		for _, p := range curve.points {
			line = fmt.Appendf(line, "%.1f,%.1f ", x.pixel(p.step), y.pixel(p.value))
			if len(curve.points) <= 40 {
				draw(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x.pixel(p.step), y.pixel(p.value), curve.colour)
			}
		}
		draw(`<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>`, line, curve.colour)
		draw(`<text x="%d" y="%d" fill="%s">%s</text>`, plotLeft+110*i, plotTop-14, curve.colour, curve.name)
	}
	draw(`</svg>`)
	return svg.Bytes()
}

// averaged returns at most limit points, each the mean of some consecutive steps.
func averaged(steps []float64, limit int) []point {
	var points []point
	done := 0
	for run := range slices.Chunk(steps, max(ceilDiv(len(steps), limit), 1)) {
		p := point{step: float64(done) + float64(len(run)+1)/2}
		for _, value := range run {
			p.value += value / float64(len(run))
		}
		points, done = append(points, p), done+len(run)
	}
	return points
}

// An axis spreads its ticks over the pixels from start to end.
type axis struct {
	ticks      []float64
	start, end float64
}

// newAxis covers low to high with round numbers at least finest apart.
func newAxis(low, high, finest, start, end float64) axis {
	rough := max((high-low)/8, finest, max(high, -low)*1e-5)
	unit := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, multiple := range []float64{1, 2, 5, 10} {
		if unit*multiple >= rough {
			unit *= multiple
			break
		}
	}
	a := axis{start: start, end: end}
	for i := math.Floor(low / unit); len(a.ticks) < 2 || (i-1)*unit < high; i++ {
		a.ticks = append(a.ticks, i*unit)
	}
	return a
}

func (a axis) pixel(v float64) float64 {
	low, high := a.ticks[0], a.ticks[len(a.ticks)-1]
	return a.start + (v-low)/(high-low)*(a.end-a.start)
}

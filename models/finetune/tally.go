package finetune

// A mean is a sum with the number of its terms.
type mean struct {
	Sum   float64
	Count int
}

func (m mean) plus(other mean) mean { return mean{m.Sum + other.Sum, m.Count + other.Count} }

func (m mean) value() float64 { return m.Sum / float64(max(m.Count, 1)) }

// A tally adds up the losses and metrics of micro-batches. Its fields are exported so
// that it can be sent to other ranks.
type tally struct {
	Loss    mean
	Targets int
	Metrics map[string]mean
}

func (t *tally) addMetric(name string, m mean) {
	if t.Metrics == nil {
		t.Metrics = map[string]mean{}
	}
	t.Metrics[name] = t.Metrics[name].plus(m)
}

func (t *tally) add(other tally) {
	t.Loss, t.Targets = t.Loss.plus(other.Loss), t.Targets+other.Targets
	for name, m := range other.Metrics {
		t.addMetric(name, m)
	}
}

// metrics returns the means that are finite, since JSON has no others, or nil if there is none.
func (t tally) metrics() (means map[string]float64) {
	for name, m := range t.Metrics {
		if !finite(m.value()) {
			continue
		}
		if means == nil {
			means = map[string]float64{}
		}
		means[name] = m.value()
	}
	return means
}

func (t tally) evaluation() Evaluation {
	return Evaluation{Loss: t.Loss.value(), Targets: t.Targets, Metrics: t.metrics()}
}

package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBenchStepAdaptsTheNamedModules(t *testing.T) {
	const step = "bench step --steps 1 --duration 0" + onLlama + " --data random:8 --modules"
	heddle(t, step, "q_proj,v_proj").lines(t, "bench")
	heddle(t, step, "no_such_proj").requireFailure(t, exitFailed, "no_such_proj")
}

func TestBenchStepWithDropout(t *testing.T) {
	const step = "bench step --steps 1 --duration 0" + onLlama + " --data random:8 --modules q_proj --dropout"
	lines := heddle(t, step, "0.05").lines(t, "bench")
	last := lines[len(lines)-1]
	require.InEpsilon(t, 2*8, last.TokensPerS*last.MS/1e3, 1e-9)
	heddle(t, step, "1").requireFailure(t, exitUsage, "dropout")
}

package cpu

import (
	"os"
	"runtime"
	"strings"
	"sync"
)

// processorName returns what Linux calls the processor, and elsewhere its
// architecture.
var processorName = sync.OnceValue(func() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // without it, there are no lines
	for line := range strings.Lines(string(info)) {
		if key, value, ok := strings.Cut(line, ":"); ok && strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return runtime.GOARCH + " processor"
})

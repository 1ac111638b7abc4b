package serve

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
)

// A slowReader pauses before each few bytes.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(20 * time.Millisecond)
	return r.Reader.Read(p[:min(len(p), 256)])
}

// TestLoad has 256 clients share a cache that holds a few of their prompts. Of ten requests
// one is cancelled and one is read slowly, and one in fifty has a prompt that the cache cannot hold.
// Each round has a run of long answers, which outgrow the cache together, so that some are preempted.
func TestLoad(t *testing.T) {
	if os.Getenv("HEDDLE_SLOW") == "" {
		t.Skip("it makes 10,000 requests; set HEDDLE_SLOW=1")
	}
	const clients, requests, rounds, cacheTokens = 256, 10_000, 5, 2048
	probe := start(t, Options{}, models.EngineOptions{})
	s := start(t, Options{}, models.EngineOptions{MaxMemory: probe.model.CacheBytes(cacheTokens)})
	tooLong := `"prompt": [` + strings.Repeat("5,", cacheTokens+100) + "5]"

	// Each kind of request has the answer that it gets alone.
	type kind struct {
		path, more string
		want       []responseChoice
	}
	const shortKinds, longKinds, longTokens, longRun = 64, 16, 130, 60
	kinds := make([]kind, shortKinds+longKinds)
	for i := range kinds {
		k, text := &kinds[i], fmt.Sprint(strings.Repeat("all share this. ", i%3*8), i, strings.Repeat(" and more", i%7*i%13))
		k.path, k.more = texts, fmt.Sprintf(`"prompt": %q`, text)
		if i%2 == 0 {
			k.path, k.more = chats, fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, text)
		}
		length := fmt.Sprintf(`"max_tokens": %d, "n": %d`, 1+i%12, 1+i/60)
		if i >= shortKinds {
			length = fmt.Sprintf(`"max_tokens": %d, "min_tokens": %[1]d`, longTokens)
		}
		k.more += fmt.Sprintf(`, "model": %q, %s, "seed": %d, "temperature": %d`, s.models[i/2%2].Name, length, i, i/4%2)
		k.want = probe.ask(k.path, k.more).Choices
		require.NotEmpty(t, k.want)
	}

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	var answered, refused, cancelled atomic.Int64
	one := func(n int) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		k := kinds[rand.N(shortKinds)]
		if n <= longRun {
			k = kinds[shortKinds+rand.N(longKinds)]
		}
		if n%3 == 0 {
			k.more += streamed
		}
		switch {
		case n%50 == 1:
			k.path, k.more = texts, tooLong
		case n%10 == 0:
			k.more += `, "max_tokens": 1000, "min_tokens": 1000`
			time.AfterFunc(rand.N(time.Second), cancel)
		}
		var got response
		raw, err := s.post(ctx, client, k.path, k.more)
		if err == nil {
			defer raw.Body.Close()
			var body io.Reader = raw.Body
			if n%10 == 5 {
				body = slowReader{body}
			}
			got, err = readResponse(raw.StatusCode, body)
		}
		switch {
		case n%10 == 0:
			cancelled.Add(1)
		case !assert.NoError(t, err):
		case n%50 == 1 && assert.NotNil(t, got.Error) && assert.Equal(t, "context_length_exceeded", got.Error.Code):
			refused.Add(1)
		case assert.Equal(t, k.want, got.Choices, "%s: %v", k.more, got.Error):
			answered.Add(1)
		}
	}

	var heap, device, goroutines, programs [rounds]int
	began := time.Now()
	for round := range rounds {
		var next atomic.Int64
		var group sync.WaitGroup
		for range clients {
			group.Go(func() {
				for n := next.Add(1); n <= requests/rounds && !t.Failed(); n = next.Add(1) {
					one(int(n))
				}
			})
		}
		group.Wait()
		s.awaitIdle()
		client.CloseIdleConnections()
		time.Sleep(200 * time.Millisecond) // for the connections' goroutines to end
		runtime.GC()
		runtime.GC() // which empties the pools
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		heap[round], device[round], goroutines[round] = int(m.HeapAlloc), s.dev.Stats().Bytes, runtime.NumGoroutine()
		programs[round] = s.engine.Stats().Programs
	}
	t.Logf("%d answered, %d refused and %d cancelled in %v; heap %v, device %v, goroutines %v, programs %v; engine %+v",
		answered.Load(), refused.Load(), cancelled.Load(), time.Since(began).Round(time.Second), heap, device, goroutines, programs, s.engine.Stats())
	assert.Equal(t, []int64{8800, 200, 1000}, []int64{answered.Load(), refused.Load(), cancelled.Load()})
	assert.Positive(t, s.engine.Stats().Preemptions)
	// Timing decides in which round a rare shape first gets its program. Apart from those, a leak of 100 bytes a request would show.
	const programHeap, programWorkspace = 300 << 10, 1 << 10
	late := programs[rounds-1] - programs[1]
	assert.Less(t, heap[rounds-1]-heap[1]-late*programHeap, 512<<10)
	assert.LessOrEqual(t, device[rounds-1]-device[1], late*programWorkspace)
	assert.LessOrEqual(t, goroutines[rounds-1], goroutines[1]+2)
}

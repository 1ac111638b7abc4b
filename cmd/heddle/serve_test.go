package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type server struct {
	url  string
	stop func() result
}

// serving runs a command line with --json until it listens.
func serving(t *testing.T, words string, more ...string) server {
	ctx, cancel := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	var stderr strings.Builder
	status := make(chan int, 1)
	go func() {
		defer out.Close()
		status <- run(ctx, newConsole(nil, out, &stderr), append(strings.Fields(words), more...))
	}()
	lines := bufio.NewReader(printed)
	first, _ := lines.ReadString('\n')
	stop := sync.OnceValue(func() result {
		cancel()
		rest, _ := io.ReadAll(lines)
		return result{<-status, first + string(rest), stderr.String()}
	})
	t.Cleanup(func() { stop() })
	if first == "" {
		t.Fatal(stop().err)
	}
	return server{listeningURL(t, first), stop}
}

func listeningURL(t *testing.T, line string) string {
	var listening struct{ Event, URL string }
	require.NoError(t, json.Unmarshal([]byte(line), &listening), line)
	require.Equal(t, "listening", listening.Event)
	return listening.URL
}

func post(t *testing.T, url, key string, body fields) (status int, text io.ReadCloser) {
	encoded, err := json.Marshal(body)
	require.NoError(t, err)
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(string(encoded)))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode, response.Body
}

func TestServeAnswersAsGenerateDoes(t *testing.T) {
	const key, question = "sk-4711", "a private question"
	t.Setenv(apiKeyVariable, key)
	pairs, chats := filepath.Join(t.TempDir(), "lr=0.1"), t.TempDir()
	for out, format := range map[string]string{pairs: "plain", chats: "chat"} {
		data := dataFile(t, fields{"prompt": question, "completion": format})
		heddle(t, "finetune --steps 2 --warmup 0 --lr 0.1 --prompt-format "+format+onLlama, "--data", data, "--out", out).lines(t, "")
	}
	s := serving(t, "serve --json --device cpu --listen 127.0.0.1:0 --temperature 0 --max-tokens 8", "--adapter", pairs, "--adapter", "chats="+chats)

	answers := map[string]bool{}
	for name, flags := range map[string][]string{"llama": {"--model", llama}, "lr=0.1": {"--adapter", pairs}, "chats": {"--adapter", chats}} {
		want := heddle(t, "generate --json --device cpu --temperature 0 --max-tokens 8", append(flags, "--prompt", question)...).lines(t, "text")[0].Text
		status, body := post(t, s.url+"/chat/completions", key, fields{"model": name, "messages": []fields{{"role": "user", "content": question}}})
		require.Equal(t, http.StatusOK, status, name)
		var got struct {
			Choices []struct{ Message struct{ Content string } }
		}
		require.NoError(t, json.NewDecoder(body).Decode(&got))
		assert.Equal(t, want, got.Choices[0].Message.Content, name)
		answers[want] = true
	}
	assert.Len(t, answers, 3)

	status, _ := post(t, s.url+"/completions", key, fields{"model": chats, "prompt": question})
	assert.Equal(t, http.StatusNotFound, status, "a path is no name")
	status, _ = post(t, s.url+"/completions", "wrong", fields{"model": "chats", "prompt": question})
	assert.Equal(t, http.StatusUnauthorized, status)
	r := s.stop()
	assert.Zero(t, r.status)
	for _, secret := range []string{key, question} {
		assert.NotContains(t, r.out+r.err+heddle(t, "serve --help").err, secret)
	}
}

func TestServeRefusesWrongFlags(t *testing.T) {
	t.Setenv(apiKeyVariable, "")
	for _, address := range []string{"0.0.0.0:0", ":0", "[::]:0"} {
		heddle(t, "serve --listen "+address).requireFailure(t, exitFailed, apiKeyVariable)
	}
	heddle(t, "serve --listen 8000").requireFailure(t, exitUsage, "--listen")
	heddle(t, "serve --adapter a=x --adapter a=y").requireFailure(t, exitUsage, "NAME=FOLDER")
	heddle(t, "serve --api-key=").requireFailure(t, exitUsage, "--api-key")
}

func TestSIGTERMFinishesTheRequestsInHand(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields("serve --listen 127.0.0.1:0"+onLlama)...)
	cmd.Env = append(os.Environ(), asCommand+"=1", apiKeyVariable+"=")
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	first, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)

	status, body := post(t, listeningURL(t, first)+"/completions", "", fields{
		"prompt": "a", "n": 4, "min_tokens": 100, "max_tokens": 100, "stream": true, "stream_options": fields{"include_usage": true},
	})
	require.Equal(t, http.StatusOK, status)
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	stream, err := io.ReadAll(body)
	require.NoError(t, err)
	assert.Contains(t, string(stream), `"completion_tokens":400`)
	assert.True(t, strings.HasSuffix(string(stream), "data: [DONE]\n\n"))
	assert.NoError(t, cmd.Wait())
}

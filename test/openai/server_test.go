// Package openai tests heddle serve with OpenAI's own clients for Go and Python. It is
// a module of its own, so that heddle does not depend on them: .ci/run openai
package openai

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const key = "sk-test"

// startServer builds the command, teaches the built-in model the chats in testdata, and
// serves it as "tuned". It returns the URL.
func startServer(t *testing.T) string {
	dir := t.TempDir()
	heddle, adapter := filepath.Join(dir, "heddle.exe"), filepath.Join(dir, "tuned")
	run(t, exec.Command("go", "build", "-C", "../..", "-o", heddle, "./cmd/heddle"))
	run(t, exec.Command(heddle, "finetune", "--device", "cpu", "--data", "testdata/chats.jsonl", "--chat-template", "chatml",
		"--modules", "all-linear,lm_head", "--steps", "80", "--lr", "1e-2", "--out", adapter))

	server := exec.CommandContext(t.Context(), heddle, "serve", "--json", "--device", "cpu", "--adapter", adapter, "--listen", "127.0.0.1:0",
		"--temperature", "0", "--max-tokens", "100")
	server.Env = append(os.Environ(), "HEDDLE_API_KEY="+key)
	out, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the context has killed it
	var listening struct{ URL string }
	require.NoError(t, json.NewDecoder(bufio.NewReader(out)).Decode(&listening))
	return listening.URL
}

func run(t *testing.T, cmd *exec.Cmd) {
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
}

func TestClients(t *testing.T) {
	url := startServer(t)
	t.Run("Go", func(t *testing.T) { testGoClient(t, url) })
	t.Run("Python", func(t *testing.T) {
		python := os.Getenv("HEDDLE_OPENAI_PYTHON")
		if python == "" {
			t.Skip("HEDDLE_OPENAI_PYTHON names no Python that has the openai package")
		}
		script := exec.Command(python, "client.py")
		script.Env = append(os.Environ(), "OPENAI_BASE_URL="+url, "OPENAI_API_KEY="+key)
		run(t, script)
	})
}

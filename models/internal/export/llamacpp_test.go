package export_test

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/internal/fixture"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

// startLlamaServer returns a function that posts to a server of its own.
func startLlamaServer(t *testing.T, args ...string) func(path string, request fixture.Object, reply any) {
	t.Helper()
	dir, err := os.MkdirTemp("", "llama") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	socket := filepath.Join(dir, "server.sock")
	var log bytes.Buffer
	server := exec.CommandContext(t.Context(), "llama-server", append(args, "--host", socket, "--threads", "1", "--ctx-size", "1024",
		"--parallel", "1", "--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32", "--no-warmup")...)
	server.Stderr = &log
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Wait() // the test's context has killed it
		require.NoError(t, os.RemoveAll(dir))
		if t.Failed() {
			t.Log(log.String())
		}
	})
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}
	return func(path string, request fixture.Object, reply any) {
		body, err := json.Marshal(request)
		require.NoError(t, err)
		require.Eventually(t, func() bool { // it is still loading at first
			response, err := client.Post("http://localhost"+path, "application/json", bytes.NewReader(body))
			if err != nil {
				return false
			}
			defer response.Body.Close()
			return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(reply) == nil
		}, 20*time.Second, 50*time.Millisecond)
	}
}

func needLlamaServer(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("llama-server"); err != nil || os.Getenv("HEDDLE_SLOW") != "1" {
		t.Skip("needs HEDDLE_SLOW=1, and llama.cpp's llama-server on the PATH")
	}
}

// TestLlamaCpp checks every GGUF that is written without Approximate.
func TestLlamaCpp(t *testing.T) {
	needLlamaServer(t)
	cases := fixture.Cases(t)
	cases["llama-dynamic"].Config["max_position_embeddings"] = 128 // the server keeps to it
	cases["phi3-whole-rows"] = &fixture.Case{Config: fixture.Object{"model_type": "phi3"}}
	cases["gemma3-whole-rows"] = &fixture.Case{Config: fixture.Object{"model_type": "gemma3_text", "head_dim": 32, "sliding_window_pattern": 1}}
	cases["gemma2-whole-rows"] = &fixture.Case{Config: fixture.Object{"model_type": "gemma2", "head_dim": 32, "sliding_window": nil}}
	cases["gemma3-local-base"] = &fixture.Case{Config: fixture.Object{"model_type": "gemma3_text", "head_dim": 32, "num_hidden_layers": 4, "sliding_window": 5,
		"sliding_window_pattern": 3, "rope_local_base_freq": 50}}
	cases["gemma4-all-linear"] = &fixture.Case{Config: maps.Clone(cases["lora-gemma4"].Config), Adapter: cases["lora"].Adapter}
	for name, c := range cases {
		c.Config["vocab_size"], c.Config["vocab_size_per_layer_input"] = 2048, 2048 // llama.cpp needs all of the tokenizer
		formats := []string{"gguf"}
		if c.Adapter != nil && !slices.Contains([]string{"lora-saved", "lora-dora", "lora-tied-ends", "lora-gemma4", "lora-glm4-moe-lite"}, name) {
			formats = append(formats, "gguf-lora")
		}
		for _, format := range formats {
			t.Run(name+"/"+format, func(t *testing.T) { checkLlamaCpp(t, c, format) })
		}
	}
}

func checkLlamaCpp(t *testing.T, c *fixture.Case, format string) {
	dev := fixture.OpenCPU(t)
	m, a := c.Open(t)
	if fixture.Arch(m).GGUF == nil {
		t.Skip("heddle writes no GGUF of this model")
	}
	dir, notices := fixture.Export(t, dev, m, models.ExportOptions{Format: format, Adapter: a, Type: "F32", Approximate: true})
	if strings.Contains(strings.Join(notices, ""), "results will differ") {
		t.Skipf("the export says that results differ: %v", notices)
	}
	args := []string{"--model", filepath.Join(dir, "model.gguf")}
	if format == "gguf-lora" {
		require.NoError(t, m.Export(t.Context(), dev, dir, models.ExportOptions{Format: "gguf", Type: "F32"}))
		args = append(args, "--lora", filepath.Join(dir, "adapter.gguf"))
	}
	post := startLlamaServer(t, args...)

	const text = "func (é *Buffer) Len() int {\n\treturn 1024<|im_end|>  \n"
	prompt, err := m.Tokenizer().Encode(text)
	require.NoError(t, err)
	var encoded struct{ Tokens []int32 }
	post("/tokenize", fixture.Object{"content": text, "add_special": true}, &encoded)
	require.Equal(t, prompt, encoded.Tokens)

	var reply struct {
		Steps []struct {
			ID      int32
			Logprob float32
		} `json:"completion_probabilities"`
	}
	const steps = 6
	// Tokens that are no whole characters would be reported together.
	post("/completion", fixture.Object{"prompt": prompt, "n_predict": steps, "temperature": 0, "n_probs": 1, "grammar": "root ::= [a-z ]{200}"}, &reply)
	require.Len(t, reply.Steps, steps)
	row := dataset.Row{IDs: prompt, Targets: make([]bool, len(prompt))}
	var want []float32
	for _, step := range reply.Steps {
		row.IDs, row.Targets, want = append(row.IDs, step.ID), append(row.Targets, true), append(want, -step.Logprob)
	}
	got := fixture.Values(t, dev, m.Losses(fixture.Pack([]dataset.Row{row}), models.Pass{Adapter: a}))[:steps]
	require.InDeltaSlice(t, want, got, 5e-3) // llama.cpp looks GELU up in a table of fp16
}

// requireServedAsTrained checks the ids that llama-server gives some chats.
func requireServedAsTrained(t *testing.T, tokenizerDir, template string, chats []tokenizer.Chat) {
	m := fixture.Load(t, fixture.ModelFolder(t, fixture.Object{"vocab_size": 4096, "max_position_embeddings": 1024}), func(o *models.Options) {
		o.Tokenizer, o.ChatTemplate = tokenizerDir, template
	})
	dir, _ := fixture.Export(t, fixture.OpenCPU(t), m, models.ExportOptions{Format: "gguf", Type: "F32"})
	post := startLlamaServer(t, "--model", filepath.Join(dir, "model.gguf"))
	for _, chat := range chats {
		text, err := m.Tokenizer().Render(chat)
		require.NoError(t, err)
		want, err := m.Tokenizer().EncodeChat(chat)
		require.NoError(t, err)
		var reply struct {
			Prompt string
			Tokens []int32
		}
		post("/apply-template", fixture.Object{"messages": chat.Messages, "tools": chat.Tools}, &reply)
		post("/tokenize", fixture.Object{"content": reply.Prompt, "add_special": true}, &reply)
		require.Equal(t, want, reply.Tokens, "trained on %q, asked with %q", text, reply.Prompt)
	}
}

func TestLlamaCppAsksAsTrained(t *testing.T) {
	needLlamaServer(t)
	for _, c := range servedTokenizers {
		t.Run(c.tokenizer, func(t *testing.T) {
			requireServedAsTrained(t, filepath.Join("..", "..", "tokenizer", "testdata", c.tokenizer), c.template, testChats(false))
		})
	}
	t.Run("tools", func(t *testing.T) { requireServedAsTrained(t, "tiny", "chatml", testChats(true)) })
}

func TestLlamaCppCutsTextAsItsPreTokenizersDo(t *testing.T) {
	needLlamaServer(t)
	const text = "func (b *Buffer) ReadFrom(r io.Reader) isn't nil {\r\n\n\treturn 12345,  err // é 世界!\n}  "
	for name, dir := range preTokenizerFolders(t) {
		t.Run(name, func(t *testing.T) {
			requireServedAsTrained(t, dir, "chatml", []tokenizer.Chat{{Messages: []tokenizer.Message{{Role: "user", Content: text}}, Prompt: true}})
		})
	}
}

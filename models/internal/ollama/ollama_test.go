package ollama

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/models/internal/gguf"
)

func TestNamesAreThoseOfOllamaList(t *testing.T) {
	for manifest, want := range map[string]string{
		"registry.ollama.ai/library/qwen3/8b": "qwen3:8b", "registry.ollama.ai/me/tuned/latest": "me/tuned:latest", "hf.co/org/name/Q4_K_M": "hf.co/org/name:Q4_K_M",
	} {
		require.Equal(t, want, shortName("manifests/"+manifest))
	}
}

func manifest(kind, digest string) []byte {
	return []byte(`{"layers": [{"mediaType": "` + layerPrefix + kind + `", "digest": "` + digest + `"}]}`)
}

var someDigest = "sha256:" + strings.Repeat("0", 64)

func TestManifestsThatCannotBeUsed(t *testing.T) {
	for want, text := range map[string][]byte{
		"has an adapter": manifest("adapter", someDigest), "has no GGUF": manifest("tensor", someDigest), "not the digest": manifest("model", "../model"),
	} {
		_, err := parseManifest(text)
		require.ErrorContains(t, err, want)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(manifest("model", someDigest))
	f.Fuzz(func(t *testing.T, text []byte) {
		m, _ := parseManifest(text)
		for _, blob := range m.GGUF {
			require.True(t, fs.ValidPath(blob))
		}
	})
}

func TestOllamasOwnFilesGetLlamaCppsNames(t *testing.T) {
	keys := gguf.Keys{"general.architecture": "gptoss", "gptoss.block_count": 24, "tokenizer.ggml.pre": "default"}
	rename := Translate(keys)
	require.Subset(t, keys, gguf.Keys{"general.architecture": "gpt-oss", "gpt-oss.block_count": 24, "gpt-oss.rope.scaling.type": "yarn", "tokenizer.ggml.pre": "gpt-4o"})
	require.Equal(t, "blk.3.attn_sinks.weight", rename("blk.3.attn_sinks"))
	require.Equal(t, "blk.3.attn_q.weight", rename("blk.3.attn_q.weight"))
	require.Empty(t, rename("v.blk.3.attn_q.weight"))
}

func TestTemplatesThatRunOnceForEachQuestion(t *testing.T) {
	special := func(text string) (int, bool) {
		if strings.HasPrefix(text, "<end>") || strings.HasPrefix(text, "<ask>") {
			return len("<end>"), false
		}
		return 0, false
	}
	jinja, err := Jinja(`{{ if .System }}"{{ .System }}" {{ end }}<ask>{{ .Prompt }}<end>{{ .Response }}<end>`, special)
	require.NoError(t, err)
	require.Contains(t, jinja, `{{ "\"" + m.content + "\" <ask>" }}`)
	require.Contains(t, jinja, `{{ "<end>" + m.content }}{{ "<end>" }}`)

	jinja, err = Jinja(`<ask>{{ .Prompt }}:`, special) // where nothing but EOS ends an answer
	require.NoError(t, err)
	require.Contains(t, jinja, `{{ ":" + m.content }}{% if loop.last %}{{ eos_token }}`)

	_, err = Jinja(`{{ .Prompt }}{{ .Prompt }}`, special)
	require.ErrorContains(t, err, "each message once")
}

func TestTemplatesCannotTakeMuchTimeOrMemory(t *testing.T) {
	noSpecial := func(string) (int, bool) { return 0, false }
	for source, want := range map[string]string{
		`{{ if true }}{{ range 1000000000000 }}{{ end }}{{ end }}`:                             "far more",
		`{{ $x := "x" }}{{ range 50 }}{{ $x = print $x $x }}{{ end }}`:                         "far more",
		`{{ $x := "x" }}{{ range 50 }}{{ $x = printf "%s%s" $x $x }}{{ end }}`:                 "far more",
		`{{ $x := "\\" }}{{ range 50 }}{{ $x = js $x }}{{ end }}`:                              "far more",
		`{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`:                        "far more",
		`{{ printf "` + strings.Repeat("%999999[1]d", 5000) + `" 1 }}`:                         "a width",
		strings.Repeat("{{ if true }}", maxTemplateBytes) + strings.Repeat("{{ end }}", 1<<16): "the limit",
	} {
		_, err := Jinja(source, noSpecial)
		require.ErrorContains(t, err, want)
	}
	jinja, err := Jinja(`{{ range .Messages }}{{ printf "%s: %s" .Role .Content | println }}{{ end }}`, noSpecial)
	require.NoError(t, err)
	require.Contains(t, jinja, `"\nassistant: " + m.content`)
}

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestValuesOfFlagsComplete(t *testing.T) {
	for line, want := range map[string]string{
		"finetune --quant=i":        fmt.Sprint("int8 int4 int2 :", completeNothing),
		"export --format gg":        fmt.Sprint("gguf gguf-lora :", completeNothing),
		"devices --target sm_7":     fmt.Sprint("sm_70 sm_75 :", completeNothing),
		"eval --device c":           fmt.Sprint("cpu cuda :", completeNothing),
		"generate --model t":        fmt.Sprint("tiny :", completeNothing),
		"generate --model ./":       fmt.Sprint(":", completeFolders),
		"data --data ch":            fmt.Sprint(":", completeFiles),
		"finetune --rank 1":         fmt.Sprint(":", completeNothing),
		"bench --dtype bf16 de":     fmt.Sprint("decode dequant :", completeNothing),
		"data --chat-template my.j": fmt.Sprint(":", completeFiles),
	} {
		got := heddle(t, "__complete "+line)
		assert.Equal(t, strings.Fields(want), strings.Fields(got.out), line)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		assert.Contains(t, heddle(t, "completion "+shell).out, "__complete", shell)
	}
}

func TestOffersAreWhatIsBuiltIn(t *testing.T) {
	names := func(dir, prefix string) (names []string) {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		for _, e := range entries {
			names = append(names, prefix+strings.TrimSuffix(e.Name(), ".jinja"))
		}
		return names
	}
	assert.ElementsMatch(t, append(names("../../models/shapes", "random:"), builtinModel), offers["model"].words)
	assert.ElementsMatch(t, names("../../models/internal/chat/templates", ""), append(offers["chat-template"].words, "prelude"))
	for _, target := range offers["target"].words {
		assert.Zero(t, heddle(t, "devices --target "+target).status, target)
	}
}

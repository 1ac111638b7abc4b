package finetune

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

func TestAdapterRecordsTheBaseThatTrainedIt(t *testing.T) {
	tr, load := newTrial(), models.DefaultOptions()
	plain, err := models.Load(t.Context(), llama, load)
	require.NoError(t, err)
	defer plain.Close()
	adapter, err := plain.NewAdapter(tr.lora)
	require.NoError(t, err)
	load.Quant = "int8"
	packed, err := models.Load(t.Context(), llama, load)
	require.NoError(t, err)
	defer packed.Close()
	dev, err := jit.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()

	tr.Steps, tr.Out = 1, t.TempDir()
	job, err := New(t.Context(), dev, packed, adapter, tr.collect(t, packed, tr.examples), tr.Options)
	require.NoError(t, err)
	defer job.Close()
	require.NoError(t, job.Run(t.Context()))
	origin, err := models.AdapterOrigin(t.Context(), tr.Out, load)
	require.NoError(t, err)
	assert.Equal(t, packed.Origin(), origin)

	o, said := models.DefaultExportOptions(), ""
	o.Adapter, o.Notice = adapter, func(message string) { said += message }
	require.NoError(t, plain.Export(t.Context(), dev, t.TempDir(), o))
	assert.Contains(t, said, `trained with --quant "int8"`)
}

func TestAdapterCarriesTheTemplateOfItsRows(t *testing.T) {
	r, err := newTrial().plan(t)
	require.NoError(t, err)
	require.NoError(t, r.Close())
	const template = "HOUSE {{ what }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
	tok, err := r.model.Tokenizer().WithTemplate(template)
	require.NoError(t, err)
	tok, err = tok.WithTemplateKwargs([]byte(`{"what": "STYLE"}`))
	require.NoError(t, err)
	read := dataset.DefaultOptions()
	read.CacheDir = "off"
	data, err := Sample(t.Context(), tok, read)
	require.NoError(t, err)
	defer data.Close()

	o := DefaultOptions()
	o.Steps, o.Batch, o.Out = 1, 1, t.TempDir()
	job, err := New(t.Context(), r.dev, r.model, r.adapter, data, o)
	require.NoError(t, err)
	defer job.Close()
	require.NoError(t, job.Run(t.Context()))
	saved, err := tokenizer.Load(os.DirFS(o.Out))
	require.NoError(t, err)
	text, err := saved.Render(tokenizer.Chat{})
	require.NoError(t, err)
	assert.Equal(t, "HOUSE STYLE", text)
}

func TestEmbeddingOfAnyFamilyKeepsWideMoments(t *testing.T) {
	for model, embedding := range map[string]string{llama: "embed_tokens", "random:mamba-130m": "embeddings"} {
		tr := newTrial()
		tr.model, tr.Optimizer, tr.lora.ModulesToSave = model, "adamw8bit", []string{embedding}
		r, err := tr.plan(t)
		require.NoError(t, err)
		var state []string
		for _, v := range r.params.state() {
			if _, rest, ok := strings.Cut(v.Name(), embedding+".weight."); ok {
				state = append(state, rest)
			}
		}
		assert.ElementsMatch(t, []string{"steps", "mean", "square"}, state, model)
	}
}

package checkpoint

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/safetensors"
)

// weightsFile returns a safetensors file in which each named tensor is the 4 bytes "base".
func weightsFile(t *testing.T, names ...string) []byte {
	var tensors []safetensors.Source
	for _, name := range names {
		info := safetensors.Info{Name: name, DType: "F32", Shape: []int{1}}
		tensors = append(tensors, safetensors.Source{Info: info, WriteData: func(w io.Writer) error {
			_, err := io.WriteString(w, "base")
			return err
		}})
	}
	var file bytes.Buffer
	require.NoError(t, safetensors.Write(&file, map[string]string{"heddle.quant": "nf4"}, tensors))
	return file.Bytes()
}

func requireAdapter(t *testing.T, path string) {
	t.Helper()
	f, folder, err := OpenAdapter(path)
	require.NoError(t, err)
	defer f.Close()
	config, err := fs.ReadFile(folder, AdapterConfig)
	require.NoError(t, err)
	require.Equal(t, "{}", string(config))
	raw, err := fs.ReadFile(folder, AdapterWeights)
	require.NoError(t, err)
	file, err := safetensors.Read(bytes.NewReader(raw), int64(len(raw)))
	require.NoError(t, err)
	got, tensors := map[string]string{}, map[string]safetensors.Tensor{}
	for _, tensor := range file.Tensors {
		tensors[tensor.Name] = tensor
	}
	require.NoError(t, f.AddWeights(tensors))
	for _, tensor := range tensors {
		data, err := io.ReadAll(tensor.Data)
		require.NoError(t, err)
		got[tensor.Name] = string(data)
	}
	require.Equal(t, map[string]string{"a": "four", "frozen": "base"}, got)
	require.Equal(t, "nf4", file.Metadata["heddle.quant"])
}

func TestAdapterOfACheckpoint(t *testing.T) {
	store, s := Store(t.TempDir()), example(1)
	s.AdapterFiles = map[string][]byte{AdapterConfig: []byte("{}"), AdapterWeights: weightsFile(t, "frozen")}
	require.NoError(t, store.Save(s, content...))
	requireAdapter(t, store.Path(1))

	require.NoError(t, store.Save(&State{}))
	_, _, err := OpenAdapter(store.Path(0))
	require.ErrorContains(t, err, "holds no weights")
	_, _, err = OpenAdapter("adapter_test.go")
	require.ErrorContains(t, err, "name the folder")
}

func TestAdapterOfTheFirstReleasesCheckpoint(t *testing.T) {
	store, s := Store(t.TempDir()), example(1)
	s.Tensors[0].Shape = nil
	require.NoError(t, store.Save(s, content...))
	_, _, err := OpenAdapter(store.Path(1))
	require.ErrorContains(t, err, "checkpoints/adapter beside it")

	beside := filepath.Join(string(store), "adapter")
	require.NoError(t, os.Mkdir(beside, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(beside, AdapterConfig), []byte("{}"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(beside, AdapterWeights), weightsFile(t, "a", "frozen"), 0o600))
	requireAdapter(t, store.Path(1))
}

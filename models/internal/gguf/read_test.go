package gguf

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/atomicfile"
)

func sampleFile(t testing.TB) []byte {
	f := &File{}
	for key, value := range map[string]any{"n": 7, "eps": 1e-5, "on": true, "ids": []int32{-1, 2}, "scores": []float32{0.5}, "words": []string{"a", ""}} {
		f.Set(key, value)
	}
	f.Add("odd", F16, []int{3}, atomicfile.Bytes([]byte("123456")))
	f.Add("last", Q8, []int{16, 32}, atomicfile.Bytes(bytes.Repeat([]byte{9}, 16*34)))
	var out bytes.Buffer
	require.NoError(t, f.Write(&out))
	return out.Bytes()
}

func readBytes(raw []byte) (Keys, []Tensor, error) {
	return Read(bytes.NewReader(raw), int64(len(raw)))
}

func TestReadGivesWhatWasWritten(t *testing.T) {
	keys, tensors, err := readBytes(sampleFile(t))
	require.NoError(t, err)
	require.Equal(t, Keys{"n": 7, "eps": 1e-5, "on": true, "ids": []int{-1, 2}, "scores": []float32{0.5}, "words": []string{"a", ""}}, keys)
	require.Equal(t, []int{16, 32}, tensors[1].Shape)
	data, err := io.ReadAll(tensors[1].Data)
	require.NoError(t, err)
	require.Equal(t, bytes.Repeat([]byte{9}, 16*34), data)
}

func TestDamagedFilesAreRefused(t *testing.T) {
	raw := sampleFile(t)
	for size := range raw {
		_, _, err := readBytes(raw[:size])
		require.Error(t, err, size)
	}
	shape := bytes.Index(raw, []byte("last")) + len("last") + 4
	for want, change := range map[string][2]int{
		"not a GGUF": {0, 'g'}, "version 1": {4, 1}, "damaged: the count": {15, 1}, "the type IQ2_XS": {shape + 16, 17}, "the type 99": {shape + 16, 99},
		"rows of 33 elements": {shape, 33}, "not downloaded in full": {shape + 8, 17},
	} {
		damaged := slices.Clone(raw)
		damaged[change[0]] = byte(change[1])
		_, _, err := readBytes(damaged)
		require.ErrorContains(t, err, want)
	}
}

func TestSmallFilesCannotAskForMuchMemory(t *testing.T) {
	word := func(raw []byte, values ...uint64) []byte {
		for _, v := range values {
			raw = le.AppendUint64(raw, v)
		}
		return raw
	}
	header := func(tensors, keys uint64) []byte { return word(le.AppendUint32([]byte(Magic), version), tensors, keys) }

	raw := header(3, 0)
	for _, name := range "abc" { // vectors of F32, all at the offset 0
		raw = le.AppendUint32(append(word(raw, 1), byte(name)), 1)
		raw = word(le.AppendUint32(word(raw, 256), uint32(F32)), 0)
	}
	_, _, err := readBytes(append(raw, make([]byte, 1100)...))
	require.ErrorContains(t, err, "overlap")

	raw = header(0, 2)
	for i, count := range []uint64{1, maxElements} { // arrays of bytes, each of which becomes an int
		raw = le.AppendUint32(le.AppendUint32(append(word(raw, 1), byte(i)), valueArray), 0)
		raw = append(word(raw, count), 0)
	}
	_, _, err = readBytes(raw)
	require.ErrorContains(t, err, "the count before")
}

func FuzzRead(f *testing.F) {
	f.Add(sampleFile(f))
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, tensors, _ := readBytes(raw)
		for _, x := range tensors {
			n, err := io.Copy(io.Discard, x.Data)
			require.NoError(t, err)
			require.Equal(t, x.Data.Size(), n)
		}
	})
}

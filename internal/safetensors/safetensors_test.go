package safetensors

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/ir"
)

func source(name string, dtype DType, data string, shape ...int) Source {
	return Source{Info{name, dtype, shape}, func(w io.Writer) error {
		_, err := io.WriteString(w, data)
		return err
	}}
}

func file(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

func read(b []byte) (*File, error) { return Read(bytes.NewReader(b), int64(len(b))) }

func TestRoundTrip(t *testing.T) {
	var b bytes.Buffer
	metadata := map[string]string{"format": "pt", "note": "\"}\n"}
	require.NoError(t, Write(&b, metadata, []Source{
		source("bytes", "U8", "abc", 3),
		source("empty", "BF16", "", 0, 5),
		source("scalar", "F32", "defg"),
		source("matrix", "F16", "hijk", 1, 2),
	}))
	f, err := read(b.Bytes())
	require.NoError(t, err)
	require.Equal(t, metadata, f.Metadata)

	var infos []Info
	var data []string
	for _, tensor := range f.Tensors {
		raw, err := io.ReadAll(tensor.Data)
		require.NoError(t, err)
		require.Zero(t, tensor.start()%dtypes[tensor.DType].bytes, "%s is misaligned", tensor.Name)
		infos, data = append(infos, tensor.Info), append(data, string(raw))
	}
	require.Equal(t, []Info{{"scalar", "F32", []int{}}, {"empty", "BF16", []int{0, 5}}, {"matrix", "F16", []int{1, 2}}, {"bytes", "U8", []int{3}}}, infos)
	require.Equal(t, []string{"defg", "", "hijk", "abc"}, data)
}

func TestDTypes(t *testing.T) {
	for d := ir.F32; d.Valid(); d++ {
		back, ok := DTypeOf(d).IR()
		require.True(t, ok)
		require.Equal(t, d, back)
		require.EqualValues(t, d.Bytes(), dtypes[DTypeOf(d)].bytes)
	}
	_, ok := DType("F64").IR()
	require.False(t, ok)
}

func TestWriteRefuses(t *testing.T) {
	for want, tensors := range map[string][]Source{
		"ends at byte 3": {source("a", "F32", "abc", 1)},
		"is taken":       {source("a", "U8", "a"), source("a", "U8", "a")},
		"unknown dtype":  {source("a", "F7", "a")},
	} {
		require.ErrorContains(t, Write(io.Discard, nil, tensors), want)
	}
}

const twoBytes = `"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}`

var damaged = []struct {
	want string
	file []byte
}{
	{"no safetensors header", []byte("abc")},
	{"Git LFS", []byte("version https://git-lfs.github.com/spec/v1\n")},
	{"100 MB", binary.LittleEndian.AppendUint64(nil, maxHeader+1)},
	{"cut short", binary.LittleEndian.AppendUint64(nil, maxHeader)},
	{"cut short", file("{"+twoBytes+"}", "x")},
	{"1 bytes follow", file("{"+twoBytes+"}", "xyz")},
	{"not a JSON object", file("[]", "")},
	{"not closed", file("{"+twoBytes, "xy")},
	{"follows the object", file("{}{}", "")},
	{"appears twice", file("{"+twoBytes+","+twoBytes+"}", "xy")},
	{"__metadata__", file(`{"__metadata__":{"a":1}}`, "")},
	{`"b" starts at`, file("{"+twoBytes+`,"b":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}`, "xy")},
	{`"b" starts at`, file("{"+twoBytes+`,"b":{"dtype":"U8","shape":[1],"data_offsets":[3,4]}}`, "wxyz")},
	{"do not span", file(`{"a":{"dtype":"F32","shape":[2],"data_offsets":[0,2]}}`, "xy")},
	{"do not span", file(`{"a":{"dtype":"U8","shape":[2],"data_offsets":[-2,0]}}`, "")},
	{"impossible size", file(`{"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, "")},
	{"impossible size", file(`{"a":{"dtype":"U8","shape":[-1,-1],"data_offsets":[0,1]}}`, "x")},
	{`unknown dtype "F7"`, file(`{"a":{"dtype":"F7","shape":[],"data_offsets":[0,1]}}`, "x")},
}

func TestReadRefuses(t *testing.T) {
	for _, c := range damaged {
		_, err := read(c.file)
		require.ErrorContains(t, err, c.want, "%q", c.file)
	}
}

// FuzzRead checks that whatever is accepted can be read and written back.
func FuzzRead(f *testing.F) {
	f.Add(file(`{"__metadata__":{"format":"pt"},`+twoBytes+"}  ", "xy"))
	for _, c := range damaged {
		f.Add(c.file)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		got, err := read(b)
		if err != nil {
			return
		}
		var tensors []Source
		for _, tensor := range got.Tensors {
			raw, err := io.ReadAll(tensor.Data)
			require.NoError(t, err)
			tensors = append(tensors, source(tensor.Name, tensor.DType, string(raw), tensor.Shape...))
		}
		var again bytes.Buffer
		require.NoError(t, Write(&again, got.Metadata, tensors))
		back, err := read(again.Bytes())
		require.NoError(t, err)
		require.Len(t, back.Tensors, len(got.Tensors))
	})
}

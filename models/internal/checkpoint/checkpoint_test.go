package checkpoint

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/internal/safetensors"
)

var contents = [][]byte{[]byte("four"), {}, []byte("eight by")}

var content = []io.ReaderAt{bytes.NewReader(contents[0]), bytes.NewReader(contents[1]), bytes.NewReader(contents[2])}

func example(step int) *State {
	return &State{
		Step: step, Settings: []Setting{{"--lr", "0.1"}},
		Device: "cpu", MemoryPlan: MemoryPlan{PassTokens: 64, Recomputed: 1}, LossScale: 512, ScaledSince: 1,
		Steps:       []Step{{Ended: 5, Took: 4, Tokens: 3, Epoch: 0.5, Loss: 2, GradNorm: 1, LR: 0.1}},
		Evaluations: []Evaluation{{Ended: 6, Step: 1, Targets: 9, Loss: 3}},
		Tensors:     []Tensor{{"a", 4, []int{1}, "F32"}, {Name: "b"}, {Name: "c", Bytes: 8}},
	}
}

func encoded(t testing.TB) []byte {
	var b bytes.Buffer
	require.NoError(t, Write(&b, example(1), content...))
	return b.Bytes()
}

func read(raw []byte) (*State, []*io.SectionReader, error) {
	return Read(bytes.NewReader(raw), int64(len(raw)))
}

// sealed gives body a valid checksum.
func sealed(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(slices.Clip(body), crc32.Checksum(body, castagnoli))
}

func unsealed(raw []byte) []byte { return raw[:len(raw)-checksumBytes] }

func TestRoundTrip(t *testing.T) {
	s, tensors, err := read(encoded(t))
	require.NoError(t, err)
	require.Equal(t, example(1), s)
	for i, want := range contents {
		got, err := io.ReadAll(tensors[i])
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestEveryCutAndFlipIsDamage(t *testing.T) {
	raw := encoded(t)
	for i := range raw {
		_, _, err := read(raw[:i])
		require.ErrorIs(t, err, ErrDamaged, "cut at %d", i)
		raw[i] ^= 0x10
		_, _, err = read(raw)
		require.ErrorIs(t, err, ErrDamaged, "flip at %d", i)
		raw[i] ^= 0x10
	}
}

// A newer checkpoint must not be taken for a damaged one, which would be replaced.
func TestOtherVersion(t *testing.T) {
	body := unsealed(encoded(t))
	body[len(magic)] = version + 1
	_, _, err := read(sealed(body))
	require.ErrorContains(t, err, "format version 3")
	require.NotErrorIs(t, err, ErrDamaged)
}

func TestOnlyWeightsAloneNeedVersionTwo(t *testing.T) {
	for tensors, want := range map[int]byte{0: 1, 1: 2, 3: 1} {
		s := example(1)
		s.Tensors = s.Tensors[:tensors]
		var b bytes.Buffer
		require.NoError(t, Write(&b, s, content...))
		require.Equal(t, want, b.Bytes()[len(magic)])
		got, _, err := read(b.Bytes())
		require.NoError(t, err)
		require.Len(t, got.Tensors, tensors)
	}
}

func TestClaimedLengthAllocatesNothing(t *testing.T) {
	state := []byte("\x81\xa5steps\xdd\x01\x00\x00\x00") // {"steps": an array of 2^24}
	body := binary.LittleEndian.AppendUint64(encoded(t)[:headerBytes-8], uint64(len(state)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, err := read(sealed(append(body, state...)))
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, ErrDamaged)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestStore(t *testing.T) {
	store := Store(t.TempDir() + "/new")
	has := func(want ...int) {
		t.Helper()
		steps, err := store.Steps()
		require.NoError(t, err)
		require.Equal(t, want, steps)
	}
	for _, step := range []int{2, 9, 10} {
		require.NoError(t, store.Save(example(step), content...))
	}
	has(9, 10)

	require.ErrorIs(t, store.Save(example(11), content[0], content[1], content[0]), io.ErrUnexpectedEOF)
	has(9, 10)
	entries, err := os.ReadDir(string(store))
	require.NoError(t, err)
	require.Len(t, entries, 2, "a failed save leaves nothing behind")

	require.NoError(t, os.Truncate(store.Path(10), 40))
	var skipped []error
	f, err := store.Newest(func(err error) { skipped = append(skipped, err) })
	require.NoError(t, err)
	require.Equal(t, 9, f.Step)
	require.NoError(t, f.Close())
	require.Len(t, skipped, 1)
	require.ErrorContains(t, skipped[0], "step-10.ckpt")

	require.NoError(t, store.Save(example(9), content...))
	has(9)

	require.NoError(t, os.WriteFile(store.Path(1), []byte("another program's"), 0o600))
	require.NoError(t, store.Save(example(10), content...))
	has(1, 9, 10)

	_, err = Store(t.TempDir()).Newest(nil)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

// FuzzRead seals its input, or the checksum would stop all of it.
func FuzzRead(f *testing.F) {
	f.Add(unsealed(encoded(f)))
	f.Fuzz(func(t *testing.T, body []byte) {
		s, tensors, err := read(sealed(body))
		if err != nil {
			return
		}
		var again bytes.Buffer
		_ = (&File{State: s, Data: tensors}).AddWeights(map[string]safetensors.Tensor{}) // which may refuse a shape
		var data []io.ReaderAt
		for _, tensor := range tensors {
			data = append(data, tensor)
		}
		require.NoError(t, Write(&again, s, data...))
		_, _, err = read(again.Bytes())
		require.NoError(t, err)
	})
}

package cuda

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/jit/internal/tile"
	"github.com/heddle-ml/heddle/ptx"
)

// stub builds and loads testdata/stub.c, against the cuda.h that HEDDLE_CUDA_H
// names if there is one.
func stub(t *testing.T, version int) symbols {
	t.Helper()
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("no C compiler to build a stub driver with")
	}
	library := filepath.Join(t.TempDir(), "libcuda.so.1")
	args := []string{"-shared", "-fPIC", fmt.Sprint("-DVERSION=", version), "-o", library, "testdata/stub.c"}
	if header := os.Getenv("HEDDLE_CUDA_H"); header != "" && version >= 12000 {
		args = append(args, "-include", header, "-Werror")
	}
	out, err := exec.CommandContext(t.Context(), "cc", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	find, err := openLibrary(library)
	require.NoError(t, err)
	return find
}

func TestOldDriver(t *testing.T) {
	_, err := start(bind(stub(t, 10020)))
	require.EqualError(t, err, "the NVIDIA driver is too old: it has CUDA 10.2, and 11.4 is needed; install driver 470 or later")
}

func TestLibraryThatIsNoDriver(t *testing.T) {
	_, err := start(bind(func(string) uintptr { return 0 }))
	require.ErrorContains(t, err, "the NVIDIA driver lacks cuInit")
}

// With more goroutines than threads to run them, some move to another thread after a call into C.
func TestLoadersErrorSurvivesScheduling(t *testing.T) {
	var group sync.WaitGroup
	for i := range 4 * runtime.GOMAXPROCS(0) {
		path := filepath.Join(t.TempDir(), fmt.Sprintf("missing-%d.so", i))
		group.Go(func() {
			for range 5000 {
				if _, err := openLibrary(path); !assert.ErrorContains(t, err, path) {
					return
				}
			}
		})
	}
	group.Wait()
}

func TestArgumentsReachC(t *testing.T) {
	for _, version := range []int{11040, 12090} {
		t.Run(cudaVersion(version), func(t *testing.T) {
			find := stub(t, version)
			s, err := start(bind(find))
			require.NoError(t, err)
			c, err := s.card(1)
			require.NoError(t, err)
			want := ptx.Target{
				Name: "sm_90a", SM: 90, ISA: 90, Unit: ptx.WGMMA,
				SharedPerBlock: 232448, SharedPerSM: 233472, ThreadsPerSM: 2048, SMs: 114,
			}
			if version < 12000 {
				want.Name, want.ISA, want.Unit = "sm_90", 80, ptx.M16N8K16
			}
			require.Equal(t, card{device: 11, name: "Stub 11", own: want, watchdog: true}, c)

			n, err := openNVIDIA(s.api, c.device, 0)
			require.NoError(t, err)
			checkMemory(t, n)
			checkEvents(t, n)
			wantNotes := checkKernels(t, n, version >= 12000)
			require.NoError(t, n.close())

			var notes func() string
			purego.RegisterFunc(&notes, find("stub_notes"))
			assert.Equal(t, wantNotes, notes())
		})
	}
}

func checkMemory(t *testing.T, n *nvidia) {
	_, err := n.alloc(6 << 30)
	require.ErrorIs(t, err, backend.ErrOutOfMemory)
	require.EqualError(t, err, "allocating 6GiB: the card is out of memory, with 5GiB of 80GiB free")
	p, err := n.alloc(8)
	require.NoError(t, err)
	pinned := n.pin(8)
	copy(pinned, "abc")
	require.NoError(t, n.upload(mainStream, p, pinned[:3]))
	require.NoError(t, n.fill(p+3, '-', 2))
	require.NoError(t, n.copy(p+5, p, 3))
	require.NoError(t, n.download(pinned, p))
	require.NoError(t, n.flush())
	assert.Equal(t, "abc--abc", string(pinned))

	var wg sync.WaitGroup
	for range 8 { // on whichever threads
		wg.Go(func() {
			for got := range slices.Chunk(make([]byte, 400), 4) {
				assert.NoError(t, n.read(got, p+2))
				assert.Equal(t, "c--a", string(got))
				runtime.Gosched()
			}
		})
	}
	wg.Wait()
	require.NoError(t, n.free(p))
}

func checkEvents(t *testing.T, n *nvidia) {
	plain, err := n.newEvent(false)
	require.NoError(t, err)
	timed, err := n.newEvent(true)
	require.NoError(t, err)
	require.NoError(t, timed.record(mainStream))
	require.NoError(t, timed.wait())
	elapsed, err := timed.since(plain)
	require.NoError(t, err)
	assert.Equal(t, 1500*time.Microsecond, elapsed)
}

// checkKernels returns what the stub should have written down.
func checkKernels(t *testing.T, n *nvidia, isNew bool) string {
	_, err := n.compile("bad")
	require.EqualError(t, err, "the driver rejected it: no good (CUDA error 218)\ncannot parse bad")
	image, err := n.compile(map[bool]string{false: "good", true: "setmaxnreg"}[isNew])
	require.NoError(t, err)
	f, err := n.load(image, "main")
	require.NoError(t, err)
	require.NoError(t, n.allowShared(f, 70000))

	l := newLaunch(&tile.Launch{
		Grid: [3]int{2, 3, 4}, Threads: 128, Shared: 65536,
		Args: []tile.Arg{{Kind: tile.ArgInt}, {Kind: tile.ArgBuffer}, {Kind: tile.ArgTensorMap}},
	}, f)
	l.params[0][0] = 7
	binary.LittleEndian.PutUint64(l.params[1], 0x7f1234567800)
	require.NoError(t, n.launch(l))
	early := *l
	early.Launch = &tile.Launch{Grid: [3]int{1, 1, 1}, Threads: 32, Early: true}
	g, err := n.newGraph([]*launch{l, l, &early})
	require.NoError(t, err)
	l.params[0][0] = 9
	require.NoError(t, g.update(1))
	require.NoError(t, g.replay())
	require.NoError(t, g.destroy())
	third := "node after 1,1,1 32,1,1 0 (7, 7f1234567800)"
	if isNew {
		third = "node 1,1,1 32,1,1 0 (7, 7f1234567800)\nearly edge"
	}
	notes := `entry main
shared 70000
launch 2,3,4 128,1,1 65536 (7, 7f1234567800)
node 2,3,4 128,1,1 65536 (7, 7f1234567800)
node after 2,3,4 128,1,1 65536 (7, 7f1234567800)
` + third + `
update 2,3,4 128,1,1 65536 (9, 7f1234567800)
`
	m := &tile.TensorMap{ElemBytes: 2, Dims: []int{100, 200}, Strides: []int{1 << 33}, Box: []int{64, 32}, Swizzle: 128}
	err = n.encodeMap(l.params[2], 0x7f1234567800, m)
	if !isNew {
		require.ErrorContains(t, err, "cannot encode")
		return notes
	}
	require.NoError(t, err)
	return notes + "map 0x7f1234567800 2 100,200 8589934592 64,32 1,1\n"
}

func TestCardsWithoutDriver(t *testing.T) {
	folder := t.TempDir()
	for i, c := range []struct{ class, vendor, want string }{
		{"0x060000", "0x10de", ""}, // not a graphics card
		{"0x030000", "0x8086", "the card is Intel's"},
		{"0x030000", "0x1002", "the card is AMD's"},
		{"0x030200", "0x10de", "there is an NVIDIA card; install driver 470"},
	} {
		device := filepath.Join(folder, fmt.Sprint(i))
		require.NoError(t, os.Mkdir(device, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(device, "class"), []byte(c.class+"\n"), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(device, "vendor"), []byte(c.vendor+"\n"), 0o600))
		got := cardsWithoutDriver(folder)
		assert.Contains(t, got, c.want)
		assert.Equal(t, c.want == "", got == "")
	}
}

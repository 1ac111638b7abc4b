package cuda

import (
	"bytes"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/heddle-ml/heddle/internal/ptxsim"
)

// A Fake is a driver behind the binding layer, on a simulated card. It does
// queued work as late as it may, reading and writing host memory only then, and
// fails the test if it is called without a context or something is leaked.
type Fake struct {
	Name      string
	SM        int
	CUDA      int
	Memory    int
	Watchdog  bool
	NoPinned  bool
	Unified   bool              // whether the card shares the host's memory
	PageCache int               // bytes that are reported as used, and given up on demand
	Hidden    int               // bytes of PageCache that the system does not count as available either
	Windows   bool              // whether allocations beyond Memory succeed
	Idle      bool              // whether to skip all work, and so need no memory behind addresses
	Reject    string            // if set, the log with which every module is rejected
	Fail      map[string]result // by entry point
	OnFree    func()            // if set, called before memory is freed
	Sent      int               // counts the bytes that side streams have copied

	t              *testing.T
	mu             sync.Mutex
	machine        *ptxsim.Machine
	calls          map[string]int
	objects        map[handle]any
	last           handle
	blocks         map[address]int
	pinned         map[*byte][]byte
	sides          map[handle]*fakeSideStream
	compilerLoaded bool // whether a link that compiles nothing has loaded the compiler
	current        int  // contexts pushed
	queue          []func() error
	done           int // of queue
	broken         result
}

type (
	fakeEvent struct {
		place  int        // in the queue
		copies []fakeCopy // that it follows, if it was recorded aside
	}
	fakeLink struct {
		values *linkValues
		image  []byte
	}
	fakeModule struct {
		code   *ptxsim.Module
		sizes  []int // of the parameters
		shared int
	}
	fakeGraph struct {
		nodes []func() error
		edges [][2]handle
	}
)

// NewFake makes an A100 the installed card until the test ends. Its fields may
// be set until the card is opened.
func NewFake(t *testing.T) *Fake {
	f := &Fake{
		Name: "Fake A100", SM: 80, CUDA: 12040, Memory: 1 << 30, Fail: map[string]result{},
		t: t, machine: ptxsim.New(ptxsim.Config{MaxShared: 227 << 10}),
		calls: map[string]int{}, objects: map[handle]any{}, blocks: map[address]int{}, pinned: map[*byte][]byte{},
		sides: map[handle]*fakeSideStream{},
	}
	before, hostBefore, overcommitsBefore := installed, hostAvailable, overcommits
	hostAvailable = func() int { return f.Memory - f.used() - f.Hidden }
	overcommits = func() bool { return f.Windows }
	installed = func() (*system, error) { return start(f.api(), nil) }
	t.Cleanup(func() {
		installed, hostAvailable, overcommits = before, hostBefore, overcommitsBefore
		if f.broken == success {
			assert.Empty(t, f.objects, "leaked objects")
			assert.Empty(t, f.blocks, "leaked memory")
			assert.Empty(t, f.pinned, "leaked pinned memory")
		}
	})
	return f
}

// Calls returns how often each entry point has been called.
func (f *Fake) Calls() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.calls)
}

// Queued returns how much work has been queued and not waited for.
func (f *Fake) Queued() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.queue) - f.done
}

// Break makes all further work fail, as after a kernel's fault.
func (f *Fake) Break(code int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broken = result(code)
}

func (f *Fake) make(h *handle, object any) result {
	f.last++
	*h, f.objects[f.last] = f.last, object
	return success
}

func (f *Fake) destroy(h handle) result {
	assert.Contains(f.t, f.objects, h, "destroyed twice")
	delete(f.objects, h)
	return success
}

func (f *Fake) enqueue(work func() error) result {
	f.queue = append(f.queue, work)
	return f.broken
}

func (f *Fake) advance(to int) result {
	for ; f.done < to && f.broken == success; f.done++ {
		if !f.Idle {
			f.startCopies()
			assert.NoError(f.t, f.queue[f.done]())
		}
		f.queue[f.done] = nil
	}
	return f.broken
}

func (f *Fake) used() (n int) {
	for _, size := range f.blocks {
		n += size
	}
	return n
}

// hostCopy queues a copy that touches pinned memory, and does any other at once.
func (f *Fake) hostCopy(work func() error) result {
	f.enqueue(work)
	if f.NoPinned {
		return f.advance(len(f.queue))
	}
	return f.broken
}

// kernel copies the parameters, as a launch and a node do.
func (f *Fake) kernel(p *nodeParams) func() error {
	m := f.objects[handle(p.function)].(*fakeModule)
	assert.LessOrEqual(f.t, int(p.shared), m.shared, "shared memory that was not asked for")
	var params [][]byte
	for i, pointer := range unsafe.Slice(p.params, len(m.sizes)) {
		params = append(params, bytes.Clone(unsafe.Slice(pointer, m.sizes[i])))
	}
	ints := func(a [3]uint32) [3]int { return [3]int{int(a[0]), int(a[1]), int(a[2])} }
	grid, block, shared := ints(p.grid), ints(p.block), int(p.shared)
	return func() error {
		return f.mapPinned(params, func(params [][]byte) error { return f.machine.Launch(m.code, grid, block, shared, params) })
	}
}

var paramPattern = regexp.MustCompile(`\.param (?:\.align \d+ )?\.b(\d+) \w+(?:\[(\d+)\])?`)

func (f *Fake) loadModule(module *handle, image *byte) result {
	text := goString(image)
	code, err := ptxsim.Parse(text)
	if err != nil {
		return 200
	}
	m := &fakeModule{code: code, shared: 48 << 10}
	for _, match := range paramPattern.FindAllStringSubmatch(text, -1) {
		bits, _ := strconv.Atoi(match[1])
		count, _ := strconv.Atoi(match[2])
		m.sizes = append(m.sizes, bits/8*max(count, 1))
	}
	return f.make(module, m)
}

func (f *Fake) attribute(value *int32, attribute, _ int32) result {
	optIn, flag := map[int]int{70: 96, 75: 64, 80: 163, 86: 99, 90: 227}[f.SM], map[bool]int{true: 1}
	*value = int32(map[int32]int{
		attrMajor: f.SM / 10, attrMinor: f.SM % 10, attrSMs: 2, attrThreadsPerSM: 2048,
		attrWatchdog: flag[f.Watchdog], attrIntegrated: flag[f.Unified], attrHostPointers: 1,
		attrSharedPerBlock: 48 << 10, attrSharedOptIn: optIn << 10, attrSharedPerSM: max(optIn+1, 64) << 10,
	}[attribute])
	return success
}

func (f *Fake) encodeMap(dst *byte, dtype int32, rank uint32, base address, dims, strides *uint64,
	box, _ *uint32, _, swizzle, _, _ int32,
) result {
	assert.Zero(f.t, uintptr(unsafe.Pointer(dst))%64, "a tensor map's alignment")
	m := ptxsim.TensorMap{Addr: base, ElemBytes: 1 << dtype, Swizzle: []int{0, 32, 64, 128}[swizzle]}
	for i := range rank {
		m.Dims, m.Box = append(m.Dims, int(unsafe.Slice(dims, rank)[i])), append(m.Box, int(unsafe.Slice(box, rank)[i]))
	}
	for _, stride := range unsafe.Slice(strides, rank-1) {
		m.Strides = append(m.Strides, int(stride))
	}
	encoded, err := m.Encode()
	assert.NoError(f.t, err)
	copy(unsafe.Slice(dst, 128), encoded[:])
	return success
}

func (f *Fake) api() *api {
	const reader = "reader"
	streams := 0
	a := &api{
		Init:             func(uint32) result { return success },
		DriverGetVersion: func(v *int32) result { *v = int32(f.CUDA); return success },
		GetErrorString:   func(_ result, text **byte) result { *text = cString("it failed"); return success },

		DeviceGetCount:     func(n *int32) result { *n = 1; return success },
		DeviceGet:          func(*int32, int32) result { return success },
		DeviceGetName:      func(name *byte, n, _ int32) result { copy(unsafe.Slice(name, n), f.Name); return success },
		DeviceGetAttribute: f.attribute,

		PrimaryCtxRetain:  func(c *handle, _ int32) result { *c = 1; return success },
		PrimaryCtxRelease: func(int32) result { return success },
		CtxPushCurrent:    func(handle) result { f.current++; return success },
		CtxPopCurrent:     func(*handle) result { f.current--; return success },

		MemGetInfo: func(free, total *uintptr) result {
			*free, *total = uintptr(max(f.Memory-f.used()-f.PageCache, 0)), uintptr(f.Memory)
			return success
		},
		MemAlloc: func(p *address, n uintptr) result {
			if int(n) > f.Memory-f.used() && !f.Windows {
				return errNoMemory
			}
			backed := int(n)
			if f.Idle {
				backed = 1
			}
			var err error
			*p, err = f.machine.Alloc(backed)
			assert.NoError(f.t, err)
			f.blocks[*p] = int(n)
			return success
		},
		MemFree: func(p address) result {
			if f.OnFree != nil {
				f.OnFree()
			}
			assert.NoError(f.t, f.machine.Free(p))
			delete(f.blocks, p)
			return success
		},
		MemHostAlloc: func(p **byte, n uintptr, _ uint32) result {
			if f.NoPinned {
				return errNoMemory
			}
			memory := make([]byte, n)
			*p, f.pinned[&memory[0]] = &memory[0], memory
			return success
		},
		MemHostRegister: func(p *byte, n uintptr, _ uint32) result {
			if f.NoPinned {
				return errNoMemory
			}
			f.pinned[p] = unsafe.Slice(p, n)
			return success
		},
		MemHostUnregister: func(p *byte) result { delete(f.pinned, p); return success },
		MemFreeHost:       func(p *byte) result { delete(f.pinned, p); return success },

		MemcpyHtoDAsync: func(dst address, src *byte, n uintptr, stream handle) result {
			if f.sides[stream] != nil && !f.NoPinned {
				return f.transfer(dst, address(uintptr(unsafe.Pointer(src))), n, stream)
			}
			return f.hostCopy(func() error { return f.machine.Write(dst, unsafe.Slice(src, n)) })
		},
		MemcpyDtoHAsync: func(dst *byte, src address, n uintptr, stream handle) result {
			work := func() error { return f.read(unsafe.Slice(dst, n), src) }
			if f.objects[stream] != reader {
				return f.hostCopy(work)
			}
			assert.NoError(f.t, work())
			return f.broken
		},
		MemcpyDtoDAsync: func(dst, src address, n uintptr, _ handle) result {
			return f.enqueue(func() error { return (&simulator{machine: f.machine}).copy(dst, src, int(n)) })
		},
		MemcpyAsync: f.transfer,
		MemsetD8Async: func(dst address, value uint8, n uintptr, _ handle) result {
			return f.enqueue(func() error { return f.machine.Write(dst, bytes.Repeat([]byte{value}, int(n))) })
		},

		StreamCreate: func(s *handle, _ uint32) result {
			streams++
			return f.make(s, []string{reader, "main"}[streams%2])
		},
		StreamQuery: func(handle) result { return errNotReady },
		StreamSynchronize: func(s handle) result {
			if f.objects[s] == reader {
				return f.broken
			}
			return f.advance(len(f.queue))
		},
		StreamWaitEvent: func(s, e handle, flags uint32) result {
			// A side stream waits before it does anything else, and is the newest object when it first does.
			if s == f.last {
				f.objects[s], f.last, streams = "side", f.last+1, streams-1
			}
			return f.waitEvent(s, e, flags)
		},
		StreamDestroy: f.destroy,

		EventCreate:      func(e *handle, _ uint32) result { return f.make(e, &fakeEvent{}) },
		EventRecord:      f.record,
		EventSynchronize: f.syncEvent,
		EventQuery: func(e handle) result {
			return map[bool]result{true: errNotReady}[f.done < f.objects[e].(*fakeEvent).place]
		},
		EventElapsedTime: func(ms *float32, start, end handle) result { // 1 for each piece of work
			*ms = float32(f.objects[end].(*fakeEvent).place - f.objects[start].(*fakeEvent).place)
			return success
		},
		EventDestroy: f.destroy,

		LinkCreate: func(_ uint32, _ *int32, values *linkValues, state *handle) result {
			f.compilerLoaded = f.compilerLoaded || values == nil
			assert.True(f.t, f.compilerLoaded, "a kernel's link may race to load the compiler")
			return f.make(state, &fakeLink{values: values})
		},
		LinkAddData: func(state handle, _ int32, data *byte, size uintptr, _ *byte, _ uint32, _ *int32, _ *linkValues) result {
			link := f.objects[state].(*fakeLink)
			if f.Reject != "" {
				copy(unsafe.Slice(link.values.log, link.values.size), f.Reject)
				return 218
			}
			link.image = bytes.Clone(unsafe.Slice(data, size))
			assert.NotContains(f.t, string(link.image), "setmaxnreg", "the linker ignores it")
			return success
		},
		LinkComplete: func(state handle, image **byte, size *uintptr) result {
			link := f.objects[state].(*fakeLink)
			*image, *size = &link.image[0], uintptr(len(link.image))
			return success
		},
		LinkDestroy: func(state handle) result { clear(f.objects[state].(*fakeLink).image); return f.destroy(state) },

		ModuleLoadData: f.loadModule,
		ModuleGetFunction: func(fn *function, module handle, name *byte) result {
			assert.Equal(f.t, f.objects[module].(*fakeModule).code.Name(), goString(name))
			*fn = function(module)
			return success
		},
		ModuleUnload: f.destroy,
		FuncSetAttribute: func(fn function, _, value int32) result {
			f.objects[handle(fn)].(*fakeModule).shared = int(value)
			return success
		},

		LaunchKernel: func(fn function, gx, gy, gz, bx, by, bz, shared uint32, _ handle, params, _ **byte) result {
			return f.enqueue(f.kernel(&nodeParams{
				function: fn, grid: [3]uint32{gx, gy, gz}, block: [3]uint32{bx, by, bz}, shared: shared, params: params,
			}))
		},
		GraphCreate: func(g *handle, _ uint32) result { return f.make(g, &fakeGraph{}) },
		GraphAddKernelNode: func(node *handle, graph handle, after *handle, n uintptr, p *nodeParams) result {
			g := f.objects[graph].(*fakeGraph)
			g.nodes = append(g.nodes, f.kernel(p))
			*node = handle(len(g.nodes))
			for _, from := range unsafe.Slice(after, n) {
				g.edges = append(g.edges, [2]handle{from, *node})
			}
			return success
		},
		GraphInstantiate: func(exec *handle, graph handle, _ uint64) result {
			g := f.objects[graph].(*fakeGraph)
			var chain [][2]handle
			for node := handle(1); int(node) < len(g.nodes); node++ {
				chain = append(chain, [2]handle{node, node + 1})
			}
			assert.Equal(f.t, chain, g.edges, "each node follows the last")
			return f.make(exec, &fakeGraph{nodes: slices.Clone(g.nodes)})
		},
		GraphExecSetNode: func(exec, node handle, p *nodeParams) result {
			f.objects[exec].(*fakeGraph).nodes[node-1] = f.kernel(p)
			return success
		},
		GraphLaunch: func(exec, _ handle) result {
			f.queue = append(f.queue, f.objects[exec].(*fakeGraph).nodes...)
			return f.broken
		},
		GraphExecDestroy: f.destroy,
		GraphDestroy:     f.destroy,
	}
	if f.CUDA >= 12000 {
		a.TensorMapEncodeTiled = f.encodeMap
		a.LibraryLoadData = func(library *handle, code *byte, _ *int32, _ *linkValues, _ uint32, _, _ uintptr, _ uint32) result {
			assert.True(f.t, f.compilerLoaded, "a library may race to load the compiler")
			return f.loadModule(library, code)
		}
		a.LibraryGetModule = func(module *handle, library handle) result { *module = library; return success }
		a.LibraryUnload = f.destroy
	}
	if f.CUDA >= 12030 {
		a.GraphAddEdges = func(graph handle, from, to *handle, _ *edgeData, _ uintptr) result {
			g := f.objects[graph].(*fakeGraph)
			g.edges = append(g.edges, [2]handle{*from, *to})
			return success
		}
	}
	f.intercept(a)
	return a
}

var needsNoContext = regexp.MustCompile(`^(Init|Driver|GetError|Device|PrimaryCtx|CtxPush)`)

// intercept makes every entry point take the lock, count, and fail on demand.
func (f *Fake) intercept(a *api) {
	fields := reflect.ValueOf(a).Elem()
	for i := range fields.NumField() {
		field, name := fields.Field(i), fields.Type().Field(i).Name
		if field.IsNil() {
			continue
		}
		inner, free := reflect.ValueOf(field.Interface()), needsNoContext.MatchString(name)
		field.Set(reflect.MakeFunc(field.Type(), func(args []reflect.Value) []reflect.Value {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.calls[name]++
			assert.True(f.t, free || f.current > 0, "%s without a context", name)
			if r := f.Fail[name]; r != success {
				return []reflect.Value{reflect.ValueOf(r)}
			}
			return inner.Call(args)
		}))
	}
}

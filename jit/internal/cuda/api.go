package cuda

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/heddle-ml/heddle/jit/internal/backend"
)

// A handle is one of the driver's opaque pointers.
type handle = uintptr

// api holds the entry points of NVIDIA's driver, as cuda.h declares them. A tag lists the
// symbols that will do, best first. A name without its _v2 is often an old version with 32-bit
// sizes. Driver 470 has all but those marked with "?".
type api struct {
	Init             func(flags uint32) result             `cu:"cuInit"`
	DriverGetVersion func(version *int32) result           `cu:"cuDriverGetVersion"`
	GetErrorString   func(code result, text **byte) result `cu:"cuGetErrorString"`

	DeviceGetCount     func(count *int32) result                          `cu:"cuDeviceGetCount"`
	DeviceGet          func(device *int32, ordinal int32) result          `cu:"cuDeviceGet"`
	DeviceGetName      func(name *byte, size, device int32) result        `cu:"cuDeviceGetName"`
	DeviceGetAttribute func(value *int32, attribute, device int32) result `cu:"cuDeviceGetAttribute"`

	PrimaryCtxRetain  func(context *handle, device int32) result `cu:"cuDevicePrimaryCtxRetain"`
	PrimaryCtxRelease func(device int32) result                  `cu:"cuDevicePrimaryCtxRelease_v2"`
	CtxPushCurrent    func(context handle) result                `cu:"cuCtxPushCurrent_v2"`
	CtxPopCurrent     func(context *handle) result               `cu:"cuCtxPopCurrent_v2"`

	MemGetInfo   func(free, total *uintptr) result              `cu:"cuMemGetInfo_v2"`
	MemAlloc     func(p *address, n uintptr) result             `cu:"cuMemAlloc_v2"`
	MemFree      func(p address) result                         `cu:"cuMemFree_v2"`
	MemHostAlloc func(p **byte, n uintptr, flags uint32) result `cu:"cuMemHostAlloc"`
	MemFreeHost  func(p *byte) result                           `cu:"cuMemFreeHost"`

	MemHostRegister   func(p *byte, n uintptr, flags uint32) result `cu:"cuMemHostRegister_v2"`
	MemHostUnregister func(p *byte) result                          `cu:"cuMemHostUnregister"`

	MemcpyHtoDAsync func(dst address, src *byte, n uintptr, stream handle) result   `cu:"cuMemcpyHtoDAsync_v2"`
	MemcpyDtoHAsync func(dst *byte, src address, n uintptr, stream handle) result   `cu:"cuMemcpyDtoHAsync_v2"`
	MemcpyDtoDAsync func(dst, src address, n uintptr, stream handle) result         `cu:"cuMemcpyDtoDAsync_v2"`
	MemcpyAsync     func(dst, src address, n uintptr, stream handle) result         `cu:"cuMemcpyAsync"`
	MemsetD8Async   func(dst address, value uint8, n uintptr, stream handle) result `cu:"cuMemsetD8Async"`

	StreamCreate      func(stream *handle, flags uint32) result       `cu:"cuStreamCreate"`
	StreamWaitEvent   func(stream, event handle, flags uint32) result `cu:"cuStreamWaitEvent"`
	StreamQuery       func(stream handle) result                      `cu:"cuStreamQuery"`
	StreamSynchronize func(stream handle) result                      `cu:"cuStreamSynchronize"`
	StreamDestroy     func(stream handle) result                      `cu:"cuStreamDestroy_v2"`

	EventCreate      func(event *handle, flags uint32) result    `cu:"cuEventCreate"`
	EventRecord      func(event, stream handle) result           `cu:"cuEventRecord"`
	EventSynchronize func(event handle) result                   `cu:"cuEventSynchronize"`
	EventQuery       func(event handle) result                   `cu:"cuEventQuery"`
	EventElapsedTime func(ms *float32, start, end handle) result `cu:"cuEventElapsedTime"`
	EventDestroy     func(event handle) result                   `cu:"cuEventDestroy_v2"`

	LinkCreate  func(n uint32, options *int32, values *linkValues, state *handle) result `cu:"cuLinkCreate_v2"`
	LinkAddData func(state handle, kind int32, data *byte, size uintptr, name *byte,
		n uint32, options *int32, values *linkValues) result `cu:"cuLinkAddData_v2"`
	LinkComplete func(state handle, image **byte, size *uintptr) result `cu:"cuLinkComplete"`
	LinkDestroy  func(state handle) result                              `cu:"cuLinkDestroy"`

	ModuleLoadData    func(module *handle, image *byte) result            `cu:"cuModuleLoadData"`
	ModuleGetFunction func(f *function, module handle, name *byte) result `cu:"cuModuleGetFunction"`
	ModuleUnload      func(module handle) result                          `cu:"cuModuleUnload"`
	FuncSetAttribute  func(f function, attribute, value int32) result     `cu:"cuFuncSetAttribute"`

	LibraryLoadData func(library *handle, code *byte, options *int32, values *linkValues, n uint32,
		_, _ uintptr, _ uint32) result `cu:"cuLibraryLoadData ?"`
	LibraryGetModule func(module *handle, library handle) result `cu:"cuLibraryGetModule ?"`
	LibraryUnload    func(library handle) result                 `cu:"cuLibraryUnload ?"`

	LaunchKernel func(f function, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32,
		stream handle, params, extra **byte) result `cu:"cuLaunchKernel"`

	GraphCreate        func(graph *handle, flags uint32) result `cu:"cuGraphCreate"`
	GraphAddKernelNode func(node *handle, graph handle, after *handle, n uintptr,
		params *nodeParams) result `cu:"cuGraphAddKernelNode_v2 cuGraphAddKernelNode"`
	GraphAddEdges func(graph handle, from, to *handle, data *edgeData,
		n uintptr) result `cu:"cuGraphAddDependencies_v2 ?"`
	GraphInstantiate func(exec *handle, graph handle, flags uint64) result `cu:"cuGraphInstantiateWithFlags"`
	GraphExecSetNode func(exec, node handle,
		params *nodeParams) result `cu:"cuGraphExecKernelNodeSetParams_v2 cuGraphExecKernelNodeSetParams"`
	GraphLaunch      func(exec, stream handle) result `cu:"cuGraphLaunch"`
	GraphExecDestroy func(exec handle) result         `cu:"cuGraphExecDestroy"`
	GraphDestroy     func(graph handle) result        `cu:"cuGraphDestroy"`

	TensorMapEncodeTiled func(dst *byte, dtype int32, rank uint32, base address, dims, strides *uint64,
		box, steps *uint32, interleave, swizzle, promotion, fill int32) result `cu:"cuTensorMapEncodeTiled ?"`
}

// nodeParams is CUDA_KERNEL_NODE_PARAMS_v2, which starts with all of _v1.
type nodeParams struct {
	function    function
	grid, block [3]uint32
	shared      uint32
	params      **byte
	_           [3]uintptr // extra, kern and ctx
}

// edgeData is CUgraphEdgeData.
type edgeData struct {
	fromPort, _, kind uint8 // to_port is 0
	_                 [5]uint8
}

// programmaticEdge makes a programmatic dependent launch, which starts once every block of the
// kernel before has released it. Its fields are CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC and the
// matching type of dependency.
var programmaticEdge = edgeData{fromPort: 1, kind: 1}

// linkValues is the array of pointer-sized values for linkOptions.
type linkValues struct {
	log  *byte
	size uintptr
}

var linkOptions = [...]int32{5, 6} // CU_JIT_ERROR_LOG_BUFFER, and its _SIZE_BYTES

// Constants of cuda.h.
const (
	attrSharedPerBlock = 8
	attrSMs            = 16
	attrWatchdog       = 17 // KERNEL_EXEC_TIMEOUT
	attrIntegrated     = 18
	attrPCIBus         = 33
	attrPCIDevice      = 34
	attrThreadsPerSM   = 39
	attrPCIDomain      = 50
	attrMajor          = 75
	attrMinor          = 76
	attrSharedPerSM    = 81
	attrFP64Ratio      = 87 // SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO
	attrHostPointers   = 91 // CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
	attrSharedOptIn    = 97

	funcMaxDynamicShared = 8
	streamNonBlocking    = 1
	registerDeviceMap    = 2
	eventDisableTiming   = 2
	jitInputPTX          = 1
	promoteL2By256       = 3
)

// The codes of CU_TENSOR_MAP_DATA_TYPE_UINTn by an element's bytes, and of
// CU_TENSOR_MAP_SWIZZLE by its span.
var (
	mapTypes    = map[int]int32{1: 0, 2: 1, 4: 2, 8: 4}
	mapSwizzles = map[int]int32{0: 0, 32: 1, 64: 2, 128: 3}
)

// A result is a CUresult.
type result int32

const (
	success          result = 0
	errNoMemory      result = 2
	errStubLibrary   result = 34
	errNoDevice      result = 100
	errNoJITCompiler result = 221
	errPTXVersion    result = 222
	errNotReady      result = 600
	errLaunchTimeout result = 702
	errMismatch      result = 803
)

// advice gives the remedy for each failure that a user can fix.
var advice = map[result]string{
	errStubLibrary:   "the library found is the CUDA toolkit's stub, not the driver; take its folder out of LD_LIBRARY_PATH",
	errNoDevice:      "check nvidia-smi and CUDA_VISIBLE_DEVICES",
	errNoJITCompiler: "install the driver's libnvidia-ptxjitcompiler",
	errPTXVersion:    "update the driver, or choose an older target",
	errLaunchTimeout: "the card drives a display, whose watchdog stopped a kernel; use fewer tokens at a time",
	errMismatch:      "the driver was updated while it was loaded; restart the machine",
}

// check returns nil for success, or else an error that starts with what was being done.
func (a *api) check(doing string, r result) error {
	if r == success {
		return nil
	}
	if r == errNoMemory {
		return fmt.Errorf("%s: the card is %w", doing, backend.ErrOutOfMemory)
	}
	text := "unknown error"
	if p := (*byte)(nil); a.GetErrorString(r, &p) == success && p != nil {
		text = goString(p)
	}
	message := fmt.Sprintf("%s: %s (CUDA error %d)", doing, text, r)
	if way, ok := advice[r]; ok {
		message += "; " + way
	}
	return errors.New(message)
}

// bind fills an api with the symbols that find returns; 0 means that one is missing. It also
// returns the names of the required symbols that are missing.
func bind(find func(symbol string) uintptr) (a *api, missing []string) {
	a = new(api)
	fields := reflect.ValueOf(a).Elem()
next:
	for i := range fields.NumField() {
		symbols := strings.Fields(fields.Type().Field(i).Tag.Get("cu"))
		for _, symbol := range symbols {
			if symbol == "?" {
				continue next
			}
			if p := find(symbol); p != 0 {
				purego.RegisterFunc(fields.Field(i).Addr().Interface(), p)
				continue next
			}
		}
		missing = append(missing, symbols[len(symbols)-1])
	}
	return a, missing
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

func goString(p *byte) string {
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// A stand-in for libcuda.so.1 that runs no kernel, but writes down its arguments
// and keeps the context per thread. VERSION is the CUDA version that it plays.
// Built with -include cuda.h, it is held to NVIDIA's declarations and constants.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUjit_option, CUjitInputType;
typedef int CUtensorMapDataType, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill;
typedef void *CUcontext, *CUstream, *CUevent, *CUlinkState, *CUmodule, *CUfunction, *CUgraph, *CUgraphNode, *CUgraphExec;
typedef void *CUlibrary;
typedef int CUlibraryOption;
typedef void CUtensorMap;
typedef unsigned long long CUdeviceptr;
typedef struct {
	CUfunction func;
	unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
	void **kernelParams, **extra, *kern, *ctx;
} CUDA_KERNEL_NODE_PARAMS;
typedef struct {
	unsigned char from_port, to_port, type, reserved[5];
} CUgraphEdgeData;
enum {
	CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
	CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
	CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
	CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
	CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT = 17,
	CU_DEVICE_ATTRIBUTE_INTEGRATED = 18,
	CU_DEVICE_ATTRIBUTE_PCI_BUS_ID = 33,
	CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID = 34,
	CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
	CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID = 50,
	CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
	CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
	CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
	CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO = 87,
	CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
	CU_JIT_ERROR_LOG_BUFFER = 5,
	CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
	CU_JIT_INPUT_PTX = 1,
	CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
	CU_STREAM_NON_BLOCKING = 1,
	CU_EVENT_DISABLE_TIMING = 2,
	CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
	CU_TENSOR_MAP_SWIZZLE_128B = 3,
	CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3,
	CUDA_ERROR_OUT_OF_MEMORY = 2,
	CUDA_ERROR_NOT_READY = 600,
};
#endif

static char notes[4096];
static __thread int contexts;
static int retained;
static char *error_log;

#define NOTE(...) snprintf(notes + strlen(notes), sizeof notes - strlen(notes), __VA_ARGS__)
#define NEED(condition) if (!(condition)) return 1
#define CURRENT NEED(contexts > 0)
#define HANDLE(n) ((void *)(0x700000000000 + (n)))

const char *stub_notes(void) { return notes; }

CUresult cuInit(unsigned flags) { return flags != 0; }
CUresult cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
CUresult cuGetErrorString(CUresult r, const char **text) { *text = "no good"; return 0; }
CUresult cuDeviceGetCount(int *n) { *n = 2; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = 10 + ordinal; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { snprintf(name, size, "Stub %d", device); return 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = 49152; return 0;
	case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 114; return 0;
	case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT: *value = 1; return 0;
	case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = 0; return 0;
	case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; return 0;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; return 0;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; return 0;
	case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = 233472; return 0;
	case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 232448; return 0;
	case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO: *value = 64; return 0;
	case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: *value = 1; return 0;
	case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: *value = device; return 0;
	case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: *value = 2; return 0;
	default: return 1;
	}
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice device) { retained++; *c = HANDLE(1); return device != 10 && device != 11; }
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { retained--; return device != 10 && device != 11; }
CUresult cuCtxPushCurrent_v2(CUcontext c) { NEED(retained > 0); contexts++; return c != HANDLE(1); }
CUresult cuCtxPopCurrent_v2(CUcontext *c) { CURRENT; contexts--; *c = HANDLE(1); return 0; }

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) { CURRENT; *available = 5ull << 30; *total = 80ull << 30; return 0; }
CUresult cuMemAlloc_v2(CUdeviceptr *p, size_t n) {
	CURRENT;
	if (n > 5ull << 30) return CUDA_ERROR_OUT_OF_MEMORY;
	*p = (CUdeviceptr)malloc(n);
	return 0;
}
CUresult cuMemFree_v2(CUdeviceptr p) { CURRENT; free((void *)p); return 0; }
CUresult cuMemHostRegister_v2(void *p, size_t n, unsigned flags) { CURRENT; return flags != 2; }
CUresult cuMemHostUnregister(void *p) { CURRENT; return 0; }
CUresult cuMemHostAlloc(void **p, size_t n, unsigned flags) { CURRENT; *p = malloc(n); return flags != 0; }
CUresult cuMemFreeHost(void *p) { CURRENT; free(p); return 0; }

#define ON_STREAM CURRENT; NEED(s == HANDLE(2))
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t n, CUstream s) { ON_STREAM; memcpy((void *)dst, src, n); return 0; }
CUresult cuMemcpyDtoHAsync_v2(void *dst, CUdeviceptr src, size_t n, CUstream s) { ON_STREAM; memcpy(dst, (void *)src, n); return 0; }
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, size_t n, CUstream s) { ON_STREAM; memcpy((void *)dst, (void *)src, n); return 0; }
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t n, CUstream s) { ON_STREAM; memcpy((void *)dst, (void *)src, n); return 0; }
CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char v, size_t n, CUstream s) { ON_STREAM; memset((void *)dst, v, n); return 0; }

CUresult cuStreamCreate(CUstream *s, unsigned flags) { CURRENT; *s = HANDLE(2); return flags != CU_STREAM_NON_BLOCKING; }
CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned flags) { ON_STREAM; return flags != 0; }
CUresult cuStreamQuery(CUstream s) { ON_STREAM; return CUDA_ERROR_NOT_READY; }
CUresult cuStreamSynchronize(CUstream s) { ON_STREAM; return 0; }
CUresult cuStreamDestroy_v2(CUstream s) { ON_STREAM; return 0; }

CUresult cuEventCreate(CUevent *e, unsigned flags) { CURRENT; *e = HANDLE(flags == CU_EVENT_DISABLE_TIMING ? 3 : 4); return 0; }
CUresult cuEventRecord(CUevent e, CUstream s) { ON_STREAM; return 0; }
CUresult cuEventQuery(CUevent e) { CURRENT; return getenv("STUB_BUSY") ? 600 : 0; }
CUresult cuEventSynchronize(CUevent e) { CURRENT; return 0; }
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) { CURRENT; *ms = 1.5; return start != HANDLE(3) || end != HANDLE(4); }
CUresult cuEventDestroy_v2(CUevent e) { CURRENT; return 0; }

CUresult cuLinkCreate_v2(unsigned n, CUjit_option *options, void **values, CUlinkState *state) {
	CURRENT;
	NEED(n == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES && (size_t)values[1] > 100);
	error_log = values[0];
	*state = HANDLE(5);
	return 0;
}
CUresult cuLinkAddData_v2(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *name,
		unsigned n, CUjit_option *options, void **values) {
	CURRENT;
	NEED(state == HANDLE(5) && type == CU_JIT_INPUT_PTX && size == strlen(data) + 1 && n == 0);
	if (strcmp(data, "good") == 0 || strstr(data, ".entry map(")) return 0;
	sprintf(error_log, "cannot parse %s", (char *)data);
	return 218;
}
CUresult cuLinkComplete(CUlinkState state, void **image, size_t *size) { CURRENT; *image = "cubin"; *size = 5; return 0; }
CUresult cuLinkDestroy(CUlinkState state) { CURRENT; return state != HANDLE(5); }

CUresult cuModuleLoadData(CUmodule *m, const void *image) { CURRENT; *m = HANDLE(6); return memcmp(image, "cubin", 5) != 0; }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *name) { CURRENT; *f = HANDLE(7); NOTE("entry %s\n", name); return m != HANDLE(6); }
CUresult cuModuleUnload(CUmodule m) { CURRENT; return m != HANDLE(6); }
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
	CURRENT;
	NOTE("shared %d\n", value);
	return f != HANDLE(7) || attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
}

static CUresult note_kernel(const char *what, const CUDA_KERNEL_NODE_PARAMS *p) {
	CURRENT;
	NOTE("%s %u,%u,%u %u,%u,%u %u (%d, %llx)\n", what, p->gridDimX, p->gridDimY, p->gridDimZ, p->blockDimX, p->blockDimY, p->blockDimZ,
		p->sharedMemBytes, *(int *)p->kernelParams[0], *(unsigned long long *)p->kernelParams[1]);
	return p->func != HANDLE(7) || p->extra || p->kern || p->ctx;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
		unsigned shared, CUstream s, void **params, void **extra) {
	ON_STREAM;
	return note_kernel("launch", &(CUDA_KERNEL_NODE_PARAMS){f, gx, gy, gz, bx, by, bz, shared, params, extra});
}

// cuda.h gives the next two their _v2 names; without it they have those of 470.
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph g, const CUgraphNode *after, size_t n, const CUDA_KERNEL_NODE_PARAMS *p) {
	NEED(g == HANDLE(8) && (n == 0 || after[0] == HANDLE(20) || after[0] == HANDLE(21)));
	static int nodes;
	*node = HANDLE(20 + nodes++);
	return note_kernel(n ? "node after" : "node", p);
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec e, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
	NEED(e == HANDLE(9) && node == HANDLE(21));
	return note_kernel("update", p);
}
CUresult cuGraphCreate(CUgraph *g, unsigned flags) { CURRENT; *g = HANDLE(8); return flags != 0; }
CUresult cuGraphLaunch(CUgraphExec e, CUstream s) { ON_STREAM; return e != HANDLE(9); }
CUresult cuGraphExecDestroy(CUgraphExec e) { CURRENT; return e != HANDLE(9); }
CUresult cuGraphDestroy(CUgraph g) { CURRENT; return g != HANDLE(8); }

#if VERSION >= 11040
CUresult cuGraphInstantiateWithFlags(CUgraphExec *e, CUgraph g, unsigned long long flags) { CURRENT; *e = HANDLE(9); return g != HANDLE(8) || flags; }
#endif

#if VERSION >= 12000
CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *options, void **values, unsigned n,
		CUlibraryOption *libraryOptions, void **libraryValues, unsigned libraryCount) {
	CURRENT;
	*library = HANDLE(10);
	return strcmp(code, "setmaxnreg") || n != 2 || options[0] != CU_JIT_ERROR_LOG_BUFFER || !values[0] || libraryOptions || libraryValues || libraryCount;
}
CUresult cuLibraryGetModule(CUmodule *m, CUlibrary library) { CURRENT; *m = HANDLE(6); return library != HANDLE(10); }
CUresult cuLibraryUnload(CUlibrary library) { CURRENT; return library != HANDLE(10); }

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank, void *base, const uint64_t *dims,
		const uint64_t *strides, const uint32_t *box, const uint32_t *steps, CUtensorMapInterleave interleave,
		CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
	CURRENT;
	NOTE("map %p %u %lu,%lu %lu %u,%u %u,%u\n", base, rank, dims[0], dims[1], strides[0], box[0], box[1], steps[0], steps[1]);
	return (uintptr_t)map % 64 || type != CU_TENSOR_MAP_DATA_TYPE_UINT16 || interleave || fill ||
		swizzle != CU_TENSOR_MAP_SWIZZLE_128B || promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
}
#endif

#if VERSION >= 12030
CUresult cuGraphAddDependencies_v2(CUgraph g, const CUgraphNode *from, const CUgraphNode *to, const CUgraphEdgeData *edge, size_t n) {
	CURRENT;
	NOTE("early edge\n");
	return g != HANDLE(8) || n != 1 || *from != HANDLE(21) || *to != HANDLE(22) || edge->to_port ||
		edge->from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC || edge->type != CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
}
#endif

// A stand-in for libnccl.so.2 over the stub driver, whose memory is the host's. It
// sums between processes through files in STUB_DIR, and notes its calls there.
// Built with -include nccl.h, it is held to NVIDIA's declarations and constants.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef NCCL_H_
typedef struct ncclComm *ncclComm_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t;
typedef void *cudaStream_t;
enum { ncclSuccess = 0, ncclUnhandledCudaError = 1, ncclSystemError = 2, ncclInvalidArgument = 4 };
enum { ncclSum = 0, ncclUint8 = 1, ncclFloat32 = 7 };
#endif

int cuMemGetInfo_v2(size_t *, size_t *);
int cuStreamSynchronize(void *);

struct ncclComm { int rank, ranks, sums, job; };

static __thread int group_depth;

#define NEED(condition) if (!(condition)) return ncclInvalidArgument
#define CURRENT if (cuMemGetInfo_v2(&(size_t){0}, &(size_t){0}) != 0) return ncclUnhandledCudaError

static int faulty(const char *call) { return getenv("STUB_FAULT") && strcmp(getenv("STUB_FAULT"), call) == 0; }

static void note(const char *call) {
	char path[4096];
	snprintf(path, sizeof path, "%s/calls-%d", getenv("STUB_DIR"), getpid());
	FILE *f = fopen(path, "a");
	fprintf(f, "%s ", call);
	fclose(f);
}

ncclResult_t ncclGetVersion(int *version) { *version = 22809; return ncclSuccess; }
const char *ncclGetErrorString(ncclResult_t r) { return "no good"; }
const char *ncclGetLastError(ncclComm_t comm) { return faulty("init") ? "no route" : ""; }

// An id is its maker's process id, and then bytes that show any being lost on the way.
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
	if (faulty("id")) return ncclUnhandledCudaError;
	for (size_t i = 0; i < sizeof *id; i++) id->internal[i] = i;
	memcpy(id, &(int){getpid()}, sizeof(int));
	return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
	CURRENT;
	NEED(0 <= rank && rank < ranks);
	for (size_t i = sizeof(int); i < sizeof id; i++) NEED(id.internal[i] == (char)i);
	if (faulty("init")) return ncclSystemError;
	if (faulty("stuck") && rank == 1) return ncclSystemError;
	if (faulty("stuck")) pause();
	*comm = malloc(sizeof **comm);
	**comm = (struct ncclComm){rank, ranks};
	memcpy(&(*comm)->job, &id, sizeof(int));
	note("init");
	return ncclSuccess;
}

static void term_path(char path[4096], ncclComm_t comm, int rank, const char *suffix) {
	snprintf(path, 4096, "%s/term-%d-%d-%d%s", getenv("STUB_DIR"), comm->job, comm->sums, rank, suffix);
}

// exchange publishes this rank's bytes, and returns those of all ranks, end to end.
static char *exchange(ncclComm_t comm, const void *send, size_t bytes) {
	char partial[4096], path[4096], *all = malloc(bytes * comm->ranks);
	term_path(partial, comm, comm->rank, ".partial");
	term_path(path, comm, comm->rank, "");
	FILE *f = fopen(partial, "w");
	if (fwrite(send, 1, bytes, f) != bytes || fclose(f) != 0 || rename(partial, path) != 0) abort();
	for (int rank = 0; rank < comm->ranks; rank++) {
		term_path(path, comm, rank, "");
		while (!(f = fopen(path, "r"))) usleep(1000);
		if (fread(all + rank * bytes, 1, bytes, f) != bytes) abort();
		fclose(f);
	}
	comm->sums++;
	return all;
}

// reduce sums the elements from first on of every rank's terms.
static void reduce(ncclComm_t comm, const void *send, size_t terms, float *sum, size_t first, size_t count) {
	float *all = (float *)exchange(comm, send, terms * sizeof(float));
	memset(sum, 0, count * sizeof(float));
	for (int rank = 0; rank < comm->ranks; rank++)
		for (size_t i = 0; i < count; i++) sum[i] += all[rank * terms + first + i];
	free(all);
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
	CURRENT;
	NEED(type == ncclFloat32 && op == ncclSum && cuStreamSynchronize(stream) == 0);
	char path[4096];
	snprintf(path, sizeof path, "%zu", count);
	note(path);
	if (faulty("sum")) return ncclSuccess;
	// Rank 1 has no kernel. The others queue a sum that would never end.
	if (faulty("kernel")) return comm->rank == 1 ? ncclUnhandledCudaError : ncclSuccess;

	reduce(comm, send, count, receive, 0, count);
	return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
	CURRENT;
	NEED(type == ncclUint8 && cuStreamSynchronize(stream) == 0);
	note("gather");
	char *all = exchange(comm, send, count);
	memcpy(receive, all, count * comm->ranks);
	free(all);
	return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void *send, void *receive, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
	CURRENT;
	NEED(type == ncclFloat32 && op == ncclSum && cuStreamSynchronize(stream) == 0);
	note("scatter");
	reduce(comm, send, count * comm->ranks, receive, count * comm->rank, count);
	return ncclSuccess;
}

ncclResult_t ncclGroupStart() { note("["); group_depth++; return ncclSuccess; }
ncclResult_t ncclGroupEnd() { CURRENT; note("]"); NEED(group_depth-- == 1); return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { CURRENT; note("destroy"); free(comm); return ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t comm) { CURRENT; note("abort"); free(comm); return ncclSuccess; }

/* As much of the CUDA runtime as PyTorch needs to make, copy and capture tensors, over the stand-in
 * driver: NVIDIA's own runtime starts only on NVIDIA's driver. Loaded before PyTorch, it takes the
 * place of these functions. A kernel is work that lags and computes nothing. */
#include <driver_types.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/stand_in/stand_in.h"

static _Thread_local int gpu;
static _Thread_local int last_error;
static bool unloading;

static void Unload(void) { unloading = true; }

static int Remember(int error) {
  if (error != 0 && error != cudaErrorNotReady) last_error = error;
  return error;
}

static int Start(void) {
  static bool started;
  if (unloading) return cudaErrorCudartUnloading;
  if (started) return 0;
  const int error = cuInit(0);
  started = error == 0;
  if (started) atexit(Unload);
  return error;
}

static int Enter(void) {
  static CUcontext contexts[8];
  int error = Start();
  if (error == 0 && contexts[gpu] == NULL) error = cuDevicePrimaryCtxRetain(&contexts[gpu], gpu);
  return error != 0 ? error : (int)cuCtxSetCurrent(contexts[gpu]);
}

/* The two interfaces number alike all the errors that matter here. */
#define FORWARD(signature, call)                       \
  int signature {                                      \
    const int error = Enter();                         \
    return Remember(error != 0 ? error : (int)(call)); \
  }

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
  const int error = last_error;
  last_error = 0;
  return error;
}

int cudaGetDeviceCount(int* count) {
  const int error = Start();
  return error != 0 ? error : (int)cuDeviceGetCount(count);
}

int cudaGetDevice(int* ordinal) {
  *ordinal = gpu;
  return Start();
}

int cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= StandInGet("devices")) return Remember(cudaErrorInvalidDevice);
  gpu = ordinal;
  return Enter();
}

static int Describe(struct cudaDeviceProp* properties, int ordinal) {
  *properties = (struct cudaDeviceProp){
      .totalGlobalMem = StandInGet("capacity"),
      .warpSize = 32,
      .maxThreadsPerBlock = 1024,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {0x7fffffff, 65535, 65535},
      .major = 9,
      .multiProcessorCount = 1,
      .maxThreadsPerMultiProcessor = 2048,
  };
  return cuDeviceGetName(properties->name, sizeof properties->name, ordinal);
}
FORWARD(cudaGetDeviceProperties(struct cudaDeviceProp* out, int ordinal), Describe(out, ordinal))
FORWARD(cudaGetDeviceProperties_v2(struct cudaDeviceProp* out, int ordinal), Describe(out, ordinal))

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return 0;
}

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                     unsigned long long flags, void* status) {
  return cuGetProcAddress(name, function, (int)version, flags, status);
}

int cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                            void* status) {
  return cuGetProcAddress(name, function, CUDA_VERSION, flags, status);
}

static int EnablePeerAccess(int owner) {
  CUcontext context = NULL;
  const int error = cuDevicePrimaryCtxRetain(&context, owner);
  return error != 0 ? error : (int)cuCtxEnablePeerAccess(context, 0);
}
FORWARD(cudaDeviceEnablePeerAccess(int owner, unsigned flags), EnablePeerAccess(owner))
FORWARD(cudaDeviceCanAccessPeer(int* can, int ordinal, int owner),
        cuDeviceCanAccessPeer(can, ordinal, owner))
FORWARD(cudaMemcpyPeerAsync(CUdeviceptr to, int to_gpu, CUdeviceptr from, int from_gpu, size_t size,
                            CUstream stream),
        cuMemcpyPeerAsync(to, NULL, from, NULL, size, stream))

FORWARD(cudaDriverGetVersion(int* version), cuDriverGetVersion(version))
FORWARD(cudaDeviceSynchronize(void), cuCtxSynchronize())
FORWARD(cudaDeviceGetAttribute(int* value, int which, int ordinal),
        cuDeviceGetAttribute(value, which, ordinal))

FORWARD(cudaMemGetInfo(size_t* free, size_t* total), cuMemGetInfo(free, total))
FORWARD(cudaMalloc(CUdeviceptr* address, size_t size), cuMemAlloc(address, size))
FORWARD(cudaFree(CUdeviceptr address), address == 0              ? 0
                                       : cuCtxSynchronize() != 0 ? cudaErrorUnknown
                                                                 : (int)cuMemFree(address))
FORWARD(cudaMemsetAsync(CUdeviceptr to, int value, size_t size, CUstream stream),
        cuMemsetD8Async(to, value, size, stream))
FORWARD(cudaMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, int kind, CUstream stream),
        kind == cudaMemcpyHostToDevice   ? cuMemcpyHtoDAsync(to, (void*)from, size, stream)
        : kind == cudaMemcpyDeviceToHost ? cuMemcpyDtoHAsync((void*)to, from, size, stream)
                                         : cuMemcpyDtoDAsync(to, from, size, stream))

static CUmemoryPool DefaultPool(int ordinal) {
  static CUmemoryPool pools[8];
  const CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
  };
  if (pools[ordinal] == NULL) cuMemPoolCreate(&pools[ordinal], &properties);
  return pools[ordinal];
}
FORWARD(cudaDeviceGetDefaultMemPool(CUmemoryPool* pool, int ordinal),
        !(*pool = DefaultPool(ordinal)))
FORWARD(cudaMemPoolSetAttribute(CUmemoryPool pool, int which, void* value),
        cuMemPoolSetAttribute(pool, which, value))
FORWARD(cudaMemPoolGetAttribute(CUmemoryPool pool, int which, void* value),
        cuMemPoolGetAttribute(pool, which, value))
FORWARD(cudaMemPoolTrimTo(CUmemoryPool pool, size_t keep), cuMemPoolTrimTo(pool, keep))
FORWARD(cudaDeviceGetGraphMemAttribute(int ordinal, int which, void* value),
        cuDeviceGetGraphMemAttribute(ordinal, which, value))
FORWARD(cudaDeviceSetGraphMemAttribute(int ordinal, int which, void* value),
        cuDeviceSetGraphMemAttribute(ordinal, which, value))
FORWARD(cudaMallocAsync(CUdeviceptr* address, size_t size, CUstream stream),
        cuMemAllocFromPoolAsync(address, size, DefaultPool(gpu), stream))
FORWARD(cudaFreeAsync(CUdeviceptr address, CUstream stream), cuMemFreeAsync(address, stream))

FORWARD(cudaStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority),
        cuStreamCreateWithPriority(stream, flags, priority))
FORWARD(cudaStreamCreateWithFlags(CUstream* stream, unsigned flags), cuStreamCreate(stream, flags))
FORWARD(cudaStreamQuery(CUstream stream), cuStreamQuery(stream))
FORWARD(cudaStreamSynchronize(CUstream stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags),
        cuStreamWaitEvent(stream, event, flags))
FORWARD(cudaEventCreateWithFlags(CUevent* event, unsigned flags),
        cuEventCreate(event, flags & ~cudaEventInterprocess))
FORWARD(cudaEventDestroy(CUevent event), cuEventDestroy(event))
FORWARD(cudaEventRecord(CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags),
        flags == 0 ? (int)cuEventRecord(event, stream) : cudaErrorNotSupported)
FORWARD(cudaEventQuery(CUevent event), cuEventQuery(event))
FORWARD(cudaEventSynchronize(CUevent event), cuEventSynchronize(event))

/* No event of the stand-in reaches another process. So one is finished before it is sent, and
 * arrives as a new one that has no work. */
FORWARD(cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, CUevent event),
        cuEventSynchronize(event))
FORWARD(cudaIpcOpenEventHandle(CUevent* event, cudaIpcEventHandle_t handle),
        cuEventCreate(event, CU_EVENT_DISABLE_TIMING))

FORWARD(cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode),
        cuThreadExchangeStreamCaptureMode(mode))
FORWARD(cudaStreamBeginCapture(CUstream stream, int mode), cuStreamBeginCapture(stream, mode))
FORWARD(cudaStreamEndCapture(CUstream stream, CUgraph* graph), cuStreamEndCapture(stream, graph))
FORWARD(cudaStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status),
        cuStreamIsCapturing(stream, status))
FORWARD(cudaStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                 CUgraph* graph),
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, NULL, NULL, NULL))
FORWARD(cudaStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                    CUgraph* graph),
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, NULL, NULL, NULL))
FORWARD(cudaGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long flags),
        cuGraphInstantiateWithFlags(executable, graph, flags))
FORWARD(cudaGraphLaunch(CUgraphExec executable, CUstream stream), cuGraphLaunch(executable, stream))
FORWARD(cudaGraphDestroy(CUgraph graph), cuGraphDestroy(graph))
FORWARD(cudaGraphExecDestroy(CUgraphExec executable), cuGraphExecDestroy(executable))

/* PyTorch asks only to warn of an empty graph. */
int cudaGraphGetNodes(CUgraph graph, void* nodes, size_t* count) {
  *count = 1;
  return 0;
}

/* What nvcc makes of kernel<<<grid, block, shared, stream>>>(...). */
static _Thread_local CUstream launching;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, CUstream stream) {
  launching = stream;
  return 0;
}

int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, CUstream* stream) {
  *stream = launching;
  return 0;
}

int __cudaGetKernel(void** kernel, void* function) {
  *kernel = function;
  return 0;
}

FORWARD(__cudaLaunchKernel(void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                           CUstream stream),
        (StandInLaunch(stream, 0, 0), 0))
FORWARD(cudaLaunchKernel(void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                         CUstream stream),
        (StandInLaunch(stream, 0, 0), 0))

/* As much of cuBLAS as makes PyTorch set a handle up, for which it allocates a workspace. */
static void* blas_workspace;

int cublasCreate_v2(void** handle) {
  *handle = malloc(1);
  return 0;
}
int cublasSetStream_v2(void* handle, CUstream stream) { return 0; }
int cublasSetMathMode(void* handle, int mode) { return 0; }
int cublasSetWorkspace_v2(void* handle, void* workspace, size_t size) {
  blas_workspace = workspace;
  return 0;
}
void* StandInBlasWorkspace(void) { return blas_workspace; }

#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "core/provider/provider.h"

namespace memweir::cuda {

// Each entry point, with the version of the signature that we use: never the driver's own, since
// some gain arguments under the same name.
#define MW_FOR_EACH_CUDA_FUNCTION(X)        \
  X(CtxGetCurrent, 4000)                    \
  X(CtxGetDevice, 2000)                     \
  X(CtxGetId, 12000)                        \
  X(CtxPopCurrent, 4000)                    \
  X(CtxPushCurrent, 4000)                   \
  X(CtxSynchronize, 2000)                   \
  X(DeviceCanAccessPeer, 4000)              \
  X(DeviceGet, 2000)                        \
  X(DeviceGetAttribute, 2000)               \
  X(DeviceGetCount, 2000)                   \
  X(DeviceGetName, 2000)                    \
  X(DevicePrimaryCtxGetState, 7000)         \
  X(DevicePrimaryCtxRelease, 11000)         \
  X(DevicePrimaryCtxRetain, 7000)           \
  X(DeviceTotalMem, 3020)                   \
  X(EventCreate, 2000)                      \
  X(EventDestroy, 4000)                     \
  X(EventQuery, 2000)                       \
  X(EventRecord, 2000)                      \
  X(GetErrorName, 6000)                     \
  X(GetErrorString, 6000)                   \
  X(GraphRetainUserObject, 11030)           \
  X(MemAddressFree, 10020)                  \
  X(MemAddressReserve, 10020)               \
  X(MemAlloc, 3020)                         \
  X(MemAllocFromPoolAsync, 11020)           \
  X(MemCreate, 10020)                       \
  X(MemFree, 3020)                          \
  X(MemFreeAsync, 11020)                    \
  X(MemFreeHost, 2000)                      \
  X(MemGetAllocationGranularity, 10020)     \
  X(MemGetInfo, 3020)                       \
  X(MemHostAlloc, 2020)                     \
  X(MemHostRegister, 6050)                  \
  X(MemHostUnregister, 4000)                \
  X(MemMap, 10020)                          \
  X(MemPoolCreate, 11020)                   \
  X(MemPoolDestroy, 11020)                  \
  X(MemPoolGetAttribute, 11020)             \
  X(MemPoolSetAccess, 11020)                \
  X(MemPoolSetAttribute, 11020)             \
  X(MemPoolTrimTo, 11020)                   \
  X(MemRelease, 10020)                      \
  X(MemSetAccess, 10020)                    \
  X(MemUnmap, 10020)                        \
  X(MemcpyDtoHAsync, 3020)                  \
  X(MemcpyHtoDAsync, 3020)                  \
  X(MemsetD8Async, 3020)                    \
  X(StreamCreate, 2000)                     \
  X(StreamDestroy, 4000)                    \
  X(StreamGetCaptureInfo, 11030)            \
  X(StreamGetCtx, 9020)                     \
  X(StreamGetId, 12000)                     \
  X(StreamIsCapturing, 10000)               \
  X(StreamQuery, 2000)                      \
  X(StreamSynchronize, 2000)                \
  X(StreamWaitEvent, 3020)                  \
  X(ThreadExchangeStreamCaptureMode, 10010) \
  X(UserObjectCreate, 11030)                \
  X(UserObjectRelease, 11030)

// Only sharing needs these. Where a driver lacks one, it gives CUDA_ERROR_NOT_SUPPORTED.
#define MW_FOR_EACH_CUDA_SHARING_FUNCTION(X) \
  X(DeviceGetUuid, 11040)                    \
  X(MemExportToShareableHandle, 10020)       \
  X(MemImportFromShareableHandle, 10020)

struct [[nodiscard]] Result {
  [[nodiscard]] bool ok() const { return code == CUDA_SUCCESS; }
  // A fault in a kernel, or a reset, after which the context can do nothing more.
  [[nodiscard]] bool ruins_context() const;
  Status status() const noexcept;
  void Check() const;

  CUresult code = CUDA_SUCCESS;
  const char* function = "";
};

// False once the process has begun to exit, and in a forked child. Even a query may crash then, so
// every call fails without reaching the driver, and what we hold is leaked on purpose. Whoever
// takes a mutex of this back end asks first: a child may have inherited it locked.
bool Usable() noexcept;

template <class Function>
struct Entry;

template <class... Parameters>
struct Entry<CUresult (*)(Parameters...)> {
  Result operator()(Parameters... arguments) const noexcept {
    return {Usable() ? address(arguments...) : CUDA_ERROR_DEINITIALIZED, name};
  }

  CUresult (*address)(Parameters...) = nullptr;
  const char* name = "";
};

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares that name.
#define MW_ENTRY(name, version) Entry<PFN_cu##name##_v##version> name;
  MW_FOR_EACH_CUDA_FUNCTION(MW_ENTRY)
  MW_FOR_EACH_CUDA_SHARING_FUNCTION(MW_ENTRY)
#undef MW_ENTRY
  Entry<CUresult (*)(CUcontext, CUevent)> CtxRecordEvent;   // Null before CUDA 12.5.
  Entry<CUresult (*)(CUstream, void**)> StreamGetGreenCtx;  // Null before CUDA 12.4.
  int device_count = 0;
};

// Loads and initialises the driver, once. Throws an error that says why it cannot be used.
const Driver& LoadDriver();
// Only after that has succeeded.
const Driver& Cu() noexcept;

inline CUstream AsStream(uint64_t handle) {
  return reinterpret_cast<CUstream>(handle);  // NOLINT(performance-no-int-to-ptr)
}
inline uint64_t AsHandle(CUstream stream) { return reinterpret_cast<uint64_t>(stream); }

inline constexpr uint64_t kLegacyStream = 1;
inline constexpr uint64_t kPerThreadStream = 2;

}  // namespace memweir::cuda

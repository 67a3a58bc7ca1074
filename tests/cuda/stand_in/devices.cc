// Devices, their primary contexts, and the driver's entry points by name.
#include <cstdio>

#include "tests/cuda/stand_in/driver.h"
#include "tests/cuda/stand_in/stand_in.h"

// cuda.h declares each of these in some releases only.
// NOLINTBEGIN(readability-redundant-declaration)
extern "C" {
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context);
CUresult cuCtxSynchronize_v2(CUcontext context);
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                   const CUgraphNode**, size_t*);
}
// NOLINTEND(readability-redundant-declaration)

namespace stand_in {
namespace {

constexpr uint64_t kFirstContext = 0x0800'0000;

void* InstantQuery(std::string_view name) {
  if (name == "cuStreamGetId") {
    return reinterpret_cast<void*>(+[](uintptr_t stream, unsigned long long* id) {
      *id = stream / 64;
      return CUDA_SUCCESS;
    });
  }
  if (name != "cuStreamIsCapturing") return nullptr;
  return reinterpret_cast<void*>(+[](CUstream /*stream*/, CUstreamCaptureStatus* status) {
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  });
}

struct Signature {
  std::string_view name;
  int since;
  void* function;
};

#define SINCE(version, name) {#name, version, reinterpret_cast<void*>(&(name))}
#define VARIANT(version, name, suffix) {#name, version, reinterpret_cast<void*>(&name##suffix)}

// The versions are those of cudaTypedefs.h. A later signature follows an earlier one.
std::vector<Signature> Signatures() {
  return {
      SINCE(2000, cuInit),
      SINCE(2020, cuDriverGetVersion),
      SINCE(12000, cuGetProcAddress),
      SINCE(6000, cuGetErrorName),
      SINCE(6000, cuGetErrorString),
      SINCE(2000, cuDeviceGetCount),
      SINCE(2000, cuDeviceGet),
      SINCE(2000, cuDeviceGetName),
      VARIANT(11040, cuDeviceGetUuid, _v2),
      SINCE(2000, cuDeviceGetAttribute),
      SINCE(3020, cuDeviceTotalMem),
      SINCE(4000, cuDeviceCanAccessPeer),
      SINCE(7000, cuDevicePrimaryCtxRetain),
      SINCE(11000, cuDevicePrimaryCtxRelease),
      SINCE(7000, cuDevicePrimaryCtxGetState),
      SINCE(11000, cuDevicePrimaryCtxReset),
      SINCE(4000, cuCtxGetCurrent),
      SINCE(4000, cuCtxSetCurrent),
      SINCE(4000, cuCtxPushCurrent),
      SINCE(4000, cuCtxPopCurrent),
      SINCE(2000, cuCtxGetDevice),
      SINCE(12000, cuCtxGetId),
      VARIANT(13000, cuCtxGetDevice, _v2),
      SINCE(2000, cuCtxSynchronize),
      VARIANT(13000, cuCtxSynchronize, _v2),
      SINCE(12050, cuCtxRecordEvent),
      SINCE(4000, cuCtxEnablePeerAccess),
      SINCE(12040, cuGreenCtxCreate),
      SINCE(12040, cuCtxFromGreenCtx),
      SINCE(12040, cuStreamGetGreenCtx),
      SINCE(4000, cuMemcpyPeerAsync),
      SINCE(3020, cuMemGetInfo),
      SINCE(3020, cuMemAlloc),
      SINCE(3020, cuMemFree),
      SINCE(2020, cuMemHostAlloc),
      SINCE(2000, cuMemFreeHost),
      SINCE(6050, cuMemHostRegister),
      SINCE(4000, cuMemHostUnregister),
      SINCE(10020, cuMemGetAllocationGranularity),
      SINCE(10020, cuMemAddressReserve),
      SINCE(10020, cuMemAddressFree),
      SINCE(10020, cuMemCreate),
      SINCE(10020, cuMemRelease),
      SINCE(10020, cuMemExportToShareableHandle),
      SINCE(10020, cuMemImportFromShareableHandle),
      SINCE(10020, cuMemMap),
      SINCE(10020, cuMemUnmap),
      SINCE(10020, cuMemSetAccess),
      SINCE(11020, cuMemPoolCreate),
      SINCE(11020, cuMemPoolDestroy),
      SINCE(11020, cuMemPoolSetAttribute),
      SINCE(11020, cuMemPoolGetAttribute),
      SINCE(11020, cuMemPoolSetAccess),
      SINCE(11020, cuMemPoolTrimTo),
      SINCE(11020, cuMemAllocFromPoolAsync),
      SINCE(11020, cuMemFreeAsync),
      SINCE(11040, cuDeviceGetGraphMemAttribute),
      SINCE(11040, cuDeviceSetGraphMemAttribute),
      SINCE(3020, cuMemcpyHtoDAsync),
      SINCE(3020, cuMemcpyDtoHAsync),
      SINCE(3020, cuMemcpyDtoDAsync),
      SINCE(3020, cuMemcpyHtoD),
      SINCE(3020, cuMemcpyDtoH),
      SINCE(3020, cuMemcpyDtoD),
      SINCE(3020, cuMemsetD8),
      SINCE(3020, cuMemsetD8Async),
      SINCE(3020, cuMemGetAddressRange),
      SINCE(5050, cuStreamCreateWithPriority),
      SINCE(2000, cuStreamCreate),
      SINCE(4000, cuStreamDestroy),
      SINCE(12000, cuStreamGetId),
      SINCE(9020, cuStreamGetCtx),
      VARIANT(12050, cuStreamGetCtx, _v2),
      SINCE(2000, cuStreamQuery),
      SINCE(2000, cuStreamSynchronize),
      SINCE(3020, cuStreamWaitEvent),
      SINCE(11070, cuStreamWaitValue32),
      SINCE(2000, cuEventCreate),
      SINCE(4000, cuEventDestroy),
      SINCE(2000, cuEventRecord),
      SINCE(2000, cuEventQuery),
      SINCE(2000, cuEventSynchronize),
      SINCE(10010, cuThreadExchangeStreamCaptureMode),
      SINCE(10000, cuStreamIsCapturing),
      VARIANT(11030, cuStreamGetCaptureInfo, _v2),
      VARIANT(12030, cuStreamGetCaptureInfo, _v3),
      SINCE(10010, cuStreamBeginCapture),
      SINCE(10000, cuStreamEndCapture),
      SINCE(11040, cuGraphInstantiateWithFlags),
      SINCE(10000, cuGraphLaunch),
      SINCE(10000, cuGraphDestroy),
      SINCE(10000, cuGraphExecDestroy),
      SINCE(11030, cuUserObjectCreate),
      SINCE(11030, cuUserObjectRelease),
      SINCE(11030, cuGraphRetainUserObject),
  };
}

struct ErrorText {
  const char* name;
  const char* meaning;
};

#define ERROR_TEXT(name, meaning) \
  case CUDA_ERROR_##name:         \
    return { "CUDA_ERROR_" #name, meaning }

ErrorText TextOf(CUresult error) {
  switch (error) {
    ERROR_TEXT(INVALID_VALUE, "invalid argument");
    ERROR_TEXT(OUT_OF_MEMORY, "out of memory");
    ERROR_TEXT(NOT_INITIALIZED, "not initialized");
    ERROR_TEXT(DEINITIALIZED, "the driver is shutting down");
    ERROR_TEXT(NO_DEVICE, "no device");
    ERROR_TEXT(INVALID_DEVICE, "invalid device ordinal");
    ERROR_TEXT(INVALID_CONTEXT, "invalid context");
    ERROR_TEXT(INVALID_HANDLE, "invalid handle");
    ERROR_TEXT(ECC_UNCORRECTABLE, "uncorrectable ECC error");
    ERROR_TEXT(NOT_READY, "not ready");
    ERROR_TEXT(ILLEGAL_ADDRESS, "an illegal memory access");
    ERROR_TEXT(LAUNCH_TIMEOUT, "a launch timed out");
    ERROR_TEXT(LAUNCH_FAILED, "a launch failed");
    ERROR_TEXT(HOST_MEMORY_ALREADY_REGISTERED, "the memory is registered already");
    ERROR_TEXT(TOO_MANY_PEERS, "too many peers");
    ERROR_TEXT(NOT_PERMITTED, "not permitted");
    ERROR_TEXT(NOT_SUPPORTED, "not supported");
    ERROR_TEXT(SYSTEM_DRIVER_MISMATCH, "the driver does not match the kernel module");
    ERROR_TEXT(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture");
    ERROR_TEXT(STREAM_CAPTURE_INVALIDATED, "the capture was invalidated");
    ERROR_TEXT(STREAM_CAPTURE_ISOLATION, "a dependency crosses the capture's boundary");
    ERROR_TEXT(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture");
    ERROR_TEXT(CAPTURED_EVENT, "the event was recorded in a capture");
    ERROR_TEXT(UNKNOWN, "unknown error");
    case CUDA_SUCCESS:
      return {"CUDA_SUCCESS", "no error"};
    default:
      Refuse(CUDA_ERROR_INVALID_VALUE);
  }
}

int64_t Attribute(CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return Setting("virtual_memory");
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return Setting("memory_pools");
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return Setting("rdma");
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return Setting("host_pages");
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return Setting("exports");
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
      return Setting("numa_node");
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return Setting("integrated");
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
      return Setting("host_register");
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
      return Setting("read_only_register");
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
      return Setting("host_pointer_for_registered");
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
      return 1;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return 1 + device;
    default:
      return 0;
  }
}

template <typename Handle, typename Object>
void EndAllOf(CUdevice device, Handles<Handle, Object>& handles) {
  for (const auto& [number, object] : std::map(handles.live)) {
    if (object->device == device) handles.End(reinterpret_cast<Handle>(number));
  }
}

void ResetContext(CUdevice device) {
  ++DeviceAt(device).resets;
  ForbidWhileContextCaptures(device);
  if (!HasFinished(DeviceAt(device).all_work)) RecordViolation("resets a context that has work");
  EndAllOf(device, State().streams);
  EndAllOf(device, State().events);
  DeviceAt(device).default_streams.clear();
  for (const auto& [address, mapping] : std::map(State().mappings)) {
    if (mapping.origin == Mapping::kAllocated && mapping.storage->device == device) {
      FreeDeviceMemory(address);
    }
  }
}

void Push(CUcontext context) {
  Thread& thread = ThisThread();
  Require(thread.depth < thread.contexts.size(), "contexts are pushed and never popped");
  DeviceOf(context);
  thread.contexts[thread.depth] = context;
  ++thread.depth;
}

CUcontext CurrentContext() {
  const Thread& thread = ThisThread();
  return thread.depth == 0 ? nullptr : thread.contexts[thread.depth - 1];
}

}  // namespace

Device& DeviceAt(CUdevice device) {
  Require(device >= 0 && device < Setting("devices") && device < kMaxDevices,
          "there is no such device", CUDA_ERROR_INVALID_DEVICE);
  return State().devices[static_cast<size_t>(device)];
}

Device& SoundDevice(CUdevice device) {
  Device& found = DeviceAt(device);
  if (found.sticky_error != CUDA_SUCCESS) Refuse(found.sticky_error);
  return found;
}

CUcontext ContextOf(CUdevice device, bool green) {
  return reinterpret_cast<CUcontext>(kFirstContext + 64 * static_cast<uint64_t>(device) +
                                     (green ? 32 : 0));
}

bool GreenIsCurrent() { return CurrentContext() == ContextOf(CurrentDevice(), /*green=*/true); }

CUdevice DeviceOf(CUcontext context) {
  CUdevice device = 0;
  while (device < kMaxDevices && ContextOf(device) != context &&
         ContextOf(device, /*green=*/true) != context) {
    ++device;
  }
  Require(device < kMaxDevices && DeviceAt(device).retained > 0,
          "it needs a context that is current and retained", CUDA_ERROR_INVALID_CONTEXT);
  return device;
}

CUdevice CurrentDevice() {
  const CUdevice device = DeviceOf(CurrentContext());
  SoundDevice(device);
  return device;
}

extern "C" {

CUresult cuInit(unsigned flags) {
  return Enter(__func__, Kind::kBeforeInit, [&] {
    Require(flags == 0, "unknown flags");
    if (Setting("devices") == 0) Refuse(CUDA_ERROR_NO_DEVICE);
    Initialize();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return Enter(__func__, Kind::kBeforeInit,
               [&] { *version = static_cast<int>(Setting("version")); });
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  return Enter(__func__, Kind::kBeforeInit, [&] {
    Require(Setting("version") >= 12000, "too new for this driver", CUDA_ERROR_NOT_SUPPORTED);
    Require(flags <= CU_GET_PROC_ADDRESS_LEGACY_STREAM, "the stand-in has no per-thread variants");
    if (version > Setting("version")) Refuse(CUDA_ERROR_INVALID_VALUE);
    *function = nullptr;
    auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const Signature& signature : Signatures()) {
      if (signature.name != name) continue;
      if (signature.since <= version) *function = signature.function;
      outcome =
          *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (outcome == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND && Setting("placeholders") != 0) {
      *function = reinterpret_cast<void*>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
      outcome = CU_GET_PROC_ADDRESS_SUCCESS;
    }
    if (void* instant = Setting("instant_queries") != 0 ? InstantQuery(name) : nullptr)
      *function = instant;
    if (status != nullptr) *status = outcome;
  });
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = nullptr;
  return Enter(__func__, Kind::kBeforeInit, [&] { *name = TextOf(error).name; });
}

CUresult cuGetErrorString(CUresult error, const char** meaning) {
  *meaning = nullptr;
  return Enter(__func__, Kind::kBeforeInit, [&] { *meaning = TextOf(error).meaning; });
}

CUresult cuDeviceGetCount(int* count) {
  return Enter(__func__, [&] { *count = static_cast<int>(Setting("devices")); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return Enter(__func__, [&] {
    if (ordinal < 0 || ordinal >= Setting("devices")) Refuse(CUDA_ERROR_INVALID_DEVICE);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return Enter(__func__, [&] {
    DeviceAt(device);
    std::snprintf(name, static_cast<size_t>(capacity), "Stand-in GPU %d", device);
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return Enter(__func__, [&] {
    DeviceAt(device);
    *uuid = {{static_cast<char>(1 + device)}};
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return Enter(__func__, [&] {
    DeviceAt(device);
    *value = static_cast<int>(Attribute(attribute, device));
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return Enter(__func__, [&] {
    DeviceAt(device);
    *bytes = SizeSetting("capacity");
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return Enter(__func__, [&] {
    *can = &DeviceAt(device) != &DeviceAt(peer) && Setting("peers") != 0 ? 1 : 0;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return Enter(__func__, [&] {
    if (DeviceAt(device).retained == 0) ForbidUnsafeCall();
    ++DeviceAt(device).retained;
    *context = ContextOf(device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return Enter(__func__, [&] {
    Require(DeviceAt(device).retained > 0, "it is not retained", CUDA_ERROR_INVALID_CONTEXT);
    if (--DeviceAt(device).retained == 0) ResetContext(device);
  });
}

// As if someone used the context again at once, which brings it back under the same handle.
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return Enter(__func__, [&] { ResetContext(device); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return Enter(__func__, [&] {
    *active = DeviceAt(device).retained > 0 ? 1 : 0;
    *flags = 0;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Enter(__func__, [&] { *context = CurrentContext(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return Enter(__func__, [&] {
    if (ThisThread().depth > 0) --ThisThread().depth;
    if (context != nullptr) Push(context);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return Enter(__func__, [&] { Push(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return Enter(__func__, [&] {
    Require(ThisThread().depth > 0, "no context is current", CUDA_ERROR_INVALID_CONTEXT);
    if (context != nullptr) *context = CurrentContext();
    --ThisThread().depth;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return Enter(__func__, [&] {
    if (context == nullptr && ThisThread().depth == 0) Refuse(CUDA_ERROR_INVALID_CONTEXT);
    *device = DeviceOf(context ? context : CurrentContext());
  });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return Enter(__func__, [&] {
    const CUdevice device = DeviceOf(context ? context : CurrentContext());
    *id = (DeviceAt(device).resets * kMaxDevices) + static_cast<uint64_t>(device);
  });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxSynchronize_v2(CUcontext context) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    const CUdevice device = DeviceOf(context ? context : CurrentContext());
    ForbidWhileContextCaptures(device);
    Await(SoundDevice(device).all_work);
    ++State().counts.device_waits;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned flags) {
  return Enter(__func__, [&] {
    const unsigned bit = 1U << CurrentDevice();
    Require(flags == 0 && DeviceOf(owner) != CurrentDevice() && Setting("peers") != 0,
            "the devices are not peers", CUDA_ERROR_INVALID_DEVICE);
    if ((Setting("refused_peers") & bit) != 0) Refuse(CUDA_ERROR_TOO_MANY_PEERS);
    unsigned& enabled = DeviceAt(DeviceOf(owner)).enabled_peers;
    if ((enabled & bit) != 0) Refuse(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    enabled |= bit;
  });
}

// It has no resources to divide, and retains the primary context as a real one does.
CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned flags) {
  return Enter(__func__, [&] {
    Require(flags == CU_GREEN_CTX_DEFAULT_STREAM, "the default stream's flag is required");
    ++DeviceAt(device).retained;
    *green = reinterpret_cast<CUgreenCtx>(ContextOf(device, /*green=*/true));
  });
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  return Enter(__func__, [&] {
    *context = ContextOf(DeviceOf(reinterpret_cast<CUcontext>(green)), /*green=*/true);
  });
}

void StandInSetStickyError(CUdevice device, CUresult error) {
  Control(__func__, [&] { DeviceAt(device).sticky_error = error; });
}

}  // extern "C"
}  // namespace stand_in

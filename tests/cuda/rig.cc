#include "tests/cuda/rig.h"

#include <utility>

namespace memweir::test {

void Must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  throw std::runtime_error("the driver gave error " + std::to_string(result));
}

Current::Current(CUdevice gpu) {
  CUcontext context = nullptr;
  Must(cuInit(0));
  Must(cuDevicePrimaryCtxRetain(&context, gpu));
  Must(cuCtxPushCurrent(context));
}

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  Must(cuCtxGetCurrent(&context));
  return context;
}

Lane::Lane(const Device& device, Way way, unsigned flags, CUdevice gpu)
    : device_(device), owns_handle_(true) {
  {
    const Current current(gpu);
    Must(cuStreamCreate(&handle_, flags));
  }
  Name(way);
}

Lane::Lane(const Device& device, Way way, CUstream special) : device_(device), handle_(special) {
  Name(way);
}

void Lane::Name(Way way) {
  const auto number = reinterpret_cast<uint64_t>(handle_);
  if (way == Way::kNative) {
    native_ = number;
  } else {
    wrapped_ = MW_CALL(Stream_Create, .device = device_, .native = number).stream;
  }
}

Lane::~Lane() {
  Finish();
  Destroy();
}

void Lane::Destroy() {
  if (wrapped_ != nullptr) MW_TRY(Stream_Destroy, .stream = std::exchange(wrapped_, nullptr));
  if (std::exchange(owns_handle_, false)) cuStreamDestroy(handle_);
}

Error Lane::TryAllocate(uint64_t size, Buffer& buffer, uint64_t capture_group) const {
  auto args = MW_ARGS(Device_Allocate, .device = device_, .size = size, .stream = wrapped_,
                      .native_stream = native_, .capture_group = capture_group);
  Error error(MW_GetApi()->MW_Device_Allocate(&args));
  buffer = Buffer(args.buffer);
  return error;
}

Buffer Lane::Allocate(uint64_t size, uint64_t capture_group) const {
  Buffer buffer;
  const Error error = TryAllocate(size, buffer, capture_group);
  if (!error.ok()) throw std::runtime_error(error.message());
  return buffer;
}

void Lane::Free(Buffer& buffer) const {
  MW_CALL(Buffer_Free, .buffer = buffer.Release(), .stream = wrapped_, .native_stream = native_);
}

Error Lane::TryRecordUse(const Buffer& buffer, bool wait) const {
  return MW_TRY(Buffer_RecordUse, .buffer = buffer, .stream = wrapped_, .native_stream = native_,
                .wait = wait);
}

void Lane::Use(const Buffer& buffer, bool wait) {
  const Error error = TryRecordUse(buffer, wait);
  if (!error.ok()) throw std::runtime_error(error.message());
  Touch(buffer);
}

void Lane::Touch(const Buffer& buffer) {
  const auto info = buffer.Info();
  last_ticket_ = std::max(last_ticket_, StandInLaunch(handle_, info.address, info.size));
}

uint64_t Lane::CycleBusy(uint64_t size, uint64_t capture_group) {
  Buffer buffer = Allocate(size, capture_group);
  const uint64_t address = buffer.Address();
  Touch(buffer);
  Free(buffer);
  return address;
}

void OrderAfter(const Lane& later, const Lane& earlier) {
  const Current current;
  CUevent event = nullptr;
  Must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  Must(cuEventRecord(event, earlier.handle()));
  Must(cuStreamWaitEvent(later.handle(), event, 0));
  Must(cuEventDestroy(event));
}

Capture::Capture(const Lane& lane, CUstreamCaptureMode mode) : capturing_(lane.handle()) {
  Must(cuStreamBeginCapture(capturing_, mode));
}

Capture::~Capture() {
  if (capturing_ != nullptr) cuStreamEndCapture(capturing_, &graph_);
  DestroyGraph();
  DestroyExecutable();
}

bool Capture::End() {
  return cuStreamEndCapture(std::exchange(capturing_, nullptr), &graph_) == CUDA_SUCCESS &&
         cuGraphInstantiateWithFlags(&executable_, graph_, 0) == CUDA_SUCCESS;
}

void Capture::Launch(const Lane& lane) const { Must(cuGraphLaunch(executable_, lane.handle())); }

void Capture::DestroyGraph() {
  if (graph_ != nullptr) cuGraphDestroy(std::exchange(graph_, nullptr));
}

void Capture::DestroyExecutable() {
  if (executable_ != nullptr) cuGraphExecDestroy(std::exchange(executable_, nullptr));
}

}  // namespace memweir::test

#include "bindings/torch/cuda/gpu.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>

#include <array>
#include <utility>

#include "bindings/torch/cuda/sharing.h"
#include "capi/frameworks/limits.h"

namespace memweir::shim {
namespace {

// PyTorch's blocks are aligned to this within their segments.
constexpr uint64_t kSegmentAlignment = 512;

// PyTorch is not compiled for per-thread default streams.
uint64_t ToNative(cudaStream_t stream) {
  return stream != nullptr ? reinterpret_cast<uintptr_t>(stream) : MW_CUDA_STREAM_LEGACY;
}

std::string NameOf(DeviceIndex gpu) { return "cuda:" + std::to_string(gpu); }

// This is a bare list, since a thread's tensors may be freed after its containers are destroyed.
struct CompileContext {
  std::string text;
  CompileContext* outer;
};
thread_local CompileContext* compiling = nullptr;

}  // namespace

void Gpu::Open() {
  const std::scoped_lock lock(opening_);
  if (is_open()) return;
  if (device_ == nullptr) device_ = MW_CALL(Device_Open, .name = NameOf(index_).c_str()).device;
  MW_Account* account = MW_CALL(Account_Create, .device = device_, .name = "torch").account;
  // PYTORCH_CUDA_ALLOC_CONF may have set one.
  if (const double fraction = native_.getMemoryFraction(index_); fraction < 1) {
    frameworks::LimitToFraction(device_, account, fraction);
    memory_fraction_ = fraction;
  }
  account_ = account;
}

// The cache is tried alone first. Only a miss can change the reserved bytes, so only a miss pays
// for reading them.
void* Gpu::AllocateTensor(const Request& request) {
  MW_Device* pool = device();
  auto args = MW_ARGS(Device_Allocate, .device = pool, .size = request.size, .account = account_,
                      .cached_only = true, .native_stream = ToNative(request.stream),
                      .capture_group = request.capture_group, .heap = request.heap);
  if (const frameworks::OwnedError error(MW_GetApi()->MW_Device_Allocate(&args)); error) {
    frameworks::Throw(error);
  }
  const bool missed = args.buffer == nullptr;
  if (missed) [[unlikely]] {
    scopes_.ForgetFailedCaptures();
    CollectSentTensors();
    args.cached_only = false;
    args.reclaim = [](void* self) { static_cast<Gpu*>(self)->Reclaim(/*synchronize=*/false); };
    args.reclaim_context = this;
    args = frameworks::Call(MW_GetApi()->MW_Device_Allocate, args);
  }
  return Keep(args, request.stream, missed);
}

[[gnu::always_inline]] inline void* Gpu::Keep(const MW_Device_Allocate_Args& granted,
                                              cudaStream_t stream, bool missed) {
  void* pointer = reinterpret_cast<void*>(granted.address);
  Tensor tensor{.buffer = granted.buffer, .size = granted.size, .stream = stream};
  const bool profiled = c10::memoryProfilingEnabled();
  try {
    if (!missed && !profiled && !table_.traced()) [[likely]] {
      table_.Add(pointer, std::move(tensor), nullptr, nullptr);
    } else {
      tensor.context = table_.StackOfAllocation();
      std::optional<TraceEntry> entry;
      if (table_.traced()) {
        entry = NewEntry(TraceEntry::ALLOC, granted.address, granted.size, stream, tensor.context);
      }
      const PoolFigures figures = ReadPool();
      table_.Add(pointer, std::move(tensor), &figures, entry ? &*entry : nullptr);
    }
  } catch (...) {
    table_.Remove(pointer, nullptr);
    MW_TRY(Buffer_Free, .buffer = granted.buffer);
    throw;
  }
  if (profiled) ReportToProfiler(pointer, static_cast<int64_t>(granted.size));
  if (const c10::impl::PyInterpreter* sanitizer = c10::impl::GPUTrace::get_trace()) {
    (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, granted.address);
  }
  return pointer;
}

bool Gpu::FreeTensor(void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::optional<TraceEntry> entry;
  if (table_.traced()) [[unlikely]] {
    if (!table_.Find(pointer)) return false;
    entry = NewEntry(TraceEntry::FREE_REQUESTED, address, 0, nullptr, table_.StackOfFree());
  }
  const std::optional<Tensor> tensor = table_.Remove(pointer, entry ? &*entry : nullptr);
  if (!tensor) return false;
  if (const c10::impl::PyInterpreter* sanitizer = c10::impl::GPUTrace::get_trace()) {
    (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
  }
  if (c10::memoryProfilingEnabled()) ReportToProfiler(pointer, -static_cast<int64_t>(tensor->size));
  MW_TRY(Buffer_Free, .buffer = tensor->buffer);
  return true;
}

void* Gpu::AllocateSegment(const Request& request) {
  MW_Device* pool = device();
  scopes_.ForgetFailedCaptures();
  // The capture may be another library's, of which Memweir has not heard.
  std::optional<CaptureNotice> notice;
  if (IsCapturing(request.stream)) notice.emplace(pool);
  const auto granted = MW_CALL(
      Device_Allocate, .device = pool, .size = request.size, .alignment = kSegmentAlignment,
      .account = account_, .tag = "private pools",
      .reclaim = [](void* self) { static_cast<Gpu*>(self)->Reclaim(/*synchronize=*/true); },
      .reclaim_context = this, .heap = request.heap);
  void* pointer = reinterpret_cast<void*>(granted.address);
  try {
    table_.LendSegment(pointer, granted.buffer, request.size, ReadPool());
  } catch (...) {
    table_.ReturnSegment(pointer);
    MW_TRY(Buffer_Free, .buffer = granted.buffer);
    throw;
  }
  return pointer;
}

void Gpu::FreeSegment(void* pointer) noexcept {
  MW_TRY(Buffer_Free, .buffer = table_.ReturnSegment(pointer), .after_all_work = true);
}

void Gpu::FreeReceived(MW_Buffer* buffer) noexcept {
  try {
    if (!CaptureNotice::Any()) Synchronize();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the free itself outlasts all work.
  }
  MW_TRY(Buffer_Free, .buffer = buffer);
}

void Gpu::RecordUse(const Tensor& tensor, cudaStream_t stream) {
  if (stream == tensor.stream) return;
  MW_CALL(Buffer_RecordUse, .buffer = tensor.buffer, .native_stream = ToNative(stream));
}

void Gpu::RequireUsable(MW_Heap* heap) {
  MW_TRY(Buffer_Free, .buffer = MW_CALL(Device_Allocate, .device = device(), .heap = heap).buffer);
}

// Memweir proves that a raw stream has finished by an event on its whole context, and that covers
// the context's default stream. The handle of a default stream would not say whose it is.
cudaStream_t Gpu::ProxyOfDefaultStream() {
  const std::scoped_lock lock(opening_);
  if (proxy_ == nullptr) {
    const c10::cuda::CUDAGuard guard(index_);
    C10_CUDA_CHECK(cudaStreamCreateWithPriority(&proxy_, cudaStreamNonBlocking, 0));
  }
  return proxy_;
}

// To open a shared device with a setting that contradicts its own is an error.
bool Gpu::AllowsPeers() {
  if (MW_CALL(Device_Info, .device = device()).mode == MW_PoolMode_BLOCKS) return true;
  const std::array settings = {"peer_access=true"};
  return MW_TRY(Device_Open, .name = NameOf(index_).c_str(), .settings = settings.data(),
                .num_settings = settings.size()) == MW_Error_Code_OK &&
         MW_TRY(Device_Close, .device = device_) == MW_Error_Code_OK;
}

void Gpu::SetMemoryFraction(double fraction) {
  MW_Device* pool = device();
  frameworks::LimitToFraction(pool, account_, fraction);
  memory_fraction_ = fraction;
}

double Gpu::memory_fraction() {
  return is_open() ? memory_fraction_.load() : native_.getMemoryFraction(index_);
}

uint64_t Gpu::Room() {
  MW_Device* pool = device();
  return frameworks::RoomFor(pool, account_);
}

void Gpu::EmptyCache() {
  if (!is_open() || ReadPool().reserved == 0) return;
  if (!CaptureNotice::Any()) Synchronize();
  MW_CALL(Device_Trim, .device = device_);
  UpdateFigures();
}

void Gpu::UpdateFigures() {
  if (is_open()) table_.Update(ReadPool());
}

void Gpu::ReadStats(DeviceStats& stats) {
  UpdateFigures();
  table_.ReadStats(is_open() ? MW_CALL(Account_Stats, .account = account_).active_bytes : 0, stats);
}

TraceEntry Gpu::NewEntry(TraceEntry::Action action, size_t address, size_t size,
                         cudaStream_t stream, Context context) const {
  TraceEntry entry(action, index_, address, size, stream, PoolId(), c10::getApproximateTime(),
                   std::move(context), compiling != nullptr ? compiling->text : "N/A");
  SetUserMetadata(entry, native_);
  return entry;
}

void Gpu::PushCompileContext(const std::string& text) {
  compiling = new CompileContext{.text = text, .outer = compiling};
}

void Gpu::PopCompileContext() noexcept {
  if (compiling != nullptr) delete std::exchange(compiling, compiling->outer);
}

PoolFigures Gpu::ReadPool() const {
  const auto pool = MW_CALL(Device_Stats, .device = device_, .counters_only = true);
  return {.reserved = pool.reserved_bytes, .requested = pool.requested_bytes};
}

void Gpu::ReportToProfiler(void* pointer, int64_t change) {
  const TensorTable::Totals totals = table_.ReadTotals();
  c10::reportMemoryUsageToProfiler(pointer, change, totals.allocated, totals.reserved,
                                   c10::Device(c10::kCUDA, index_));
}

void Gpu::Synchronize() const {
  const c10::cuda::CUDAGuard guard(index_);
  C10_CUDA_CHECK(cudaDeviceSynchronize());
}

// This is a request's last resort: the pools of graphs that have ended give their segments back.
// A segment cannot be ordered after unfinished work on the device, so its request waits here.
void Gpu::Reclaim(bool synchronize) noexcept {
  if (CaptureNotice::Any()) return;
  try {
    table_.CountRetry();
    native_.emptyCache(PoolId());
    if (synchronize) Synchronize();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the request then fails for its own reason.
  }
}

}  // namespace memweir::shim

// PyTorch's CUDA allocator. A tensor comes straight from Memweir, unless a scope routes it to a
// private pool. Each tensor of either kind has the same deleter, as graph trees require.
#include <c10/cuda/CUDAFunctions.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <span>

#include "bindings/torch/cuda/heaps.h"
#include "bindings/torch/cuda/private_pools.h"
#include "bindings/torch/cuda/sharing.h"
#include "bindings/torch/exports.h"

namespace memweir::shim {
namespace {

void Delete(void* pointer);

DeviceIndex CurrentGpu() {
  DeviceIndex index = 0;
  C10_CUDA_CHECK(c10::cuda::GetDevice(&index));
  return index;
}

// PyTorch sets one half of an id, each from a counter of its own. The top bit keeps the result
// apart from the small numbers that Memweir's other callers would choose.
uint64_t CaptureGroupOf(PoolId pool) {
  return (pool.first != 0 ? pool.first * 2 : (pool.second * 2) + 1) | uint64_t{1} << 63U;
}

class Allocator final : public Forwarder {
 public:
  explicit Allocator(CUDAAllocator& native)
      : Forwarder(native), native_deleter_(native.raw_deleter()) {
    // The deleter changes with caching, unless PYTORCH_NO_CUDA_MEMORY_CACHING has turned that off.
    const bool enabled = native.isEnabled();
    native.enable(!enabled);
    never_caches_ = native.raw_deleter() == native_deleter_;
    if (!enabled) native_deleter_ = native.raw_deleter();
    native.enable(enabled);
    bypassed_ = never_caches_ || !enabled;
  }

  // As under PyTorch's public hooks, which programs may have tested for.
  std::string name() override { return "pluggable"; }

  void init(int count) override {
    native().init(count);
    const std::scoped_lock lock(mutex_);
    if (count_ == 0) {
      native().attachAllocatorTraceTracker(
          [this](const TraceEntry& entry) { At(entry.device_).gpu.table().Follow(entry); });
    }
    for (int index = count_; index < std::min(count, kMaxGpus); count_ = ++index) {
      slots_.at(static_cast<size_t>(index)) = new Slot(static_cast<DeviceIndex>(index), native());
    }
  }

  // With caching off, PyTorch calls cudaMalloc for each tensor, so that checkers see its bounds.
  void enable(bool enabled) override {
    native().enable(enabled);
    bypassed_ = never_caches_ || !enabled;
  }

  // ---- Tensors

  c10::DataPtr allocate(size_t size) override {
    if (bypassed()) return native().allocate(size);
    const DeviceIndex index = CurrentGpu();
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream(index).stream();
    return Own(Allocate(index, size, stream, __builtin_return_address(0)), index);
  }

  void* raw_alloc(size_t size) override {
    if (bypassed()) return native().raw_alloc(size);
    const DeviceIndex index = CurrentGpu();
    return Allocate(index, size, c10::cuda::getCurrentCUDAStream(index).stream(), nullptr);
  }

  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    if (bypassed()) return native().raw_alloc_with_stream(size, stream);
    return Allocate(CurrentGpu(), size, stream, nullptr);
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return bypassed() ? native().raw_deleter() : Delete;
  }

  void raw_delete(void* pointer) override {
    if (!FreeOwn(pointer)) native().raw_delete(pointer);
  }

  void Free(void* pointer) {
    if (!FreeOwn(pointer)) native_deleter_(pointer);
  }

  using Forwarder::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (data.get() == nullptr || data.get_deleter() != Delete) return;
    const auto [owner, tensor] = Find(data.get());
    if (!tensor) {
      c10::DataPtr borrowed(data.get(), nullptr, native_deleter_, data.device());
      native().recordStream(borrowed, stream);
    } else if (stream.stream() == nullptr && stream.device_index() != owner->index()) {
      Gpu::RecordUse(*tensor, At(stream.device_index()).gpu.ProxyOfDefaultStream());
    } else {
      Gpu::RecordUse(*tensor, stream.stream());
    }
  }

  void* getBaseAllocation(void* pointer, size_t* size) override {
    const std::optional<Tensor> tensor = Find(pointer).second;
    if (!tensor) return native().getBaseAllocation(pointer, size);
    if (size != nullptr) *size = Rounded(tensor->size);
    return pointer;
  }

  // ---- Private pools

  void createOrIncrefPool(DeviceIndex index, PoolId pool, PoolAllocator foreign) override {
    At(index).pools.CreateOrRetain(pool, std::move(foreign));
  }
  void beginAllocateToPool(DeviceIndex index, PoolId pool, StreamFilter filter) override {
    At(index).pools.BeginScope(pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex index, PoolId pool) override {
    At(index).pools.EndScope(pool);
  }
  void releasePool(DeviceIndex index, PoolId pool) override { At(index).pools.Release(pool); }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex index, std::shared_ptr<caching::AllocatorState> state) override {
    caching::CheckpointDelta delta = native().setCheckpointPoolState(index, std::move(state));
    for (c10::DataPtr& revived : delta.dataptrs_allocd) {
      revived = Own(revived.release_context(), index);
    }
    return delta;
  }

  // ---- Limits and figures

  void emptyCache(PoolId pool) override {
    for (Slot* slot : slots()) slot->gpu.scopes().ForgetFailedCaptures();
    native().emptyCache(pool);
    if (pool != PoolId()) return;  // That pool's segments are in Memweir's cache now.
    for (Slot* slot : slots()) slot->gpu.EmptyCache();
  }

  double getMemoryFraction(DeviceIndex index) override { return At(index).gpu.memory_fraction(); }
  void setMemoryFraction(double fraction, DeviceIndex index) override {
    At(index).gpu.SetMemoryFraction(fraction);
  }
  void cacheInfo(DeviceIndex index, size_t* largest) override { *largest = At(index).gpu.Room(); }

  DeviceStats getDeviceStats(DeviceIndex index) override {
    Gpu& gpu = At(index).gpu;
    DeviceStats stats = native().getDeviceStats(index);
    gpu.ReadStats(stats);
    return stats;
  }
  void resetPeakStats(DeviceIndex index) override {
    At(index).gpu.UpdateFigures();
    At(index).gpu.table().ResetPeaks();
    native().resetPeakStats(index);
  }
  void resetAccumulatedStats(DeviceIndex index) override {
    At(index).gpu.table().ResetAccumulated();
    native().resetAccumulatedStats(index);
  }

  // ---- Observers

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    const std::scoped_lock lock(mutex_);
    observers_.push_back(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    for (Slot* slot : slots()) slot->gpu.table().AddTracker(tracker);
    native().attachAllocatorTraceTracker([tracker = std::move(tracker)](const TraceEntry& entry) {
      if (entry.action_ != TraceEntry::OOM && entry.action_ != TraceEntry::SNAPSHOT) tracker(entry);
    });
  }
  void pushCompileContext(std::string& text) override {
    native().pushCompileContext(text);
    if (native().isHistoryEnabled()) Gpu::PushCompileContext(text);
  }
  void popCompileContext() override {
    native().popCompileContext();
    Gpu::PopCompileContext();
  }

  // ---- Other GPUs and processes

  // Memweir gives peers access to each page as it maps it. CUDA's switch covers only its blocks.
  void enablePeerAccess(DeviceIndex index, DeviceIndex owner) override {
    TORCH_CHECK(
        At(owner).gpu.AllowsPeers(), "Memweir: PyTorch needs cuda:", int{index},
        " to use the memory of cuda:", int{owner},
        ", which was opened with peer_access=false. Remove that setting, or add mode=blocks");
    native().enablePeerAccess(index, owner);
  }

  // Without peer access, only the second function can copy virtual memory between GPUs.
  cudaError_t memcpyAsync(void* to, int to_gpu, const void* from, int from_gpu, size_t size,
                          cudaStream_t stream, bool peers) override {
    return peers || to_gpu == from_gpu
               ? cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, size, stream);
  }

  caching::ShareableHandle shareIpcHandle(void* pointer) override {
    if (const std::optional<Tensor> tensor = Find(pointer).second)
      return {0, HandleOf(tensor->buffer)};
    void* base = native().getBaseAllocation(pointer, nullptr);
    for (Slot* slot : slots()) {
      if (MW_Buffer* segment = slot->gpu.table().SegmentAt(base)) {
        return {static_cast<char*>(pointer) - static_cast<char*>(base), HandleOf(segment)};
      }
    }
    return native().shareIpcHandle(pointer);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    if (IsOurHandle(handle)) return OpenHandle(At(CurrentGpu()).gpu, handle);
    return native().getIpcDevPtr(std::move(handle));
  }

  void BeforeFork() {
    mutex_.lock();
    for (Slot* slot : slots()) slot->gpu.table().mutex().lock();
  }
  void AfterFork() {
    for (Slot* slot : slots()) slot->gpu.table().mutex().unlock();
    mutex_.unlock();
  }

 private:
  struct Slot {
    Slot(DeviceIndex index, CUDAAllocator& native) : gpu(index, native), pools(gpu, native) {}
    Gpu gpu;
    PrivatePools pools;
  };

  [[nodiscard]] bool bypassed() const { return bypassed_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::span<Slot* const> slots() const {
    return {slots_.data(), static_cast<size_t>(count_.load(std::memory_order_acquire))};
  }

  [[nodiscard]] Slot& At(DeviceIndex index) const {
    TORCH_CHECK(index >= 0 && index < std::ssize(slots()), "Invalid device argument ", int{index},
                ": there is no such GPU, or CUDA has not been initialised");
    return *slots_[static_cast<uint8_t>(index)];
  }

  static c10::DataPtr Own(void* pointer, DeviceIndex index) {
    return {pointer, pointer, Delete, c10::Device(c10::kCUDA, index)};
  }

  std::pair<Gpu*, std::optional<Tensor>> Find(const void* pointer) const {
    for (Slot* slot : slots()) {
      if (!slot->gpu.is_open()) continue;
      if (std::optional<Tensor> tensor = slot->gpu.table().Find(pointer)) {
        return {&slot->gpu, std::move(tensor)};
      }
    }
    return {};
  }

  bool FreeOwn(void* pointer) const {
    return pointer == nullptr || std::ranges::any_of(slots(), [&](Slot* slot) {
             return slot->gpu.is_open() && slot->gpu.FreeTensor(pointer);
           });
  }

  // `caller` is the code that wants the memory, or null.
  void* Allocate(DeviceIndex index, size_t size, cudaStream_t stream, const void* caller) {
    if (size == 0) return nullptr;
    Slot& slot = At(index);
    Gpu::Request request{.size = size, .stream = stream, .heap = ThreadHeap(index)};
    const std::optional<PoolId> pool =
        slot.gpu.scopes().any() ? slot.gpu.scopes().PoolFor(stream) : std::nullopt;
    if (pool) request.heap = slot.pools.HeapFor(*pool);
    if (request.heap != nullptr && caller != nullptr && WantsBlasWorkspace(caller)) {
      // Memweir itself keeps a buffer for the graph in whose capture it was allocated.
      request.heap = nullptr;
      request.capture_group = pool ? CaptureGroupOf(*pool) : 0;
    } else if (pool) {
      return AllocateIn(slot, *pool, request,
                        [&] { return native().raw_alloc_with_stream(size, stream); });
    }
    try {
      return slot.gpu.AllocateTensor(request);
    } catch (const frameworks::CallFailed& failure) {
      if (failure.code() != MW_Error_Code_RESOURCE_EXHAUSTED) throw;
      void* spare = request.heap == nullptr ? slot.pools.TakeSpareBlock(size, stream) : nullptr;
      if (spare != nullptr) return spare;
      Fail(slot.gpu, request, failure);
    }
  }

  void* AllocateIn(Slot& slot, PoolId pool, const Gpu::Request& request,
                   const std::function<void*()>& allocate_natively) {
    try {
      return slot.pools.Allocate(pool, request.stream, allocate_natively);
    } catch (const frameworks::CallFailed& failure) {
      if (failure.code() != MW_Error_Code_RESOURCE_EXHAUSTED) throw;
      Fail(slot.gpu, request, failure);
    } catch (const c10::OutOfMemoryError&) {
      ReportFailure(slot.gpu, request);
      throw;
    }
  }

  [[noreturn]] void Fail(Gpu& gpu, const Gpu::Request& request, const std::exception& failure) {
    const TensorTable::Totals totals = gpu.table().ReadTotals();
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(request.size), totals.allocated,
                                     totals.reserved, c10::Device(c10::kCUDA, gpu.index()));
    ReportFailure(gpu, request);
    // Trainers that look for the largest batch size match these words.
    C10_THROW_ERROR(OutOfMemoryError, std::string("CUDA out of memory. ") + failure.what());
  }

  void ReportFailure(Gpu& gpu, const Gpu::Request& request) {
    const auto device = MW_CALL(Device_Stats, .device = gpu.device());
    gpu.UpdateFigures();
    gpu.table().CountFailure();
    gpu.table().Record(gpu.NewEntry(TraceEntry::OOM, device.device_free_bytes, request.size,
                                    request.stream, gpu.table().StackOfAllocation()));
    std::vector<caching::OutOfMemoryObserver> observers;
    {
      const std::scoped_lock lock(mutex_);
      observers = observers_;
    }
    const auto allowed =
        static_cast<size_t>(gpu.memory_fraction() * static_cast<double>(device.device_total_bytes));
    for (const caching::OutOfMemoryObserver& observer : observers) {
      observer(gpu.index(), request.size, allowed, device.device_free_bytes);
    }
  }

  c10::DataPtr AllocateInPool(size_t size,
                              const std::function<c10::DataPtr()>& allocate_natively) override {
    const DeviceIndex index = CurrentGpu();
    const Gpu::Request request{.size = size, .stream = c10::cuda::getCurrentCUDAStream(index)};
    const std::optional<PoolId> pool = At(index).gpu.scopes().PoolFor(request.stream);
    TORCH_CHECK(pool, "Memweir: only a tensor in a MemPool or a graph can choose its address");
    const auto allocate = [&] { return allocate_natively().release_context(); };
    return Own(AllocateIn(At(index), *pool, request, allocate), index);
  }

  void UseWhenOutOfMemory(DeviceIndex index, PoolId pool, bool use) override {
    At(index).pools.UseWhenOutOfMemory(pool, use);
  }

  void MarkCapture(DeviceIndex index, bool ended) override {
    At(index).gpu.scopes().MarkCapture(At(index).gpu.device(), ended);
  }

  void RecordHistory(const HistoryOptions& options) override {
    for (Slot* slot : slots()) {
      slot->gpu.UpdateFigures();
      slot->gpu.table().SetHistory(options);
    }
  }

  Context ContextOf(const void* pointer) override {
    const std::optional<Tensor> tensor = Find(pointer).second;
    return tensor ? tensor->context : nullptr;
  }

  bool RecordAbout(const void* pointer, const std::function<void(TraceEntry&)>& edit) override {
    const auto [owner, tensor] = Find(pointer);
    if (!tensor) return false;
    TraceEntry entry =
        owner->NewEntry(TraceEntry::ALLOC, reinterpret_cast<size_t>(pointer), tensor->size,
                        tensor->stream, owner->table().StackOfAllocation());
    edit(entry);
    owner->table().Record(std::move(entry));
    return true;
  }

  // Each table's history has the private pools' entries too, in their true order.
  caching::SnapshotInfo Snapshot(PoolId pool, bool with_traces) override {
    caching::SnapshotInfo snapshot = TakeSnapshot(native(), pool, with_traces);
    if (pool != PoolId() && !with_traces) return snapshot;
    const std::function<c10::time_t(c10::approx_time_t)> to_nanoseconds = clock_.makeConverter();
    if (with_traces) snapshot.device_traces.clear();
    for (Slot* slot : slots()) {
      Gpu& gpu = slot->gpu;
      gpu.UpdateFigures();
      HistoryOptions options;
      Picture picture = Draw(gpu.table().ReadMoment(options));
      if (pool == PoolId()) std::ranges::move(picture.segments, back_inserter(snapshot.segments));
      Shorten(picture.trace, options);
      for (TraceEntry& entry : picture.trace) {
        entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
      }
      if (with_traces) snapshot.device_traces.push_back(std::move(picture.trace));
      gpu.table().Record(gpu.NewEntry(TraceEntry::SNAPSHOT, 0, gpu.table().ReadTotals().allocated,
                                      nullptr, nullptr));
    }
    std::ranges::sort(snapshot.segments, {}, [](const caching::SegmentInfo& segment) {
      return std::pair(segment.device, segment.address);
    });
    // These tell `memweir explain` and other readers which rules placed the tensors.
    snapshot.config_metadata.expandable_segments = true;
    snapshot.config_metadata.last_allocator_settings = "backend:memweir";
    return snapshot;
  }

  c10::DeleterFnPtr native_deleter_;
  bool never_caches_ = false;
  std::atomic<bool> bypassed_{false};
  std::atomic<int> count_{0};
  std::array<Slot*, kMaxGpus> slots_{};
  std::mutex mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
  c10::ApproximateClockToUnixTimeConverter clock_;
};

Allocator* installed = nullptr;

void Delete(void* pointer) { installed->Free(pointer); }

}  // namespace

// The caller has seen that PyTorch's own allocator is in place.
MW_SHIM_EXPORT const char* MemweirShim_Install() {
  return MessageOfFailure([] {
    if (caching::get()->initialized()) throw std::runtime_error("it has started");
    installed = new Allocator(*caching::get());
    const auto after_fork = [] { installed->AfterFork(); };
    pthread_atfork([] { installed->BeforeFork(); }, after_fork, after_fork);
    caching::allocator = installed;
    c10::SetAllocator(c10::kCUDA, installed, UINT8_MAX);
  });
}

// Routes this thread's tensors on a GPU to a heap, or with null to the default one. Returns the
// last.
MW_SHIM_EXPORT MW_Heap* MemweirShim_ExchangeHeap(int ordinal, MW_Heap* heap) noexcept {
  return ExchangeThreadHeap(static_cast<DeviceIndex>(ordinal), heap);
}

}  // namespace memweir::shim

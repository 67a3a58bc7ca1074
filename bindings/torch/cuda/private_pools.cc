#include "bindings/torch/cuda/private_pools.h"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "bindings/torch/cuda/heaps.h"

namespace memweir::shim {
namespace {

struct SegmentWanted : std::exception {
  explicit SegmentWanted(size_t bytes) : size(bytes) {}
  [[nodiscard]] const char* what() const noexcept override {
    return "Memweir: a private pool asked for a segment outside an allocation";
  }
  size_t size;
};

// The segment that this thread has fetched for its second attempt.
struct Fetched {
  void* pointer = nullptr;
  size_t size = 0;
};
thread_local Fetched fetched;

bool HasFreeBlock(const caching::SegmentInfo& segment, size_t size) {
  constexpr size_t kLargestSmallBlock = size_t{1} << 20U;
  return segment.is_large == (size > kLargestSmallBlock) &&
         std::ranges::any_of(segment.blocks, [&](const caching::BlockInfo& block) {
           return !block.active && block.size >= size;
         });
}

}  // namespace

void* PrivatePools::SegmentSource::raw_alloc(size_t size) {
  if (fetched.size != size) throw SegmentWanted(size);
  return std::exchange(fetched, {}).pointer;
}

// A pool outlasts its last reference while it has segments, and PyTorch tells no one of its end.
bool PrivatePools::Exists(PoolId pool) {
  try {
    native_.getPoolUseCount(gpu_.index(), pool);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

void PrivatePools::CreateOrRetain(PoolId pool, PoolAllocator foreign) {
  const std::scoped_lock creating(creating_);
  const bool is_foreign = foreign != nullptr;
  const bool is_new = !Exists(pool);
  native_.createOrIncrefPool(gpu_.index(), pool,
                             is_new && !is_foreign ? Borrowed(source_) : std::move(foreign));
  const std::scoped_lock lock(mutex_);
  if (is_new) pools_[pool] = {.foreign = is_foreign};
}

// PyTorch would create a missing pool by itself, with no allocator.
void PrivatePools::BeginScope(PoolId pool, StreamFilter filter) {
  const c10::cuda::CUDAGuard guard(gpu_.index());
  MW_Device* device = gpu_.device();
  CreateOrRetain(pool, nullptr);
  const auto release = c10::make_scope_exit([&] { Release(pool); });
  native_.beginAllocateToPool(gpu_.index(), pool, filter);
  try {
    gpu_.scopes().Begin(device, pool, std::move(filter));
  } catch (...) {
    native_.endAllocateToPool(gpu_.index(), pool);
    Release(pool);
    throw;
  }
}

void PrivatePools::EndScope(PoolId pool) {
  gpu_.scopes().End(pool);
  native_.endAllocateToPool(gpu_.index(), pool);
}

void PrivatePools::Release(PoolId pool) {
  const std::scoped_lock creating(creating_);
  const bool is_last = native_.getPoolUseCount(gpu_.index(), pool) == 1;
  native_.releasePool(gpu_.index(), pool);
  const std::scoped_lock lock(mutex_);
  if (is_last) pools_.erase(pool);
}

void PrivatePools::UseWhenOutOfMemory(PoolId pool, bool use) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = pools_.find(pool); found != pools_.end()) found->second.spare = use;
}

// A thread that names no heap follows the pool, as that of a backward pass must.
MW_Heap* PrivatePools::HeapFor(PoolId pool) {
  MW_Heap* wanted = ThreadHeap(gpu_.index());
  const std::scoped_lock lock(mutex_);
  const auto found = pools_.find(pool);
  if (found == pools_.end()) return wanted;
  if (found->second.foreign) return nullptr;
  MW_Heap* own = found->second.heap.value_or(wanted);
  TORCH_CHECK(wanted == nullptr || wanted == own,
              "Memweir: under use_heap, this graph or MemPool shares a private pool whose memory "
              "lies in another heap. A pool stays in the heap that it was first used in, and "
              "torch.compile has one pool for all its graphs on a GPU");
  return own;
}

void PrivatePools::BindHeap(PoolId pool, MW_Heap* heap) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = pools_.find(pool); found != pools_.end()) found->second.heap = heap;
}

void* PrivatePools::Allocate(PoolId pool, cudaStream_t stream,
                             const std::function<void*()>& allocate_natively) {
  MW_Heap* heap = HeapFor(pool);
  // PyTorch would hand out the free blocks of a heap that sleeps.
  if (heap != nullptr) gpu_.RequireUsable(heap);
  AllowPoolAllocators();
  const auto free_unused = [&] {
    if (fetched.pointer != nullptr) gpu_.FreeSegment(std::exchange(fetched, {}).pointer);
  };
  const auto at_end = c10::make_scope_exit(free_unused);
  for (bool trimmed = false;;) {
    try {
      return allocate_natively();
    } catch (const SegmentWanted& wanted) {
      free_unused();
      fetched = {gpu_.AllocateSegment({wanted.size, stream, heap}), wanted.size};
      BindHeap(pool, heap);
    } catch (const c10::OutOfMemoryError&) {
      // A MemPool's own allocator may lack only what Memweir has cached.
      if (std::exchange(trimmed, true) || CaptureNotice::Any()) throw;
      gpu_.table().CountRetry();
      gpu_.EmptyCache();
    }
  }
}

void* PrivatePools::TakeSpareBlock(size_t size, cudaStream_t stream) {
  std::vector<PoolId> offered;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, pool] : pools_) {
      if (pool.spare && pool.heap.value_or(nullptr) == nullptr) offered.push_back(id);
    }
  }
  const DeviceIndex index = gpu_.index();
  for (const PoolId& pool : offered) {
    const auto serves = [&](const caching::SegmentInfo& segment) {
      return segment.device == index && segment.stream == stream && HasFreeBlock(segment, size);
    };
    if (std::ranges::none_of(TakeSnapshot(native_, pool, false).segments, serves)) continue;
    const auto is_this_thread = [thread = std::this_thread::get_id()](cudaStream_t) {
      return thread == std::this_thread::get_id();
    };
    native_.beginAllocateToPool(index, pool, is_this_thread);
    const auto end = c10::make_scope_exit([&] {
      native_.endAllocateToPool(index, pool);
      Release(pool);
    });
    try {
      return native_.raw_alloc_with_stream(size, stream);
    } catch (const SegmentWanted&) {  // NOLINT(bugprone-empty-catch): the next pool may serve.
    }
  }
  return nullptr;
}

}  // namespace memweir::shim

#pragma once

#include <c10/util/flat_hash_map.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "bindings/torch/cuda/history.h"
#include "memweir/memweir.h"

namespace memweir::shim {

// The figures of the whole pool, which other frameworks use too.
struct PoolFigures {
  uint64_t reserved;
  uint64_t requested;
};

struct Tensor {
  MW_Buffer* buffer;
  size_t size;
  cudaStream_t stream;
  Context context;
};

// One GPU's tensors outside the private pools, and the statistics and history of all its tensors.
// PyTorch's own allocator calls it under its lock, so it calls neither that nor Memweir.
class TensorTable {
 public:
  explicit TensorTable(DeviceIndex gpu) : gpu_(gpu) {}

  // True while the history or a tracker wants an entry for each allocation and free.
  [[nodiscard]] bool traced() const { return traced_.load(std::memory_order_relaxed); }
  // Each is null unless the history wants a stack. They may take the GIL, so hold no lock.
  [[nodiscard]] Context StackOfAllocation() const { return Gather(caching::RecordContext::STATE); }
  [[nodiscard]] Context StackOfFree() const { return Gather(caching::RecordContext::ALL); }

  // The figures, if there are any, were read after the buffer was allocated.
  void Add(void* pointer, Tensor tensor, const PoolFigures* figures, TraceEntry* entry);
  // Returns nothing for a pointer that is not here.
  std::optional<Tensor> Remove(void* pointer, TraceEntry* entry);
  [[nodiscard]] std::optional<Tensor> Find(const void* pointer);

  void LendSegment(void* pointer, MW_Buffer* buffer, size_t size, const PoolFigures& figures);
  // Returns null for a pointer that is not here.
  MW_Buffer* ReturnSegment(void* pointer);
  // Returns the buffer of the segment that starts here, or null.
  [[nodiscard]] MW_Buffer* SegmentAt(void* pointer);

  // Counts what PyTorch's own allocator has done in a private pool.
  void Follow(const TraceEntry& entry);
  void Update(const PoolFigures& figures);
  void Record(TraceEntry entry);
  void CountRetry();
  void CountFailure();

  struct Totals {
    size_t allocated;
    size_t reserved;
  };
  [[nodiscard]] Totals ReadTotals();
  // Takes what only the private pools have from `stats`, and overwrites the rest.
  void ReadStats(uint64_t account_active_bytes, DeviceStats& stats);
  void ResetPeaks();
  void ResetAccumulated();

  void SetHistory(const HistoryOptions& options);
  void AddTracker(caching::AllocatorTraceTracker tracker);
  [[nodiscard]] Moment ReadMoment(HistoryOptions& options);

  // A fork holds it, so that the child can free the tensors that it inherits.
  std::mutex& mutex() { return mutex_; }

 private:
  struct Segment {
    MW_Buffer* buffer;
    size_t size;
  };
  struct Counts {
    StatArray tensors;
    StatArray requested;
    StatArray active;
    StatArray reserved;
    int64_t retries = 0;
    int64_t failures = 0;
    int64_t growths = 0;
    int64_t shrinkages = 0;
  };

  [[nodiscard]] Context Gather(caching::RecordContext level) const;

  // The mutex is held for all of these.
  void Count(size_t size);
  void Uncount(size_t size);
  void SetShare(const PoolFigures& figures);
  void SetReserved();
  void Keep(Step::Kind kind, TraceEntry entry);
  void KeepRange(Step::Kind kind, size_t address, size_t size);
  void Publish(Step::Kind kind, TraceEntry entry);

  DeviceIndex gpu_;
  std::atomic<bool> traced_{false};
  std::atomic<caching::RecordContext> stacks_{caching::RecordContext::NEVER};
  std::atomic<caching::CreateContextFn> gather_{nullptr};

  std::mutex mutex_;
  ska::flat_hash_map<const void*, Tensor> tensors_;
  std::map<size_t, Segment> segments_;
  size_t own_requested_ = 0;  // These two are of the tensors and segments above.
  size_t own_rounded_ = 0;
  size_t share_ = 0;    // The pool's reserved bytes, less the live bytes of others.
  size_t foreign_ = 0;  // The segments that come from the allocators of MemPools.
  Counts counts_;
  HistoryOptions options_;
  std::deque<Step> steps_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
};

}  // namespace memweir::shim

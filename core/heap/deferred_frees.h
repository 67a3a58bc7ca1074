#pragma once

#include <vector>

#include "core/heap/heap_context.h"
#include "core/heap/object_cache.h"

namespace memweir {

class Heap;
class Heaps;

// Decides when a freed buffer's memory may be given out again, where more than one stream's cache
// is involved. Freed memory is in one of three places:
//   idle       no work uses it;
//   a cache    the work of one in-order stream may, and that stream alone can reuse it;
//   pending    it waits for each stream and process that may use it, and is still active.
class DeferredFrees {
 public:
  DeferredFrees(HeapContext& context, Heaps& heaps) : context_(context), heaps_(heaps) {}

  // Ends any buffer. `stream`, which may be null, is the one that the order names or implies.
  void Free(RangeId id, Stream* stream, const FreeOrder& order);
  void Free(RangeId id, const FreeOrder& order);
  void WaitEnded(RangeId id) noexcept;

  // Ends the wait of a region that has its own object and waits for this in_order stream alone, so
  // that the stream can have both again. The id is 0 if none fits.
  ObjectCache::Region TakeBackRegion(Heap& heap, Stream& stream, const Need& need) noexcept;

  // Makes the waiter's later work wait for one other stream, whose freed memory in this heap it can
  // then reuse. Returns false if there is no such stream, or the driver would not. It drops the
  // lock, and the waiter is pinned.
  bool WaitOnDevice(Heap& heap, Stream& waiter, uint64_t handle);
  void ForgetOtherThreads() { ordering_streams_ = false; }

  // Wrapped buffers belong to no heap, so they are counted here.
  BufferFigures& wrapped() { return wrapped_; }

 private:
  struct Use {
    Stream* stream;
    uint64_t point;
  };

  static uint64_t PointOfFree(const Stream* stream, const FreeOrder& order);
  [[nodiscard]] bool MayEnterCache(RangeId id, const Stream& stream, bool busy) const;
  bool PrepareToDetach(RangeId id, Stream& own);
  void DetachObject(RangeId id, Use own) noexcept;
  void AddOtherUses(RangeId id, const Stream* freeing, bool all);
  void Recycle(RangeId id, StreamCache* own, uint64_t point) noexcept;
  [[nodiscard]] bool CanHandOver(Heap& heap, const Stream::Wait& wait) const;
  [[nodiscard]] Stream* StreamThatKeepsMost(Heap& heap, const Stream& waiter) const;
  void HandOverWaits(Heap& heap, Stream& from, uint64_t point, Stream& waiter);

  HeapContext& context_;
  Heaps& heaps_;
  BufferFigures wrapped_;
  bool ordering_streams_ = false;
  std::vector<Use> uses_;  // This is scratch, which is kept for its capacity.
};

}  // namespace memweir

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/placement/arena.h"
#include "core/placement/placement.h"
#include "core/provider/physical.h"
#include "core/stream/stream.h"

namespace memweir {

// Memory that was freed on one stream. That stream may reuse it at once, since its work runs in
// order. It stays here after the work has finished, until another request needs it. So a job on one
// stream has a single set of free lists, and is placed in the same way however far its GPU lags.
struct StreamCache {
  explicit StreamCache(Stream& owner) : stream(owner) {}

  [[nodiscard]] bool in_use() const { return oldest != kNoPoint; }
  // A range with this point is put in.
  [[gnu::always_inline]] void Note(uint64_t point) {
    oldest = std::min(oldest, point);
    stream.newest_cached = std::max(stream.newest_cached, point);
  }

  [[nodiscard]] FreeLists& Of(MemoryKind kind) { return kind != 0 ? *other_kinds[kind] : lists; }
  template <class Visitor>
  void ForEachKind(const Visitor& visit) const {
    visit(lists);
    for (const std::unique_ptr<FreeLists>& other : other_kinds) {
      if (other) visit(*other);
    }
  }
  void AddKind(MemoryKind kind);

  Stream& stream;
  uint64_t oldest = kNoPoint;  // No range here has an earlier point.
  bool contested = false;      // Others may want its memory.
  FreeLists lists;             // These are of kind 0.
  std::vector<std::unique_ptr<FreeLists>> other_kinds;
};

// A heap's free memory: the idle ranges, which no work uses, and a cache for each stream.
class Cache : Immovable {
 public:
  Cache(Placement& placement, HeapId heap);

  [[nodiscard]] HeapId heap() const { return heap_; }

  // The heap now holds this much.
  void SetHeld(Bytes held) noexcept;

  // Makes a kind's lists, if this is its first use. Only kind 0 has pages.
  void UseKind(MemoryKind kind);
  [[nodiscard]] bool has_kind(MemoryKind kind) const { return idle_[kind] != nullptr; }
  [[nodiscard]] const std::vector<MemoryKind>& kinds() const { return kinds_; }
  [[nodiscard]] FreeLists& idle(MemoryKind kind = 0) const { return *idle_[kind]; }
  [[nodiscard]] FreeList& idle(Origin origin) const { return idle(origin.kind)[origin.arena]; }

  // It is null until that stream first has a busy free.
  [[nodiscard]] StreamCache* Of(const Stream& stream) const {
    return stream.index() < by_stream_.size() ? by_stream_[stream.index()].get() : nullptr;
  }
  // The fast path deals only in caches of kind 0, so it does not see those of in_order streams.
  [[nodiscard, gnu::always_inline]] StreamCache* ForFastPath(const Stream& stream) const {
    return stream.index() < stream_slots_ ? by_stream_[stream.index()].get() : nullptr;
  }
  // Returns the cache for memory that a stream is done with, or null if it can go among the idle
  // ranges. `busy` says that work may still use it, and `alone` that the device has no other
  // stream.
  StreamCache* ForFreeOn(Stream& stream, bool busy, bool alone);
  void Remove(const Stream& stream) noexcept;

  template <class Visitor>
  void ForEachStream(const Visitor& visit) const {
    for (const std::unique_ptr<StreamCache>& cache : by_stream_) {
      if (cache && cache->in_use()) visit(*cache);
    }
  }

  // Returns a range that was taken out of this list during a driver call.
  void Restore(RangeId id, FreeList& list, uint64_t point, const Stream* stream) const noexcept;

  // Makes idle whatever the streams have finished with, but for one stream, which may be null.
  // Returns whether there was any.
  bool Retire(const Stream* except = nullptr) noexcept;
  // Moves the ranges whose point is below `before` to another cache, or with none, makes them idle.
  bool Move(StreamCache& from, uint64_t before, StreamCache* to, uint64_t new_point) noexcept;

  // These return what work may still use: in one stream's cache, and in those of all streams but
  // one.
  [[nodiscard]] Bytes BytesInFlight(const StreamCache& cache) const noexcept;
  [[nodiscard]] Bytes BytesInFlight(const Stream* except) const noexcept;
  // Looks in idle memory, and in the caches of the streams that `counts` accepts.
  [[nodiscard]] Bytes LargestRange(const std::function<bool(const Stream&)>& counts) const;

  // With so many live buffers, the next request takes the slow path: see Backing::Review.
  uint64_t review_at = UINT64_MAX;
  bool missed_for_review = false;
  // Every request takes the slow path: the heap may be asleep or inherited, or have leftovers. Only
  // the backing changes this.
  bool detour = false;
  uint32_t requests_on_detour = 0;

 private:
  void SetMerging(StreamCache& cache, bool contested) const noexcept;

  Placement& placement_;
  HeapId heap_;
  Bytes held_ = 0;
  std::vector<std::unique_ptr<StreamCache>> by_stream_;
  size_t stream_slots_ = 0;  // This is that vector's size, or 0 where streams are in_order.
  std::array<std::unique_ptr<FreeLists>, kMemoryKinds> idle_;
  std::vector<MemoryKind> kinds_;
};

}  // namespace memweir

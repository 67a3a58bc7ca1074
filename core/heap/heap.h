#pragma once

#include <memory>
#include <string>

#include "core/heap/heap_context.h"
#include "core/heap/object_cache.h"

namespace memweir {

class Heaps;

// One backing, with its free lists and its figures. Every buffer of the pool comes from Allocate
// and returns through Free. Their inline parts are the fast path.
class Heap : Immovable {
 public:
  Heap(HeapContext& context, Heaps& heaps, HeapId id);
  // The heap is not used until it has a backing.
  template <class Kind, class... Options>
  Kind& MakeBacking(const Options&... options) {
    auto backing = std::make_unique<Kind>(context_, cache_, figures_, options...);
    Kind& made = *backing;
    backing_traits_ = made.traits();
    backing_ = std::move(backing);
    objects_ = std::make_unique<ObjectCache>(context_, cache_, made);
    return made;
  }

  // The key is 0 only for a cached_only request that missed. The slow path may drop the lock.
  [[gnu::always_inline]] Grant Allocate(const Request& request, ResolvedStream stream) {
    BufferTable& buffers = context_.buffers;
    Account* account = buffers.accounts.GetOrNull(request.account);
    const Rounding::KnownFit* fit = context_.rounding.Known(request);
    const Bytes size = RoundRequest(request.size);
    if (!Rarely(fit == nullptr) && !Rarely(context_.over_budget || cache_.detour) &&
        !Rarely(review_due()) && !Rarely(context_.Admit(account, size).excess != 0)) {
      const HolderId holder = buffers.holders.Intern(account, request.tag);
      if (fit->marked) buffers.ReserveExtras();
      const RangeId id =
          TakeCached(size, std::max(request.alignment, kQuantum), fit->kind, stream.stream);
      if (!Rarely(id == 0)) {
        const Grant grant = buffers.Begin(id, request.size, stream.stream, holder, figures_);
        if (fit->marked) buffers.Mark(id, fit->unmappable, fit->movable, request.alignment);
        return grant;
      }
    }
    return AllocateSlowly(request, stream);
  }

  // Ends a buffer whose only user is `stream`, which may be null. For any other, and where the
  // memory cannot go to that stream's cache, this defers to DeferredFrees.
  [[gnu::always_inline]] void Free(RangeId id, Stream* stream) {
    StreamCache* own = nullptr;
    if (stream != nullptr) {
      own = cache_.ForFastPath(*stream);
      if (stream->idle()) {
        if (own != nullptr && !own->in_use()) own = nullptr;
      } else if (Rarely(own == nullptr)) {
        Defer(id, *stream);
        return;
      }
    }
    context_.buffers.End(id, figures_);
    Recycle<true>(id, own, own != nullptr ? stream->submitted : 0);
  }

  // Puts an ended buffer's memory in a stream's cache, or with none, among the idle ranges.
  template <bool kFastPath = false>
  [[gnu::always_inline]] void Recycle(RangeId id, StreamCache* own, uint64_t point) noexcept {
    BufferTable& buffers = context_.buffers;
    if (Rarely(buffers.placement[id].buffer.extras != 0) && RecycleWithExtras(id, own, point))
      return;
    const Origin origin = buffers.placement[id].origin;
    buffers.Deactivate(id, figures_);
    FreeLists& lists =
        own != nullptr ? own->Of(kFastPath ? 0 : origin.kind) : cache_.idle(origin.kind);
    if (own != nullptr) own->Note(point);
    if (Rarely(origin.arena >= kListedArenas)) {
      RecycleUnlisted(id, lists, own, point);
    } else {
      id = buffers.placement.PutBackInline(id, lists[origin.arena], point);
      if (own != nullptr && Rarely(backing_traits_.frees_join_idle)) JoinIdleNeighbours(id, *own);
    }
    context_.lock.NotifyChange();
  }

  // Such a free may leave pages that no request will use. This is called as it begins and again as
  // its memory returns, since the backing may have found none in between.
  void NoteFreeWithExtras(RangeId id) const noexcept;

  // Gives back idle memory until `keep` is held or none is left. Returns how much.
  Bytes Trim(Bytes keep, Overshoot overshoot);
  // Returns about the most that was active at once since the last such call.
  Bytes TakeRecentNeed();
  void ResetPeaks();
  // Throws unless it can serve a request, or have its bytes copied.
  void RequireAwake() const;
  // Throws in a forked child that has lost its driver, or whose parent shares the memory.
  void RequireUsable() const;

  // These leave out wrapped memory, which belongs to no heap.
  [[nodiscard]] MemoryFigures& figures() { return figures_; }
  [[nodiscard]] const MemoryFigures& figures() const { return figures_; }
  [[nodiscard]] Cache& cache() { return cache_; }
  [[nodiscard]] Backing& backing() const { return *backing_; }
  [[nodiscard]] ObjectCache& objects() const { return *objects_; }
  [[nodiscard]] bool review_due() const { return figures_.live_buffers() >= cache_.review_at; }
  [[nodiscard]] bool asleep() const;
  [[nodiscard]] bool keeps_frees() const { return backing_traits_.keeps_frees; }

  Key key = 0;  // It is 0 once the heap is closed.
  std::string name;
  bool torn_by_fork = false;  // The thread that was putting it to sleep or waking it is gone.
  uint32_t requests = 0;      // So many are on the slow path.
  uint32_t copies = 0;        // So many calls are copying its bytes, with the lock dropped.

 private:
  // Returns 0 if nothing fits. It calls no driver, and keeps the lock.
  [[gnu::always_inline]] RangeId TakeCached(Bytes size, Bytes alignment, MemoryKind kind,
                                            Stream* stream) {
    if (kind != 0 && Rarely(!cache_.has_kind(kind))) return 0;
    Placement& placement = context_.buffers.placement;
    placement.Reserve(2);
    const Arena arena = ArenaFor(size);
    StreamCache* own = stream != nullptr ? cache_.ForFastPath(*stream) : nullptr;
    if (own != nullptr && !own->in_use()) own = nullptr;
    FreeList* list = own != nullptr ? &own->lists[arena] : &cache_.idle(kind)[arena];
    RangeId id = placement.Find(*list, size, alignment);
    if (own != nullptr && (Rarely(id == 0) || Rarely(backing_traits_.frees_join_idle))) {
      id = BetterIdleRange(id, size, alignment);
      list = placement[id].list;
    }
    if (Rarely(id == 0)) return SearchCache(size, alignment, kind, stream);
    return placement.CarveInline(*list, id, size, alignment);
  }

  // Returns an idle range that fits more snugly than `own`, which may be 0; or else that.
  [[nodiscard]] RangeId BetterIdleRange(RangeId own, Bytes size, Bytes alignment) const noexcept;
  // This search finds remembered stitches, among other things.
  RangeId SearchCache(Bytes size, Bytes alignment, MemoryKind kind, Stream* stream);
  // The request is passed by value, so that the fast path need not lay it out in memory.
  Grant AllocateSlowly(Request request, ResolvedStream stream);
  // The quick way into an in_order stream's cache. That has any kind of memory, which the CPU may
  // be able to reach, so each buffer must remember what work it inherits. The key is 0 on a miss.
  Grant TryInOrder(const Request& request, Stream& stream);
  void Defer(RangeId id, Stream& stream);
  bool RecycleWithExtras(RangeId id, StreamCache* own, uint64_t point) noexcept;
  void RecycleUnlisted(RangeId id, FreeLists& lists, const StreamCache* own,
                       uint64_t point) noexcept;
  void JoinIdleNeighbours(RangeId id, StreamCache& own) noexcept;

  HeapContext& context_;
  Heaps& heaps_;
  BackingTraits backing_traits_;
  MemoryFigures figures_;
  Bytes need_before_reset_ = 0;
  Cache cache_;
  std::unique_ptr<Backing> backing_;
  std::unique_ptr<ObjectCache> objects_;
};

}  // namespace memweir

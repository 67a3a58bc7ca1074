#include "core/heap/heap.h"

#include "core/backing/pages/growables.h"
#include "core/backing/pages/sleep.h"
#include "core/heap/heaps.h"
#include "core/heap/slow_path.h"

namespace memweir {

Heap::Heap(HeapContext& context, Heaps& heaps, HeapId id)
    : context_(context), heaps_(heaps), cache_(context.buffers.placement, id) {}

[[gnu::noinline]] RangeId Heap::BetterIdleRange(RangeId own, Bytes size,
                                                Bytes alignment) const noexcept {
  const Placement& placement = context_.buffers.placement;
  const RangeId idle = placement.Find(cache_.idle()[ArenaFor(size)], size, alignment);
  return own == 0 || (idle != 0 && placement[idle].size < placement[own].size) ? idle : own;
}

RangeId Heap::SearchCache(Bytes size, Bytes alignment, MemoryKind kind, Stream* stream) {
  if (stream != nullptr && stream->in_order) return 0;  // See TryInOrder.
  return backing_->TakeCached(
      {.size = size, .alignment = alignment, .kind = kind, .stream = stream});
}

bool Heap::asleep() const { return backing_->sleep() != nullptr && backing_->sleep()->asleep(); }

void Heap::RequireAwake() const {
  const Residence residence = backing_->residence();
  if (residence == Residence::kAwake) return;
  throw Error(Code::kFailedPrecondition,
              "the heap " + Quote(name) +
                  (residence == Residence::kAsleep ? " is asleep: wake it first"
                                                   : " is falling asleep or waking"));
}

void Heap::RequireUsable() const {
  if (context_.lost_in_fork) {
    throw Error(
        Code::kFailedPrecondition,
        context_.config.name + " cannot be used after a fork; start the child by spawning instead");
  }
  if (backing_->inherited()) {
    throw Error(Code::kFailedPrecondition,
                "the shareable heap " + Quote(name) +
                    " cannot be used after a fork: its memory is "
                    "still the parent's. Create another in this process");
  }
}

Grant Heap::AllocateSlowly(Request request, ResolvedStream stream) {
  RequireUsable();
  RequireAwake();
  if (request.properties != nullptr && backing_->shareable() && context_.regions != nullptr &&
      (request.properties->own_object || request.properties->memory_type_bits != 0)) {
    throw Error(
        Code::kInvalidArgument,
        "a shareable heap has only plain buffers: no own_object, create_info or memory_type_bits");
  }
  if (request.cached_only && context_.traits.conforms_all) return {};  // That would be a callback.
  if (stream.stream != nullptr && stream.stream->in_order) {
    if (const Grant grant = TryInOrder(request, *stream.stream)) return grant;
  }
  const PinnedStream pinned(context_.streams, stream.stream);
  const Key heap_key = key;
  Rounding& rounding = context_.rounding;
  const Fit fit =
      rounding.Conform(rounding.WithGuard(request.size), request.alignment, request.properties);
  if (context_.over_budget && !request.cached_only) heaps_.ShrinkToBudget();
  if (request.size != 0) {
    const Grant grant =
        SlowPath(context_, heaps_, heap_key, request, stream, fit, SlowPath::Goal::kBuffer).Run();
    if (request.properties != nullptr) rounding.Remember(*request.properties, fit);
    return grant;
  }

  BufferTable& buffers = context_.buffers;
  (void)heaps_.Open(heap_key);  // Another thread may have closed it while the lock was dropped.
  const HolderId holder =
      buffers.holders.Intern(buffers.accounts.GetOrNull(request.account), request.tag);
  buffers.placement.Reserve(1);
  ++buffers.counters.unplaced_buffers;
  const RangeId id = buffers.placement.AddSpan(0, 0, {.arena = kEmpty, .heap = cache_.heap()});
  return buffers.Begin(id, 0, stream.stream, holder, figures_);
}

Grant Heap::TryInOrder(const Request& request, Stream& stream) {
  BufferTable& buffers = context_.buffers;
  Placement& placement = buffers.placement;
  Account* account = buffers.accounts.GetOrNull(request.account);
  const Rounding::KnownFit* fit = context_.rounding.Known(request);
  const Bytes size = RoundRequest(request.size);
  if (fit == nullptr || !cache_.has_kind(fit->kind) || context_.over_budget ||
      context_.Admit(account, size).excess != 0) {
    return {};
  }
  const HolderId holder = buffers.holders.Intern(account, request.tag);
  buffers.ReserveExtras();
  placement.Reserve(2);

  const Bytes alignment = std::max(request.alignment, kQuantum);
  RangeId id = placement.Find(cache_.idle(fit->kind)[ArenaFor(size)], size, alignment);
  if (StreamCache* cache = fit->for_host ? nullptr : cache_.Of(stream)) {
    const RangeId own = placement.Find(cache->Of(fit->kind)[ArenaFor(size)], size, alignment);
    if (id == 0 || (own != 0 && placement[own].size <= placement[id].size)) id = own;
  }
  if (id == 0) return {};
  const uint64_t point = placement[id].links.point;
  id = placement.CarveAligned(id, size, alignment);
  const Grant grant = buffers.Begin(id, request.size, &stream, holder, figures_);
  if (fit->marked) buffers.Mark(id, fit->unmappable, fit->movable, alignment);
  if (!stream.Reached(point)) buffers.ExtrasOf(id).inherited = point;
  return grant;
}

void Heap::Defer(RangeId id, Stream& stream) { heaps_.deferred().Free(id, &stream, {}); }

void Heap::NoteFreeWithExtras(RangeId id) const noexcept {
  if (context_.buffers.placement[id].origin.arena == kGrowable || figures_.overflow.current != 0) {
    backing_->ExpectLeftovers();
  }
}

bool Heap::RecycleWithExtras(RangeId id, StreamCache* own, uint64_t point) noexcept {
  NoteFreeWithExtras(id);
  if (context_.buffers.placement[id].origin.arena == kGrowable) {
    context_.buffers.Deactivate(id, figures_);
    if (own != nullptr) own->Note(point);
    backing_->growables()->Close(id, (own != nullptr ? own->lists : cache_.idle())[kGrowable],
                                 point);
    context_.lock.NotifyChange();
    return true;
  }
  const Extras& extras = context_.buffers.ExtrasOf(id);
  const DriverObject object = extras.object;
  const bool reclaim = extras.reclaim || object.type != ObjectType::kRegion;
  if (object.handle == 0) return false;
  context_.buffers.Deactivate(id, figures_);
  objects_->Keep(id, object, reclaim);
  context_.lock.NotifyChange();
  return true;
}

void Heap::RecycleUnlisted(RangeId id, FreeLists& lists, const StreamCache* own,
                           uint64_t point) noexcept {
  BufferTable& buffers = context_.buffers;
  if (buffers.placement[id].origin.arena == kStitched) {
    backing_->Unstitch(id, lists, own != nullptr ? own->stream.key : 0, point);
    return;
  }
  --buffers.counters.unplaced_buffers;
  buffers.placement.RemoveSpan(id);
}

void Heap::JoinIdleNeighbours(RangeId id, StreamCache& own) noexcept {
  if (!own.stream.graphs.empty()) return;  // A graph would keep them for as long as it lives.
  Placement& placement = context_.buffers.placement;
  FreeList& list = *placement[id].list;
  const FreeList& idle = cache_.idle(placement[id].origin);
  const auto joins = [&](RangeId other) {
    return placement[other].list == &idle || placement[other].list == &list;
  };
  while (joins(placement[id].above)) placement.MergeUp(id, list);
  while (joins(placement[id].below)) id = placement.MergeUp(placement[id].below, list);
}

Bytes Heap::Trim(Bytes keep, Overshoot overshoot) {
  if (backing_->residence() == Residence::kChanging) return 0;
  const Bytes leftovers = backing_->ReleaseLeftovers();
  if (figures_.on_device() > keep || backing_->residence() == Residence::kAsleep) cache_.Retire();
  return leftovers + backing_->Trim(keep, overshoot);
}

Bytes Heap::TakeRecentNeed() {
  const Bytes needed =
      std::max(std::exchange(need_before_reset_, 0), figures_.active.CloseStretch());
  // Without a little extra, each round would give back the ends of pages that the next one needs.
  return needed + ((needed - figures_.active.current) / 8);
}

void Heap::ResetPeaks() {
  need_before_reset_ = std::max(need_before_reset_, figures_.active.CloseStretch());
  figures_.ResetPeaks();
}

}  // namespace memweir

#include "core/heap/deferred_frees.h"

#include <algorithm>

#include "core/heap/heaps.h"

namespace memweir {

void DeferredFrees::Free(RangeId id, const FreeOrder& order) {
  const Streams& streams = context_.streams;
  const uint32_t own = context_.buffers.placement[id].buffer.stream;
  Free(id, order.stream != 0 ? &streams.Open(order.stream) : streams.Find(own), order);
}

uint64_t DeferredFrees::PointOfFree(const Stream* stream, const FreeOrder& order) {
  if (stream == nullptr) return 0;
  if (order.point == 0) return stream->submitted;
  return std::max(order.point, order.after_all_work ? stream->submitted : stream->inherited);
}

void DeferredFrees::Free(RangeId id, Stream* stream, const FreeOrder& order) {
  BufferTable& buffers = context_.buffers;
  const BufferFields buffer = buffers.placement[id].buffer;
  const uint8_t arena = buffers.placement[id].origin.arena;
  Heap& heap = heaps_.Of(buffers.placement[id]);
  CheckOrder(order, buffer.stream);

  const uint64_t point = PointOfFree(stream, order);
  const bool busy = stream != nullptr && !stream->Reached(point);
  StreamCache* own = nullptr;
  if (stream != nullptr && arena <= kStitched && MayEnterCache(id, *stream, busy)) {
    own = heap.cache().ForFreeOn(*stream, busy, context_.streams.size() == 1);
  }

  uses_.clear();
  if (busy && own == nullptr) uses_.push_back({stream, point});
  AddOtherUses(id, stream, order.after_all_work);
  if (arena == kEmpty && buffer.extras == 0) uses_.clear();
  for (const Use& use : uses_) MakeRoom(use.stream->waits);
  const bool detaches = own != nullptr && PrepareToDetach(id, *stream);
  const uint32_t leases = buffers.LeasesOn(id);
  Extras* extras = uses_.empty() && leases == 0 ? nullptr : &buffers.ExtrasOf(id);

  // Nothing fails from here on.
  if (stream != nullptr) stream->submitted = std::max(stream->submitted, point);
  if (own != nullptr) stream->Want(point);
  if (detaches) DetachObject(id, {stream, point});
  const bool asleep = buffers.IsAsleep(id);
  if (asleep) buffers.SetResident(id, heap.figures(), true);  // Its end takes its bytes off again.
  if (buffer.extras != 0) {
    buffers.ExtrasOf(id).reclaim = order.reclaim || arena == kOverflow;
    buffers.SetOverflow(id, 0);
    heap.NoteFreeWithExtras(id);
  }
  buffers.End(id, arena == kWrapped ? wrapped_ : heap.figures());
  if (extras == nullptr) {
    Recycle(id, own, own != nullptr ? point : 0);
    return;
  }
  extras->waits = static_cast<uint32_t>(uses_.size()) + leases;
  extras->cache_stream = own != nullptr ? stream->key : 0;
  extras->cache_point = point;
  for (const Use& use : uses_) use.stream->AddWait({.point = use.point, .range = id});
  buffers.SetPending(id, true);
  if (asleep) buffers.SetResident(id, heap.figures(), false);
  context_.lock.NotifyChange();
}

// A region stays with its object, since a back end's regions must not overlap: see TakeBackRegion.
// An object from a create info may alias others, and so parts from its memory.
bool DeferredFrees::MayEnterCache(RangeId id, const Stream& stream, bool busy) const {
  if (!stream.in_order) return context_.traits.stream_ordered;
  const Extras* extras = context_.buffers.FindExtras(id);
  if (extras == nullptr || extras->object.handle == 0) return true;
  return busy && extras->object.type != ObjectType::kRegion;
}

// Returns whether the buffer has an object. If so, DetachObject has all the room that it needs.
bool DeferredFrees::PrepareToDetach(RangeId id, Stream& own) {
  const Extras* extras = context_.buffers.FindExtras(id);
  if (extras == nullptr || extras->object.handle == 0) return false;
  for (const Use& use : uses_) MakeRoom(use.stream->waits, 2);
  MakeRoom(own.waits);
  context_.buffers.placement.Reserve(1);
  return true;
}

void DeferredFrees::DetachObject(RangeId id, Use own) noexcept {
  Placement& placement = context_.buffers.placement;
  const DriverObject object = std::exchange(context_.buffers.ExtrasOf(id).object, {});
  const RangeId record =
      placement.AddSpan(0, 0, {.arena = kObjectOnly, .heap = placement[id].origin.heap});
  placement[record].idle_object = {.object = object.handle,
                                   .waits = static_cast<uint32_t>(uses_.size()) + 1,
                                   .type = static_cast<uint8_t>(object.type)};
  own.stream->AddWait({.point = own.point, .range = record});
  for (const Use& use : uses_) use.stream->AddWait({.point = use.point, .range = record});
}

ObjectCache::Region DeferredFrees::TakeBackRegion(Heap& heap, Stream& stream,
                                                  const Need& need) noexcept {
  // The latest frees lie last in the queue, and a loop wants those again.
  constexpr size_t kProbes = 256;
  BufferTable& buffers = context_.buffers;
  const size_t count = stream.waits.size();
  for (size_t position = count; position-- > SaturatingSub(count, kProbes);) {
    const auto [point, id] = stream.waits[position];
    const Range& range = buffers.placement[id];
    if (range.origin.arena >= kListedArenas || range.origin.heap != heap.cache().heap() ||
        !need.IsExactly(range)) {
      continue;
    }
    const Extras& extras = buffers.ExtrasOf(id);
    const DriverObject object = extras.object;
    if (object.handle == 0 || object.type != ObjectType::kRegion || extras.reclaim ||
        extras.waits != 1) {
      continue;
    }
    stream.RemoveWait(position);
    stream.newest_cached = std::max(stream.newest_cached, point);
    buffers.SetPending(id, false);
    buffers.Deactivate(id, heap.figures());
    return {.id = id, .object = object, .point = point};
  }
  return {};
}

void DeferredFrees::AddOtherUses(RangeId id, const Stream* freeing, bool all) {
  const Streams& streams = context_.streams;
  const auto wait_for = [&](Stream* other) {
    if (other != nullptr && other != freeing && !other->idle()) {
      uses_.push_back({other, other->submitted});
    }
  };
  // One event covers all of the driver's streams, but neither graphs nor another GPU's work.
  const auto wait_for_user = [&](Stream& user) {
    if (!all || user.driver != nullptr) wait_for(&user);
  };
  if (all) {
    streams.ForEach([&](Stream& other) {
      if (other.driver == nullptr || other.key == context_.native_streams.all_work()) {
        wait_for(&other);
      }
    });
  }
  context_.buffers.ForEachStreamOf(id, streams, wait_for_user);
}

void DeferredFrees::Recycle(RangeId id, StreamCache* own, uint64_t point) noexcept {
  BufferTable& buffers = context_.buffers;
  const Range& range = buffers.placement[id];
  if (range.origin.arena != kWrapped) {
    heaps_.Of(range).Recycle(id, own, point);
    return;
  }
  Counters& counters = buffers.counters;
  if (buffers.ExtrasOf(id).imported) counters.imported -= range.size;
  buffers.Deactivate(id, wrapped_);
  --counters.unplaced_buffers;
  counters.reserved.Subtract(range.size);
  counters.wrapped -= range.size;
  counters.wrapped_allocs -= range.size != 0 ? 1 : 0;
  buffers.placement.RemoveSpan(id);
  context_.lock.NotifyChange();
}

void DeferredFrees::WaitEnded(RangeId id) noexcept {
  BufferTable& buffers = context_.buffers;
  if (Range& range = buffers.placement[id]; range.origin.arena == kObjectOnly) {
    IdleObject& idle = range.idle_object;
    if (--idle.waits != 0) return;
    heaps_.Of(range).objects().Keep(id, {idle.object, static_cast<ObjectType>(idle.type)}, true);
    return;
  }
  Extras& extras = buffers.ExtrasOf(id);
  if (--extras.waits != 0) return;
  if (extras.asleep) buffers.SetResident(id, heaps_.Of(buffers.placement[id]).figures(), true);
  buffers.SetPending(id, false);
  const Stream* stream = context_.streams.Find(extras.cache_stream);
  StreamCache* own =
      stream != nullptr ? heaps_.Of(buffers.placement[id]).cache().Of(*stream) : nullptr;
  if (own != nullptr && !own->in_use() && stream->Reached(extras.cache_point)) own = nullptr;
  Recycle(id, own, own != nullptr ? extras.cache_point : 0);
}

bool DeferredFrees::CanHandOver(Heap& heap, const Stream::Wait& wait) const {
  const Origin origin = context_.buffers.placement[wait.range].origin;
  return origin.arena <= kStitched && origin.heap == heap.cache().heap();
}

// The waiter's own queue comes first, since handing that over takes no wait at all.
Stream* DeferredFrees::StreamThatKeepsMost(Heap& heap, const Stream& waiter) const {
  Stream* keeper = nullptr;
  Bytes most = 0;
  context_.streams.ForEach([&](Stream& stream) {
    Bytes kept = 0;
    for (const Stream::Wait& wait : stream.waits) {
      if (CanHandOver(heap, wait)) kept += context_.buffers.placement[wait.range].size;
    }
    if (&stream == &waiter) {
      kept = kept != 0 ? kNoLimit : 0;
    } else if (stream.held_by_graph() ||
               (stream.driver != nullptr) != (waiter.Ref(0).source != nullptr)) {
      kept = 0;
    } else if (const StreamCache* cache = heap.cache().Of(stream)) {
      kept += heap.cache().BytesInFlight(*cache);
    }
    if (kept > most) keeper = &stream;
    most = std::max(most, kept);
  });
  return keeper;
}

bool DeferredFrees::WaitOnDevice(Heap& heap, Stream& waiter, uint64_t handle) {
  // Waits are made one at a time. If the other stream took over a third's memory meanwhile, our
  // wait for it would not cover that.
  if (ordering_streams_) {
    if (context_.lock.this_thread_in_memory_call()) return false;
    context_.lock.WaitForChange(os::Clock::now() + std::chrono::milliseconds(1));
    return true;
  }
  Cache& cache = heap.cache();
  Stream* other = StreamThatKeepsMost(heap, waiter);
  if (other == nullptr) return false;
  StreamCache& own = *cache.ForFreeOn(waiter, true, false);
  if (other == &waiter) {
    HandOverWaits(heap, waiter, waiter.submitted, waiter);
    return true;
  }

  const uint64_t point = other->CloseWantedPoint();
  const PinnedStream pinned(context_.streams, other);
  {
    ordering_streams_ = true;
    const AtScopeEnd done([&] { ordering_streams_ = false; });
    if (!context_.streams.OrderAfter(waiter, handle, *other, point).ok()) return false;
  }
  if (StreamCache* theirs = cache.Of(*other)) {
    cache.Move(*theirs, point + 1, &own, waiter.submitted);
  }
  own.Note(waiter.submitted);
  HandOverWaits(heap, *other, point, waiter);
  return true;
}

// The waiter's work now comes after `point`, so what waited for that can go to the waiter's cache.
// The stream whose cache it was bound for is waited for in turn.
void DeferredFrees::HandOverWaits(Heap& heap, Stream& from, uint64_t point, Stream& waiter) {
  const AtScopeEnd reorder(
      [&] { std::ranges::make_heap(from.waits, std::greater(), &Stream::Wait::point); });
  for (size_t index = from.waits.size(); index-- > 0;) {
    const Stream::Wait wait = from.waits[index];
    if (wait.point > point || !CanHandOver(heap, wait)) continue;
    Extras& extras = context_.buffers.ExtrasOf(wait.range);
    Stream* former = context_.streams.Find(extras.cache_stream);
    if (former == &from && extras.cache_point > point) continue;
    if (former != nullptr && former != &waiter && former != &from &&
        !former->Reached(extras.cache_point)) {
      former->AddWait({.point = extras.cache_point, .range = wait.range});
      ++extras.waits;
    }
    extras.cache_stream = waiter.key;
    extras.cache_point = waiter.submitted;
    waiter.Want(waiter.submitted);
    from.waits[index] = from.waits.back();
    from.waits.pop_back();
    WaitEnded(wait.range);
  }
}

}  // namespace memweir

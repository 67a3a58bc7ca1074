// The pool's and the lanes' part of a plain call, which is inlined into the entry point.
#pragma once

#include "core/pool/pool.h"

namespace memweir {

[[gnu::always_inline]] inline Grant Pool::TryAllocate(Bytes requested, uint32_t stream) noexcept {
  if (Rarely(!state_.placement.has_spare())) return {};
  const Bytes size = RoundRequest(requested);
  RangeId id = TakeIdle(size, kQuantum, 0);
  if (Rarely(id == 0)) {
    id = SearchIdle(size);
    if (id == 0) return {};
  }
  Range& range = state_.placement[id];
  const Grant grant{.key = buffers_.Name(range, id, requested, 0, stream),
                    .address = range.address};
  state_.counters.CountBegun(requested, range.size);
  buffers_.ShowBegun(id);
  return grant;
}

[[gnu::always_inline]] inline bool Pool::TryFree(BufferKey key, uint32_t stream) noexcept {
  Placement& placement = state_.placement;
  const RangeId id = Buffers::Find(placement, key);
  if (Rarely(id == 0)) return false;
  Range& range = placement[id];
  if (Rarely(range.arena > kStitched) || Rarely((range.tenant.holder | range.tenant.extras) != 0)) {
    return false;
  }
  if (range.tenant.stream != stream && Rarely(!state_.streams.Idle(range.tenant.stream))) {
    return false;
  }
  range.generation = Range::kNoBuffer;
  state_.counters.CountEnded(range.tenant.requested);
  buffers_.ShowEndedAndDeactivated(id);
  state_.counters.active.Subtract(range.size);
  if (Rarely(range.arena == kStitched)) {
    backing_->Unstitch(id, state_.idle(), 0, 0);
  } else if (range.size > largest_shelved_ || range.kind != 0 || range.arena != kSmall ||
             !shelf_.Put(range, id)) {
    placement.PutBackIdle(id, state_.idle_by_kind[range.kind][range.arena]);
  }
  return true;
}

[[gnu::always_inline]] inline RangeId Lanes::Take(Lane& lane, Bytes size) noexcept {
  Placement& placement = state_.placement;
  if (size <= Shelf::kLargest) {
    if (const RangeId id = lane.shelf.Take(placement, size)) return id;
  }
  if (Rarely(lane.spares.count == 0)) return 0;
  const RangeId id = placement.Find(lane.list, size, kQuantum);
  if (!Rarely(id == 0)) EditorOf(lane).TakeLowest(id, size);
  return id;
}

[[gnu::always_inline]] inline bool Lanes::IsNullOrIdle(Tally& tally, Key stream) const noexcept {
  if (stream == tally.idle_stream || stream == 0) return true;
  const Stream* open = state_.streams.FindOpen(stream);
  if (open == nullptr || !open->idle()) return false;
  tally.idle_stream = stream;
  return true;
}

[[gnu::always_inline]] inline Grant Lanes::TryAllocate(size_t index, Bytes requested,
                                                       Key stream) noexcept {
  Lane& lane = *lanes_[index];
  Tally& tally = lane.tally;
  const Bytes size = RoundRequest(requested);
  if (Rarely(size > tally.active_room) || Rarely(requested > tally.requested_room) ||
      Rarely(!IsNullOrIdle(tally, stream))) {
    return {};
  }
  RangeId id = Take(lane, size);
  if (Rarely(id == 0)) {
    id = ClearShelfAndTake(lane, size);
    if (id == 0) return {};
  }
  tally.active_room -= size;
  tally.requested_room -= requested;
  if (Rarely(size > tally.largest)) tally.largest = size;
  Range& range = state_.placement[id];
  range.generation = GenerationInLane(index, buffers_.next_generation() + tally.allocs++);
  range.tenant = {.requested = requested, .stream = static_cast<uint32_t>(stream)};
  return {.key = Buffers::KeyOf(range, id), .address = range.address};
}

[[gnu::always_inline]] inline bool Lanes::TryFree(size_t index, BufferKey key,
                                                  Key stream) noexcept {
  Lane& lane = *lanes_[index];
  const RangeId id = Buffers::Find(state_.placement, key);
  Range& range = state_.placement[id];
  if (Rarely(id == 0) || Rarely(range.kind != lane.kind) ||
      Rarely((range.tenant.holder | range.tenant.extras) != 0) ||
      Rarely(!IsNullOrIdle(lane.tally, stream))) {
    return false;
  }
  if (range.tenant.stream != static_cast<uint32_t>(stream) &&
      Rarely(!state_.streams.Idle(range.tenant.stream))) {
    return false;
  }
  lane.tally.active_room += range.size;
  lane.tally.requested_room += range.tenant.requested;
  ++lane.tally.frees;
  range.generation = Range::kNoBuffer;
  if (range.size > Shelf::kLargest || !lane.shelf.Put(range, id)) EditorOf(lane).PutBack(id, 0);
  return true;
}

}  // namespace memweir

// The pool's part of a plain call, which is inlined into the entry point.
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
  } else if (range.size > Shelf::kLargest || range.kind != 0 || range.arena != kSmall ||
             !shelf_.Put(range, id)) {
    placement.PutBackIdle(id, state_.idle_by_kind[range.kind][range.arena]);
  }
  return true;
}

}  // namespace memweir

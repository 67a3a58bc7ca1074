#include "core/pool/lanes.h"

#include <algorithm>
#include <bit>

#include "core/pool/plain_path.h"

namespace memweir {
namespace {

constexpr Bytes kChunkBytes = kMiB;
constexpr Bytes kSmallestChunk = 2 * Lanes::kLargestRequest;  // If no whole one is idle.
// Speed is bought with growth only while memory is plentiful, and little lies idle.
constexpr Bytes kLeastHeadroomForChunk = 64 * kMiB;
constexpr Bytes kIdleThatIsLittle = 32 * kMiB;  // Or a sixteenth of what is in use.

}  // namespace

template <class Visitor>
void Lanes::ForEachOpen(const Visitor& visit) {
  for (Set rest = open_; rest != 0; rest &= rest - 1) {
    visit(*lanes_[static_cast<size_t>(std::countr_zero(rest))]);
  }
}

bool Lanes::Prepare(size_t index, Bytes requested) {
  Placement& placement = state_.placement;
  if (!lanes_[index]) {
    auto lane = std::make_unique<Lane>();
    lane->kind = static_cast<MemoryKind>(index + 1);
    state_.UseKind(lane->kind);
    lane->list = state_.idle_by_kind[lane->kind][kSmall];
    placement.Lease(lane->spares);
    lane->scratch = lane->spares.Take(&placement[0]);
    placement[lane->scratch] = Range();
    lanes_[index] = std::move(lane);
  }
  open_ |= Set{1} << index;
  Lane& lane = *lanes_[index];
  if (lane.spares.count == 0) placement.Lease(lane.spares);
  const auto fits = [&] {
    return placement.Find(lane.list, RoundRequest(requested), kQuantum) != 0;
  };
  if (fits()) return true;
  ClearShelf(lane);
  return fits();
}

Grant Lanes::Allocate(size_t index, Bytes requested, Stream* stream) noexcept {
  const RangeId id = Take(*lanes_[index], RoundRequest(requested));
  buffers_.Begin(id, requested, stream, 0);
  Range& range = state_.placement[id];
  range.generation = GenerationInLane(index, range.generation);
  return {.key = Buffers::KeyOf(range, id), .address = range.address};
}

bool Lanes::AddChunk(size_t index, Backing& backing) {
  RangeId id = TakeEmptyChunk();
  if (id == 0) id = CutChunk(backing);
  if (id == 0) return false;
  state_.placement[id].kind = lanes_[index]->kind;
  state_.placement.PutBack(id, lanes_[index]->list);
  open_ |= Set{1} << index;
  return true;
}

RangeId Lanes::TakeEmptyChunk() noexcept {
  RangeId id = 0;
  ForEachOpen([&](const Lane& lane) {
    if (id == 0) id = state_.placement.Find(lane.list, kChunkBytes, kQuantum);
  });
  return id != 0 ? state_.placement.TakeWhole(id) : 0;
}

bool Lanes::LittleIsIdle() noexcept {
  const Bytes little = std::max(kIdleThatIsLittle, state_.counters.pooled() / 16);
  if (state_.counters.cached() < little) return true;
  Bytes idle = state_.placement.TotalBytes(state_.idle()[kSmall]);
  ForEachOpen([&](const Lane& lane) { idle += state_.placement.TotalBytes(lane.list); });
  return idle < little;
}

RangeId Lanes::FindRoomForChunk() noexcept {
  Placement& placement = state_.placement;
  for (;;) {
    RangeId id = placement.Find(state_.idle()[kSmall], kChunkBytes, kQuantum);
    if (id == 0) id = placement.Find(state_.idle()[kSmall], kSmallestChunk, kQuantum);
    if (id == 0 || placement[id].kind == 0) return id;
    // A lane's memory, which has come here by way of a stream's cache.
    placement.PutBack(placement.TakeWhole(id), state_.idle_by_kind[placement[id].kind][kSmall]);
  }
}

RangeId Lanes::CutChunk(Backing& backing) {
  Placement& placement = state_.placement;
  if (FindRoomForChunk() == 0 && LittleIsIdle()) {
    Want want{.size = kChunkBytes};
    {
      const Unlocked unlocked(state_);
      want.device = state_.provider.Sample(want.size, 0);
    }
    want.headroom = want.device.headroom();
    // Steps that only bring pages home or reserve addresses may come before the one that grows.
    for (int step = 0; step < 3 && FindRoomForChunk() == 0; ++step) {
      // A reservation may have been made while the lock was dropped.
      if (want.headroom < kLeastHeadroomForChunk || buffers_.accounts().unspent() != 0) break;
      if (!backing.Supply(want).ok()) break;
    }
  }
  MakeRoom(chunks_);
  placement.Reserve(3);
  const RangeId id = FindRoomForChunk();
  if (id == 0) return 0;
  const Bytes size = std::min(placement[id].size, kChunkBytes);
  chunks_.push_back(placement.Fence(placement.CarveAligned(id, size, kQuantum)));
  return placement[chunks_.back().lower].above;
}

Lanes::Set Lanes::Lend() noexcept {
  if (open_ == 0) return 0;
  const Counters& counters = state_.counters;
  const auto count = static_cast<Bytes>(std::popcount(open_));
  const Bytes needed_room = SaturatingSub(counters.recently_needed, counters.pooled());
  share_ = {.active_room = std::min(counters.active.room(), needed_room) / count,
            .requested_room = counters.requested.room() / count};
  ForEachOpen([&](Lane& lane) { lane.tally = share_; });
  return open_;
}

Lanes::Service Lanes::Recall() noexcept {
  Counters& counters = state_.counters;
  Service service;
  uint64_t most_allocs = 0;
  ForEachOpen([&](const Lane& lane) {
    const Tally& tally = lane.tally;
    counters.active.current += share_.active_room - tally.active_room;  // It may wrap round.
    counters.requested.current += share_.requested_room - tally.requested_room;
    counters.largest_allocation = std::max(counters.largest_allocation, tally.largest);
    counters.num_allocs += tally.allocs;
    counters.num_frees += tally.frees;
    most_allocs = std::max(most_allocs, tally.allocs);
    service.calls += tally.allocs + tally.frees;
    service.lanes += tally.allocs + tally.frees != 0 ? 1 : 0;
  });
  buffers_.SkipGenerations(most_allocs);
  return service;
}

void Lanes::ClearShelf(Lane& lane) noexcept {
  lane.shelf.Clear(state_.placement, [&](RangeId id) { EditorOf(lane).PutBack(id, 0); });
}

[[gnu::noinline]] RangeId Lanes::ClearShelfAndTake(Lane& lane, Bytes size) noexcept {
  ClearShelf(lane);
  return Take(lane, size);
}

void Lanes::ClearShelves() noexcept {
  ForEachOpen([&](Lane& lane) { ClearShelf(lane); });
}

bool Lanes::Dissolve() noexcept {
  if (chunks_.empty()) return false;
  Placement& placement = state_.placement;
  ClearShelves();
  for (const Placement::Fences fences : chunks_) {
    for (RangeId id = placement[fences.lower].above; id != fences.upper; id = placement[id].above) {
      const ListId lanes_list = state_.idle_by_kind[std::exchange(placement[id].kind, 0)][kSmall];
      if (placement[id].list == lanes_list) {
        id = placement.PutBack(placement.TakeWhole(id), state_.idle()[kSmall]);
      }
    }
    placement.Unfence(fences);
  }
  chunks_.clear();
  ForEachOpen([&](Lane& lane) { placement.EndLease(lane.spares); });
  open_ = 0;
  return true;
}

}  // namespace memweir

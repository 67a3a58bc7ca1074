#include "core/pool/recycler.h"

#include <algorithm>

namespace memweir {

void Recycler::JoinIdleNeighbours(RangeId id) noexcept {
  Placement& placement = state_.placement;
  const ListId own = placement[id].list;
  const ListId idle = state_.idle()[placement[id].arena];
  const auto joins = [&](RangeId other) {
    return placement[other].list == idle || placement[other].list == own;
  };
  while (joins(placement[id].above)) placement.MergeUp(id, own);
  while (joins(placement[id].below)) id = placement.MergeUp(placement[id].below, own);
}

void Recycler::RecycleUnlisted(RangeId id, const Lists& lists, Key stream,
                               uint64_t point) noexcept {
  const Range& range = state_.placement[id];
  if (range.arena == kStitched) {
    backing_.Unstitch(id, lists, stream, point);
    return;
  }
  --state_.counters.unplaced_buffers;
  if (range.arena == kWrapped) {
    Counters& counters = state_.counters;
    counters.reserved.Subtract(range.size);
    counters.wrapped -= range.size;
    counters.wrapped_allocs -= range.size != 0 ? 1 : 0;
  }
  state_.placement.RemoveSpan(id);
}

bool Recycler::RecycleWithObject(RangeId id) noexcept {
  const Extras& extras = buffers_.ExtrasOf(id);
  const uint64_t object = extras.object;
  const bool reclaim = extras.reclaim;
  if (object == 0) return false;
  buffers_.Deactivate(id);
  objects_.Keep(id, object, reclaim);
  state_.changed.NotifyAll();
  return true;
}

void Recycler::FreeInFlight(RangeId id, Stream* stream, const FreeOrder& order) {
  const Tenant tenant = state_.placement[id].tenant;
  CheckOrder(order, tenant.stream);

  uint64_t point = stream != nullptr ? stream->submitted : 0;
  if (stream != nullptr && order.point != 0) {
    point = std::max(order.point, order.after_all_work ? point : stream->inherited);
  }
  const uint8_t arena = state_.placement[id].arena;
  const bool busy = stream != nullptr && !stream->Reached(point);
  Stream* home = busy && state_.traits.stream_ordered && arena <= kStitched ? stream : nullptr;

  uses_.clear();
  if (busy && home == nullptr) uses_.push_back({stream, point});
  AddOtherUses(id, stream, order.after_all_work);
  if (arena == kEmpty && tenant.extras == 0) uses_.clear();
  if (home != nullptr) state_.MakeLists(home->cache);
  for (const Use& use : uses_) MakeRoom(use.stream->waits);
  Extras* extras = uses_.empty() ? nullptr : &buffers_.ExtrasOf(id);

  // Nothing fails from here on.
  if (stream != nullptr) stream->submitted = std::max(stream->submitted, point);
  if (home != nullptr) home->Want(point);
  if (tenant.extras != 0) buffers_.ExtrasOf(id).reclaim = order.reclaim;
  buffers_.End(id);
  if (extras == nullptr) {
    Recycle(id, home, home != nullptr ? point : 0);
    return;
  }
  extras->waits = static_cast<uint32_t>(uses_.size());
  extras->home = home != nullptr ? home->key : 0;
  extras->home_point = point;
  for (const Use& use : uses_) use.stream->AddWait({.point = use.point, .range = id});
  buffers_.SetPending(id, true);
  state_.changed.NotifyAll();
}

void Recycler::AddOtherUses(RangeId id, const Stream* freeing, bool all) {
  const Tenant& tenant = state_.placement[id].tenant;
  const auto wait_for = [&](Stream* other) {
    if (other != nullptr && other != freeing && !other->idle()) {
      uses_.push_back({other, other->submitted});
    }
  };
  // One event covers all of the driver's streams, but neither graphs nor another GPU's work.
  const auto wait_for_user = [&](Stream* user) {
    if (!all || (user != nullptr && user->driver != nullptr)) wait_for(user);
  };
  if (all) {
    state_.streams.ForEach([&](Stream& other) {
      if (other.driver == nullptr || other.key == state_.streams.all_work) wait_for(&other);
    });
  }
  wait_for_user(state_.streams.Find(tenant.stream));
  if (tenant.extras != 0) {
    for (const Key use : buffers_.ExtrasOf(id).uses) wait_for_user(state_.streams.Find(use));
  }
}

void Recycler::FinishWait(RangeId id) noexcept {
  Extras& extras = buffers_.ExtrasOf(id);
  if (--extras.waits != 0) return;
  buffers_.SetPending(id, false);
  if (state_.streams.Reached(extras.home, extras.home_point)) {
    Recycle(id, nullptr, 0);
  } else {
    Recycle(id, state_.streams.Find(extras.home), extras.home_point);
  }
}

void Recycler::MoveCache(Stream& from, uint64_t before, const Lists& to,
                         uint64_t new_point) noexcept {
  if (from.oldest_cached >= before) return;
  Placement& placement = state_.placement;
  from.oldest_cached = kNoPoint;
  for (size_t arena = 0; arena < kListedArenas; ++arena) {
    placement.ForEach(from.cache[arena], 0, [&](RangeId id) {
      const uint64_t point = placement[id].vacancy.point;
      if (point < before) {
        placement.PutBack(placement.TakeWhole(id), to[arena], new_point);
      } else {
        from.NoteCached(point);
      }
    });
  }
}

void Recycler::Retire(Stream& stream) noexcept {
  state_.streams.UpdateHorizon(stream);
  while (!stream.waits.empty() && stream.Reached(stream.waits.front().point)) {
    FinishWait(stream.PopSoonestWait());
  }
  MoveCache(stream, stream.horizon, state_.idle(), 0);

  if (!stream.destroyed || !stream.idle() || stream.pins != 0) return;
  for (const ListId list : stream.cache) {
    if (list != kTaken) state_.placement.DropList(list);
  }
  state_.farewells.Add(std::move(stream.source));
  state_.streams.Remove(stream.key);
}

void Recycler::Advance(Stream& stream, uint64_t point) noexcept {
  stream.advanced = std::max(stream.advanced, point);
  stream.submitted = std::max(stream.submitted, point + (stream.has_open_point() ? 1 : 0));
  Retire(stream);
  if (state_.streams.any_gated()) {
    state_.streams.ForEach([&](Stream& other) {
      if (!other.gates.empty()) Retire(other);
    });
  }
  state_.changed.NotifyAll();
}

void Recycler::Unpin(Stream& stream) noexcept {
  --stream.pins;
  Retire(stream);
}

void Recycler::Recheck(Stream& stream) noexcept {
  if (stream.cache.back() != kTaken) stream.oldest_cached = 0;
  Retire(stream);
}

bool Recycler::AskSource(Stream& stream, std::chrono::nanoseconds timeout,
                         uint64_t handle) noexcept {
  if (stream.held()) return false;
  const uint64_t closed = stream.CloseWantedPoint();
  uint64_t point = std::min(closed, stream.oldest_cached);
  if (!stream.waits.empty()) point = std::min(point, stream.waits.front().point);
  point = std::max(point, stream.advanced + 1);
  // A source that calls back in would otherwise be asked again without end.
  static thread_local bool in_source = false;
  uint64_t reached = 0;
  if (!std::exchange(in_source, true)) {
    ++stream.pins;
    {
      const Unlocked unlocked(state_);
      if (stream.driver != nullptr) stream.driver->Mark(closed, handle);
      reached = stream.source->Wait(point, timeout);
    }
    --stream.pins;
    in_source = false;
  }
  const bool further = reached >= point;
  Advance(stream, std::min(reached, stream.submitted));
  return further;
}

void Recycler::PollSources(Poll poll, const Stream* except) noexcept {
  const os::Clock::time_point end = poll == Poll::kBriefWait
                                        ? os::Clock::now() + std::chrono::milliseconds(2)
                                        : os::Clock::time_point();
  state_.streams.ForEach([&](Stream& stream) {
    if (!stream.worth_asking() || &stream == except) return;
    if (stream.driver != nullptr && poll == Poll::kBriefWait) {
      AskSource(stream, std::max(end - os::Clock::now(), os::Clock::duration(1)));
    } else if (poll != Poll::kForFigures || !stream.has_open_point() || !stream.waits.empty()) {
      AskSource(stream, {});
    }
  });
}

void Recycler::WaitForStreams(os::Clock::time_point deadline) noexcept {
  // A stream's source cannot be interrupted, so it is asked in short turns.
  const os::Clock::time_point turn_end =
      std::min(deadline, os::Clock::now() + std::chrono::milliseconds(1));

  bool any_source = false;
  bool further = false;
  state_.streams.ForEach([&](Stream& stream) {
    if (!stream.worth_asking() || further) return;
    any_source = true;
    const auto left = std::max(turn_end - os::Clock::now(), os::Clock::duration(1));
    further = AskSource(stream, left);
  });
  // A source may answer at once without progress; the rest of the turn is then slept.
  if (!further) state_.WaitForChange(any_source ? turn_end : deadline);
}

Bytes Recycler::CachedByStreams(const Stream* except) const noexcept {
  Bytes total = 0;
  state_.streams.ForEach([&](const Stream& stream) {
    if (&stream == except || !stream.has_cache()) return;
    for (const ListId list : stream.cache) total += state_.placement.TotalBytes(list);
  });
  return total;
}

bool Recycler::CanHandOver(const Stream::Wait& wait) const {
  return state_.placement[wait.range].arena <= kStitched;
}

Status Recycler::OrderAfter(Stream& waiter, uint64_t handle, Stream& awaited, uint64_t point) {
  const StreamWait wait{.waiter = waiter.key,
                        .awaited = awaited.key,
                        .point = point,
                        .waiters_stream = waiter.Ref(handle),
                        .awaited_stream = awaited.driver};
  const Status status =
      CallDriver(state_, [&](Provider& provider) { return provider.OrderAfter(wait); });
  // A driver's later events come after the wait by themselves.
  if (status.ok() && waiter.driver == nullptr) state_.streams.AddGate(waiter, awaited, point);
  return status;
}

bool Recycler::WaitOnDevice(Stream& waiter, uint64_t handle) {
  // One at a time: if the other stream took over a third's memory meanwhile, our wait for it would
  // not cover that.
  if (state_.ordering_streams) {
    if (DriverCallsOnThisThread() != 0) return false;
    state_.WaitForChange(os::Clock::now() + std::chrono::milliseconds(1));
    return true;
  }
  state_.MakeLists(waiter.cache);
  // The stream that keeps the most from it; but first its own queue, which takes no wait at all.
  Stream* other = nullptr;
  Bytes most = 0;
  state_.streams.ForEach([&](Stream& stream) {
    Bytes kept = 0;
    for (const Stream::Wait& wait : stream.waits) {
      if (CanHandOver(wait)) kept += state_.placement[wait.range].size;
    }
    if (&stream == &waiter) {
      kept = kept != 0 ? kNoLimit : 0;
    } else if (stream.held() || (stream.driver != nullptr) != (waiter.Ref(0).source != nullptr)) {
      kept = 0;
    } else if (stream.has_cache()) {
      for (const ListId list : stream.cache) kept += state_.placement.TotalBytes(list);
    }
    if (kept > most) other = &stream;
    most = std::max(most, kept);
  });
  if (other == nullptr) return false;
  if (other == &waiter) {
    HandOverWaits(waiter, waiter.submitted, waiter);
    return true;
  }

  const uint64_t point = other->CloseWantedPoint();
  const PinnedStream pinned(*this, other);
  {
    state_.ordering_streams = true;
    const AtScopeEnd done([&] { state_.ordering_streams = false; });
    if (!OrderAfter(waiter, handle, *other, point).ok()) return false;
  }
  MoveCache(*other, point + 1, waiter.cache, waiter.submitted);
  waiter.NoteCached(waiter.submitted);
  HandOverWaits(*other, point, waiter);
  return true;
}

// The waiter's work now comes after `point`, so it becomes the home of what waited for that. A
// former home is waited for in turn.
void Recycler::HandOverWaits(Stream& from, uint64_t point, Stream& waiter) {
  const AtScopeEnd reorder(
      [&] { std::ranges::make_heap(from.waits, std::greater(), &Stream::Wait::point); });
  for (size_t index = from.waits.size(); index-- > 0;) {
    const Stream::Wait wait = from.waits[index];
    if (wait.point > point || !CanHandOver(wait)) continue;
    Extras& extras = buffers_.ExtrasOf(wait.range);
    Stream* former = state_.streams.Find(extras.home);
    if (former == &from && extras.home_point > point) continue;
    if (former != nullptr && former != &waiter && former != &from &&
        !former->Reached(extras.home_point)) {
      former->AddWait({.point = extras.home_point, .range = wait.range});
      ++extras.waits;
    }
    extras.home = waiter.key;
    extras.home_point = waiter.submitted;
    waiter.Want(waiter.submitted);
    from.waits[index] = from.waits.back();
    from.waits.pop_back();
    FinishWait(wait.range);
  }
}

}  // namespace memweir

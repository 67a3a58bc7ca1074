#include "core/stream/streams.h"

namespace memweir {
namespace {

// A stream's source cannot be interrupted, so it is asked in short turns.
os::Clock::time_point EndOfTurn(os::Clock::time_point deadline) {
  return std::min(deadline, os::Clock::now() + std::chrono::milliseconds(1));
}

// It is never 0, which would ask without waiting.
os::Clock::duration TimeUntil(os::Clock::time_point end) {
  return std::max(end - os::Clock::now(), os::Clock::duration(1));
}

}  // namespace

void Streams::ThrowStale() {
  throw Error(Code::kInvalidArgument,
              "the stream handle is stale: it was destroyed, or never made");
}

Stream& Streams::OpenOrDraining(Key key) const {
  Stream* stream = Find(key);
  if (stream == nullptr) ThrowStale();
  return *stream;
}

Stream& Streams::Add(std::unique_ptr<StreamSource>& source, DriverStream* driver) {
  Stream& stream = SlotTable::Add(std::make_shared<Stream>(), "streams");
  stream.source = std::move(source);
  stream.driver = driver;
  if (driver != nullptr) {
    stream.submitted = 1;
    stream.capture_possible = &driver->capture_possible();
  }
  return stream;
}

void Streams::Destroy(Key key, bool work_finished) {
  Stream& stream = work_finished ? OpenOrDraining(key) : Open(key);
  const PinnedStream pinned(*this, &stream);
  stream.destroyed = true;
  if (!work_finished && stream.worth_asking()) {
    Ask(stream, {});
  } else {
    Advance(stream, work_finished ? stream.submitted : 0);
  }
  if (stream.driver != nullptr) stream.driver->Close();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes a stream of ours.
uint64_t Streams::Submit(Key key, uint64_t point) {
  Stream& stream = Open(key);
  const uint64_t next = stream.submitted + (stream.has_open_point() ? 0 : 1);
  point = point != 0 ? std::max(point, stream.submitted) : next;
  CheckPoint(point);
  stream.Want(stream.submitted = point);
  return stream.CloseWantedPoint();
}

void Streams::AddGate(Stream& waiter, const Stream& awaited, uint64_t point) {
  MakeRoom(waiter.gates, awaited.gates.size() + 1);
  if (waiter.gates.empty()) ++gated_;
  const auto add = [&](Key stream, uint64_t until) {
    for (Stream::Gate& gate : waiter.gates) {
      if (gate.from != waiter.submitted || gate.stream != stream) continue;
      gate.point = std::max(gate.point, until);
      return;
    }
    waiter.gates.push_back({.from = waiter.submitted, .stream = stream, .point = until});
  };
  // The other's own gates are copied rather than followed, so gates can never form a cycle.
  add(awaited.key, point);
  for (const Stream::Gate& gate : awaited.gates) {
    if (gate.from <= point) add(gate.stream, gate.point);
  }
  UpdateHorizon(waiter);
}

void Streams::UpdateHorizon(Stream& stream) noexcept {
  stream.horizon = stream.advanced + 1;
  if (stream.gates.empty()) return;
  std::erase_if(stream.gates, [&](const Stream::Gate& gate) {
    const Stream* other = Find(gate.stream);
    return other == nullptr || other->advanced >= gate.point;
  });
  if (stream.gates.empty()) --gated_;
  for (const Stream::Gate& gate : stream.gates) {
    stream.horizon = std::min(stream.horizon, gate.from);
  }
}

void Streams::EndWaits(Stream& stream) noexcept {
  UpdateHorizon(stream);
  while (!stream.waits.empty() && stream.Reached(stream.waits.front().point)) {
    listener_->WaitEnded(stream.PopSoonestWait());
  }
  if (!stream.destroyed || !stream.idle() || stream.pins != 0) return;
  listener_->StreamEnding(stream);
  lock_.DeleteLater(std::move(stream.source));
  Remove(stream.key);
}

void Streams::Advance(Stream& stream, uint64_t point) noexcept {
  stream.advanced = std::max(stream.advanced, point);
  stream.submitted = std::max(stream.submitted, point + (stream.has_open_point() ? 1 : 0));
  EndWaits(stream);
  if (gated_ != 0) {
    ForEach([&](Stream& other) {
      if (!other.gates.empty()) EndWaits(other);
    });
  }
  lock_.NotifyChange();
}

void Streams::Unpin(Stream& stream) noexcept {
  --stream.pins;
  EndWaits(stream);
}

bool Streams::Ask(Stream& stream, std::chrono::nanoseconds timeout, uint64_t handle) noexcept {
  if (stream.held_by_graph()) return false;
  const uint64_t closed = stream.CloseWantedPoint();
  uint64_t point = std::min(closed, listener_->OldestCachedPoint(stream));
  if (!stream.waits.empty()) point = std::min(point, stream.waits.front().point);
  return Query(stream, closed, std::max(point, stream.advanced + 1), timeout, handle);
}

void Streams::AskAbout(Stream& stream, uint64_t point, std::chrono::nanoseconds timeout) noexcept {
  if (point >= stream.submitted) stream.CloseWantedPoint();
  if (stream.worth_asking() && !stream.held_by_graph()) Query(stream, point, point, timeout, 0);
}

bool Streams::Query(Stream& stream, uint64_t closed, uint64_t point,
                    std::chrono::nanoseconds timeout, uint64_t handle) noexcept {
  // A source that calls back in would otherwise be asked again without end.
  static thread_local bool in_source = false;
  uint64_t reached = 0;
  if (!std::exchange(in_source, true)) {
    ++stream.pins;
    {
      const Unlocked unlocked(lock_);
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

void Streams::PollAll(Poll poll, const Stream* except) noexcept {
  const os::Clock::time_point end = poll == Poll::kBriefWait
                                        ? os::Clock::now() + std::chrono::milliseconds(2)
                                        : os::Clock::time_point();
  ForEach([&](Stream& stream) {
    if (!stream.worth_asking() || &stream == except) return;
    if (stream.driver != nullptr && poll == Poll::kBriefWait) {
      const PinnedStream pinned(*this, &stream);
      // The first answer may cover only its oldest points.
      if (Ask(stream, TimeUntil(end)) && stream.worth_asking()) Ask(stream, TimeUntil(end));
    } else if (poll != Poll::kForFigures || !stream.has_open_point() || !stream.waits.empty()) {
      Ask(stream, {});
    }
  });
}

void Streams::WaitForProgress(os::Clock::time_point deadline) noexcept {
  const os::Clock::time_point turn_end = EndOfTurn(deadline);
  bool any_source = false;
  bool further = false;
  ForEach([&](Stream& stream) {
    if (!stream.worth_asking() || further) return;
    any_source = true;
    further = Ask(stream, TimeUntil(turn_end));
  });
  // A source may answer at once without progress; the rest of the turn is then slept.
  if (!further) lock_.WaitForChange(any_source ? turn_end : deadline);
}

void Streams::WaitForStream(Stream& stream, uint64_t handle,
                            os::Clock::time_point deadline) noexcept {
  const os::Clock::time_point turn_end = EndOfTurn(deadline);
  if (!Ask(stream, TimeUntil(turn_end), handle)) lock_.WaitForChange(turn_end);
}

Status Streams::OrderAfter(Stream& waiter, uint64_t handle, Stream& awaited, uint64_t point) {
  const StreamWait wait{.waiter = waiter.key,
                        .awaited = awaited.key,
                        .point = point,
                        .waiters_stream = waiter.Ref(handle),
                        .awaited_stream = awaited.driver};
  Status status;
  {
    const Unlocked unlocked(lock_, os::DeviceLock::Purpose::kMemoryCall);
    status = provider_.OrderAfter(wait);
  }
  // A driver's later events come after the wait by themselves.
  if (status.ok() && waiter.driver == nullptr) AddGate(waiter, awaited, point);
  return status;
}

}  // namespace memweir

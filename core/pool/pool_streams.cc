// The pool's calls that concern streams.
#include <algorithm>

#include "core/pool/pool.h"

namespace memweir {
namespace {

constexpr std::chrono::seconds kLongestCopyWait{60};

}  // namespace

Grant Pool::AllocateOnDriverStream(Request request, uint64_t capture_group) {
  const PinnedStream stream =
      driver_streams_.Resolve(request.stream, request.stream_handle, capture_group);
  request.stream = stream.key();
  request.stream_handle = stream.handle();
  return Allocate(request);
}

void Pool::FreeOnDriverStream(BufferKey buffer, FreeOrder order, uint64_t handle) {
  const PinnedStream freeing = driver_streams_.ResolveForFree(buffer, order, handle);
  const RangeId id = buffers_.ByKey(buffer);
  if (async_ == nullptr) {
    Free(id, order);
    return;
  }
  const uint32_t own = state_.placement[references_.RootOf(id)].tenant.stream;
  const PinnedStream home(recycler_, order.stream != 0 ? freeing.get() : state_.streams.Find(own));
  Free(id, order);
  async_->GiveBack(home.get(), freeing.handle());
  if (async_->wants_proof()) PollStreams();
}

void Pool::RecordUse(BufferKey buffer, Key key, uint64_t handle, bool wait) {
  const PinnedStream user = driver_streams_.Resolve(key, handle);
  const RangeId root = references_.RootOf(buffers_.ByKey(buffer));
  Stream* own = state_.streams.Find(state_.placement[root].tenant.stream);
  if (wait && own != nullptr && own != user.get() && !own->idle()) {
    // A graph is launched on streams that we never see.
    const PinnedStream awaited(recycler_, own->graphs.empty() ? own : &driver_streams_.AllWork());
    Stream& other = *awaited.get();
    other.Want(other.submitted);
    const Status status =
        recycler_.OrderAfter(*user.get(), user.handle(), other, other.CloseWantedPoint());
    if (!status.ok()) {
      throw Error(Code::kFailedPrecondition,
                  std::string("cannot make the stream wait for the buffer's own: ") + status.why);
    }
  }
  references_.RecordUse(buffers_.ByKey(buffer), user.key());
}

void Pool::OutwaitFormerUsers(RangeId root) {
  const PinnedStream pinned(recycler_, state_.streams.Find(state_.placement[root].tenant.stream));
  Stream* own = pinned.get();
  // A graph's launches are for the caller to order.
  if (own == nullptr || own->Ref(0).source == nullptr) return;
  const uint64_t point = own->inherited;
  const os::Clock::time_point deadline =
      os::Clock::now() + std::max<os::Clock::duration>(config_.park_timeout, kLongestCopyWait);
  while (!own->Reached(point)) {
    const os::Clock::time_point turn_end = os::Clock::now() + std::chrono::milliseconds(1);
    if (recycler_.AskSource(*own, std::chrono::milliseconds(1))) continue;
    if (const Status health = SampleDevice().health; !health.ok()) throw DriverError(health);
    LookForCaptures();
    if (own->Reached(point)) return;
    if (state_.capturing || os::Clock::now() >= deadline) {
      throw Error(state_.capturing ? Code::kFailedPrecondition : Code::kDeadlineExceeded,
                  std::string("cannot write to the buffer: earlier work on its stream may still "
                              "use those bytes, and ") +
                      (state_.capturing ? "a graph capture is under way" : "has not finished"));
    }
    state_.WaitForChange(turn_end);
  }
}

Key Pool::CreateStream(std::unique_ptr<StreamSource>& source, DriverStream* driver) {
  // Destroyed streams end only when they are asked, which a warm pool never does.
  if (driver != nullptr && state_.streams.full()) PollStreams();
  return state_.streams.Add(source, driver).key;
}

void Pool::DestroyStream(Key key, bool work_finished) {
  Stream& stream = work_finished ? state_.streams.OpenOrDraining(key) : state_.streams.Open(key);
  const PinnedStream pinned(recycler_, &stream);
  stream.destroyed = true;
  if (!work_finished && stream.worth_asking()) {
    recycler_.AskSource(stream, {});
  } else {
    recycler_.Advance(stream, work_finished ? stream.submitted : 0);
  }
  if (stream.driver != nullptr) stream.driver->Close();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes a stream of ours.
uint64_t Pool::Submit(Key key, uint64_t point) {
  Stream& stream = state_.streams.Open(key);
  const uint64_t next = stream.submitted + (stream.has_open_point() ? 0 : 1);
  point = point != 0 ? std::max(point, stream.submitted) : next;
  CheckPoint(point);
  stream.Want(stream.submitted = point);
  return stream.CloseWantedPoint();
}

void Pool::Advance(Key key, uint64_t point) {
  Stream& stream = state_.streams.OpenOrDraining(key);
  CheckPoint(point);
  recycler_.Advance(stream, point != 0 ? point : stream.submitted);
  objects_.DestroyDoomed();
}

Pool::Progress Pool::Query(Key key) {
  Stream& stream = state_.streams.OpenOrDraining(key);
  const PinnedStream pinned(recycler_, &stream);
  stream.Want(stream.submitted);
  if (stream.worth_asking()) recycler_.AskSource(stream, {});
  return {.submitted = stream.CloseWantedPoint(),
          .completed = stream.completed(),
          .native = stream.source ? stream.source->native() : 0};
}

void Pool::PollStreams() {
  recycler_.PollSources(async_ != nullptr ? Poll::kAll : Poll::kForFigures);
  objects_.DestroyDoomed();
  if (async_ == nullptr) return;
  async_->GiveBack(nullptr, 0);
  async_->Prove();
}

void Pool::LookForCaptures() noexcept {
  if (!has_driver_streams()) return;
  bool any = false;
  {
    const Unlocked unlocked(state_);
    any = state_.stream_driver->AnyCapture();
  }
  state_.capturing = any;
}

void Pool::WindDown(bool wait) noexcept {
  const auto only_work_is_left = [&] {
    bool only = state_.counters.num_allocs == state_.counters.num_frees && state_.pins == 0;
    state_.streams.ForEach([&](const Stream& stream) {
      only = only && stream.driver != nullptr && (stream.sighted || stream.destroyed) &&
             (stream.settled() || !stream.held());
    });
    return only && !state_.streams.empty();
  };
  if (!has_driver_streams() || state_.counters.num_allocs != state_.counters.num_frees) return;
  const os::Clock::time_point deadline = os::Clock::now() + config_.park_timeout;
  try {
    while (only_work_is_left()) {
      recycler_.PollSources();
      driver_streams_.Sweep();
      if (!wait || state_.streams.empty() || os::Clock::now() >= deadline) break;
      if (!SampleDevice().health.ok()) break;
      recycler_.WaitForStreams(deadline);
    }
    if (state_.streams.empty() && state_.pins == 0) LookForCaptures();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the pool stays a while.
  }
}

}  // namespace memweir

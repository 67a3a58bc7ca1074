// A device's calls that concern streams.
#include "core/device/device.h"

namespace memweir {

void Device::RecordUse(RangeId id, StreamName stream, bool wait) {
  BufferTable& buffers = context_.buffers;
  Streams& streams = context_.streams;
  const BufferKey key = buffers.KeyOf(id);
  const ResolvedStream user = context_.native_streams.Resolve(stream);
  if (user.stream == nullptr) throw Error(Code::kInvalidArgument, "no stream was named");
  const PinnedStream pinned_user(streams, user.stream);
  Stream* own =
      streams.Find(buffers.placement[references_.RootOf(buffers.ByKey(key))].buffer.stream);
  if (wait && own != nullptr && own != user.stream && !own->idle()) {
    // A graph is launched on streams that we never see.
    Stream& other = own->graphs.empty() ? *own : context_.native_streams.AllWork();
    const PinnedStream pinned_other(streams, &other);
    other.Want(other.submitted);
    const Status status =
        streams.OrderAfter(*user.stream, user.handle, other, other.CloseWantedPoint());
    if (!status.ok()) {
      throw Error(Code::kFailedPrecondition,
                  std::string("cannot make the stream wait for the buffer's own: ") + status.why);
    }
  }
  references_.RecordUse(buffers.ByKey(key), user.stream->key);
}

Device::NativeSource Device::MakeNativeSource(uint64_t native) {
  const Unlocked unlocked(context_.lock);
  if (StreamDriver* driver = stream_driver()) {
    std::unique_ptr<DriverStream> wrapped = driver->Wrap(native);
    DriverStream* stream = wrapped.get();
    return {.source = std::move(wrapped), .driver = stream};
  }
  return {.source = context_.regions != nullptr ? context_.regions->MakeSource(native) : nullptr};
}

Key Device::CreateStream(std::unique_ptr<StreamSource>& source, DriverStream* driver,
                         bool in_order) {
  // Destroyed streams end only when they are asked, which the fast path never does.
  if (driver != nullptr && context_.streams.full()) UpdateFigures();
  Stream& stream = context_.streams.Add(source, driver);
  // Other devices either order their streams anyway, or have memory that is the CPU's own.
  stream.in_order = in_order && context_.regions != nullptr;
  return stream.key;
}

void Device::Advance(Key key, uint64_t point) {
  Stream& stream = context_.streams.OpenOrDraining(key);
  CheckPoint(point);
  context_.streams.Advance(stream, point != 0 ? point : stream.submitted);
  heaps_.DestroyDoomedObjects();
}

Device::Progress Device::Query(Key key) {
  Stream& stream = context_.streams.OpenOrDraining(key);
  const PinnedStream pinned(context_.streams, &stream);
  stream.Want(stream.submitted);
  if (stream.worth_asking()) context_.streams.Ask(stream, {});
  return {.submitted = stream.CloseWantedPoint(),
          .completed = stream.completed(),
          .native = stream.source ? stream.source->native() : 0};
}

void Device::AnnounceCapture(bool ended) {
  if (stream_driver() == nullptr) return;
  const Unlocked unlocked(context_.lock);
  stream_driver()->AnnounceCapture(ended);
}

void Device::WaitForAllWork() {
  Streams& streams = context_.streams;
  NativeStreams& native = context_.native_streams;
  const auto refuse = [](const char* why, Code code = Code::kFailedPrecondition) {
    return Error(code, std::string("cannot destroy the device: ") + why);
  };
  const os::Clock::time_point deadline = os::Clock::now() + config().park_timeout;
  if (stream_driver() != nullptr) {
    native.LookForCaptures();
    if (native.capturing() && Sample().health.ok()) {
      throw refuse("that would invalidate a graph capture");
    }
    native.Sweep();
    if (counters().live_buffers() != 0) native.AllWork();
    streams.ForEach([](Stream& stream) { stream.Want(stream.submitted); });
  }
  for (streams.PollAll();; streams.WaitForProgress(deadline)) {
    // A lost device will never finish its work, and no longer touches memory.
    const bool lost = !Sample().health.ok();
    if (references_.exported() != 0) throw refuse("a view of it is exported");
    if (lender_.any()) throw refuse("another process holds, or may yet open, one of its buffers");
    if (context_.lock.any_call_suspended()) throw refuse("another call is using it");
    bool idle = true;
    streams.ForEach([&](const Stream& stream) { idle = idle && stream.settled(); });
    if (idle || lost) return;
    if (os::Clock::now() >= deadline) {
      throw refuse("work on its streams did not finish in time", Code::kDeadlineExceeded);
    }
  }
}

void Device::WindDown(bool wait) noexcept {
  Streams& streams = context_.streams;
  const auto only_work_is_left = [&] {
    bool only = counters().live_buffers() == 0 && !context_.lock.any_call_suspended();
    streams.ForEach([&](const Stream& stream) {
      only = only && stream.driver != nullptr && (stream.implicit || stream.destroyed) &&
             (stream.settled() || !stream.held_by_graph());
    });
    return only && !streams.empty();
  };
  // The caller may destroy its driver next. That keeps the memory for other processes by itself.
  if (traits().driver_is_lent && counters().live_buffers() == 0 &&
      !context_.lock.any_call_suspended()) {
    lender_.EndAll();
  }
  if (stream_driver() == nullptr || counters().live_buffers() != 0) return;
  const os::Clock::time_point deadline = os::Clock::now() + config().park_timeout;
  try {
    while (only_work_is_left()) {
      streams.PollAll();
      context_.native_streams.Sweep();
      if (!wait || streams.empty() || os::Clock::now() >= deadline) break;
      if (!Sample().health.ok()) break;
      streams.WaitForProgress(deadline);
    }
    if (streams.empty() && !context_.lock.any_call_suspended()) {
      context_.native_streams.LookForCaptures();
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the device stays a while.
  }
}

}  // namespace memweir

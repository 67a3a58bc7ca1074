#pragma once

#include <chrono>
#include <unordered_set>

#include "core/os/device_lock.h"
#include "core/provider/provider.h"
#include "core/stream/stream.h"

namespace memweir {

// The owner of the memory that waits on streams.
class StreamListener : Immovable {
 public:
  virtual ~StreamListener() = default;

  // A stream has reached a point that this freed buffer waited for.
  virtual void WaitEnded(RangeId range) noexcept = 0;
  // The stream is idle, and about to be removed.
  virtual void StreamEnding(const Stream& stream) noexcept = 0;
  // No range in the stream's caches has an earlier point. It is kNoPoint if there is none.
  [[nodiscard]] virtual uint64_t OldestCachedPoint(const Stream& stream) const noexcept = 0;
  // Returns the low halves of the keys of the streams that live buffers refer to.
  [[nodiscard]] virtual std::unordered_set<uint32_t> StreamsOfLiveBuffers() const = 0;
};

// How hard a driver's streams are asked. Other streams are always polled.
enum class Poll : uint8_t {
  kForFigures,  // They are not asked for their caches, which count as cached either way.
  kAll,
  kBriefWait,  // An idle GPU takes a moment to pass an event, and an old driver has to synchronise.
};

// A device's streams. One stays until it is destroyed and idle, so a stream that is not found has
// reached every point.
class Streams : public SlotTable<Stream> {
 public:
  Streams(os::DeviceLock& lock, Provider& provider) : lock_(lock), provider_(provider) {}

  // It is set before any stream is added.
  void SetListener(StreamListener& listener) { listener_ = &listener; }
  [[nodiscard]] const StreamListener& listener() const { return *listener_; }

  // `source`, which may be null, is taken on success only. `driver` is null, or a part of it.
  Stream& Add(std::unique_ptr<StreamSource>& source, DriverStream* driver);
  // This may drop the lock.
  void Destroy(Key key, bool work_finished);

  // Both throw for a stale handle. Only the second accepts a destroyed stream that is still busy.
  [[nodiscard, gnu::always_inline]] Stream& Open(Key key) const {
    Stream* stream = Find(key);
    if (Rarely(stream == nullptr) || Rarely(stream->destroyed)) ThrowStale();
    return *stream;
  }
  [[nodiscard]] Stream& OpenOrDraining(Key key) const;

  [[nodiscard]] bool Reached(Key key, uint64_t point) const {
    const Stream* stream = Find(key);
    return stream == nullptr || stream->Reached(point);
  }

  // A point of 0 means the next one. Returns the last point that was submitted.
  uint64_t Submit(Key key, uint64_t point);

  // From here on, each method may end a stream that is destroyed and not pinned.
  void Advance(Stream& stream, uint64_t point) noexcept;
  void Unpin(Stream& stream) noexcept;

  // From here on, each method drops the lock. The first returns whether the stream got further.
  bool Ask(Stream& stream, std::chrono::nanoseconds timeout, uint64_t handle = 0) noexcept;
  // Asks about one point that is wanted. No later work gets an event for that.
  void AskAbout(Stream& stream, uint64_t point, std::chrono::nanoseconds timeout) noexcept;
  void PollAll(Poll poll = Poll::kAll, const Stream* except = nullptr) noexcept;
  // Returns at the deadline, or earlier if anything may have changed.
  void WaitForProgress(os::Clock::time_point deadline) noexcept;
  // The same for one stream, which is pinned. No other is asked.
  void WaitForStream(Stream& stream, uint64_t handle, os::Clock::time_point deadline) noexcept;
  // Makes the waiter's later work wait for the other's, up to `point`. Both streams are pinned.
  Status OrderAfter(Stream& waiter, uint64_t handle, Stream& awaited, uint64_t point);

 private:
  [[noreturn]] static void ThrowStale();

  // Has the driver mark the `closed` point, and waits for an earlier one or the same.
  bool Query(Stream& stream, uint64_t closed, uint64_t point, std::chrono::nanoseconds timeout,
             uint64_t handle) noexcept;
  void AddGate(Stream& waiter, const Stream& awaited, uint64_t point);
  void UpdateHorizon(Stream& stream) noexcept;
  void EndWaits(Stream& stream) noexcept;

  os::DeviceLock& lock_;
  Provider& provider_;
  StreamListener* listener_ = nullptr;
  size_t gated_ = 0;
};

// Keeps a stream, or none, from ending while the lock is dropped.
class PinnedStream : Immovable {
 public:
  PinnedStream(Streams& streams, Stream* stream) : streams_(streams), stream_(stream) {
    if (stream_ != nullptr) ++stream_->pins;
  }
  ~PinnedStream() {
    if (stream_ != nullptr) streams_.Unpin(*stream_);
  }

 private:
  Streams& streams_;
  Stream* stream_;
};

}  // namespace memweir

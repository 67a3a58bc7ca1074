#pragma once

#include <chrono>
#include <vector>

#include "core/pool/backing.h"
#include "core/pool/buffers.h"
#include "core/pool/regions/object_cache.h"

namespace memweir {

// When a freed buffer's work ends.
struct FreeOrder {
  Key stream = 0;      // 0: the buffer's own.
  uint64_t point = 0;  // 0: all that was submitted.
  bool after_all_work = false;
  bool reclaim = false;  // Its own object is destroyed, not cached.
};

// Throws for a point that cannot be meant.
inline void CheckOrder(const FreeOrder& order, uint32_t buffers_stream) {
  if (order.point != 0 && order.stream == 0 && buffers_stream == 0) {
    throw Error(Code::kInvalidArgument,
                "a free at a point needs a stream, and the buffer has none");
  }
  CheckPoint(order.point);
}

// How hard a driver's streams are asked. Other streams are always polled.
enum class Poll : uint8_t {
  kForFigures,  // Not for their caches, which count as cached either way.
  kAll,
  kBriefWait,  // An idle GPU takes a moment to pass an event, and an old driver has to synchronise.
};

// Decides when freed memory may be given out again. It is in one of three places:
//   idle       no work uses it;
//   a cache    one stream's work may, and that stream alone can reuse it (stream-ordered devices);
//   pending    it waits in the queue of each stream that may use it, and is still active.
class Recycler {
 public:
  Recycler(PoolState& state, Buffers& buffers, Backing& backing, ObjectCache& objects)
      : state_(state), buffers_(buffers), backing_(backing), objects_(objects) {}

  void Free(RangeId id, const FreeOrder& order) {
    const Tenant& tenant = state_.placement[id].tenant;
    Stream* stream =
        order.stream != 0 ? &state_.streams.Open(order.stream) : state_.streams.Find(tenant.stream);
    const bool one_stream =
        tenant.extras == 0 && !order.after_all_work && order.point == 0 &&
        (order.stream == 0 || tenant.stream == static_cast<uint32_t>(order.stream));
    if (one_stream && (stream == nullptr || stream->idle())) [[likely]] {
      buffers_.End(id);
      Recycle(id, nullptr, 0);
    } else {
      FreeInFlight(id, stream, order);
    }
  }

  // All of these may end a stream that is destroyed and not pinned.
  void Advance(Stream& stream, uint64_t point) noexcept;
  void Unpin(Stream& stream) noexcept;
  // Ranges that were out of a stream's cache during a driver call have missed any advance since.
  void Recheck(Stream& stream) noexcept;
  // These drop the lock. The first returns whether the stream got further.
  bool AskSource(Stream& stream, std::chrono::nanoseconds timeout, uint64_t handle = 0) noexcept;
  void PollSources(Poll poll = Poll::kAll, const Stream* except = nullptr) noexcept;
  // Returns at the deadline, or earlier if anything may have changed.
  void WaitForStreams(os::Clock::time_point deadline) noexcept;

  // Makes the waiter's later work wait for one other stream, whose freed memory it can then reuse.
  // False if there is no such stream, or the driver would not. Drops the lock; the waiter is
  // pinned.
  bool WaitOnDevice(Stream& waiter, uint64_t handle);
  // Only the wait itself, for work up to `point`. Drops the lock; both streams are pinned.
  Status OrderAfter(Stream& waiter, uint64_t handle, Stream& awaited, uint64_t point);

  // In the caches of all streams but one, which may be null.
  [[nodiscard]] Bytes CachedByStreams(const Stream* except) const noexcept;

 private:
  struct Use {
    Stream* stream;
    uint64_t point;
  };

  // `home`, if not null, has not reached `point`, and has its lists.
  void Recycle(RangeId id, Stream* home, uint64_t point) noexcept {
    if (state_.placement[id].tenant.extras != 0 && RecycleWithObject(id)) [[unlikely]] {
      return;
    }
    buffers_.Deactivate(id);
    const Lists& lists =
        home != nullptr ? home->cache : state_.idle_by_kind[state_.placement[id].kind];
    if (home != nullptr) home->NoteCached(point);
    const uint8_t arena = state_.placement[id].arena;
    if (arena < kListedArenas) [[likely]] {
      id = state_.placement.PutBack(id, lists[arena], point);
      if (home != nullptr && state_.frees_join_idle && home->graphs.empty()) JoinIdleNeighbours(id);
    } else {
      RecycleUnlisted(id, lists, home != nullptr ? home->key : 0, point);
    }
    state_.changed.NotifyAll();
  }

  void JoinIdleNeighbours(RangeId id) noexcept;
  void RecycleUnlisted(RangeId id, const Lists& lists, Key stream, uint64_t point) noexcept;
  void FreeInFlight(RangeId id, Stream* stream, const FreeOrder& order);
  bool RecycleWithObject(RangeId id) noexcept;
  void AddOtherUses(RangeId id, const Stream* freeing, bool all);
  void FinishWait(RangeId id) noexcept;
  void Retire(Stream& stream) noexcept;
  [[nodiscard]] bool CanHandOver(const Stream::Wait& wait) const;
  void HandOverWaits(Stream& from, uint64_t point, Stream& waiter);
  // Moves the ranges whose point is below `before` to other lists.
  void MoveCache(Stream& from, uint64_t before, const Lists& to, uint64_t new_point) noexcept;

  PoolState& state_;
  Buffers& buffers_;
  Backing& backing_;
  ObjectCache& objects_;
  std::vector<Use> uses_;  // Scratch, kept for its capacity.
};

// Keeps a stream, or none, from ending while the lock is dropped.
class PinnedStream : Immovable {
 public:
  PinnedStream(Recycler& recycler, Stream* stream, uint64_t handle = 0)
      : recycler_(recycler), stream_(stream), handle_(handle) {
    if (stream_ != nullptr) ++stream_->pins;
  }
  ~PinnedStream() {
    if (stream_ != nullptr) recycler_.Unpin(*stream_);
  }

  [[nodiscard]] Stream* get() const { return stream_; }
  [[nodiscard]] Key key() const { return stream_ != nullptr ? stream_->key : 0; }
  // The driver's, if the call under way has vouched for one.
  [[nodiscard]] uint64_t handle() const { return handle_; }

 private:
  Recycler& recycler_;
  Stream* stream_;
  uint64_t handle_;
};

}  // namespace memweir

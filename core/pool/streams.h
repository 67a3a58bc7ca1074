#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <vector>

#include "core/base/slot_table.h"
#include "core/pool/arena.h"
#include "core/provider/stream_source.h"

namespace memweir {

inline constexpr uint64_t kNoPoint = UINT64_MAX;

inline void CheckPoint(uint64_t point) {
  if (point > INT64_MAX) throw Error(Code::kInvalidArgument, "a point must be below 2^63");
}

// A timeline, and the freed memory that waits on it.
struct Stream {
  // Our points from `from` on are not reached until another stream is advanced to `point`.
  struct Gate {
    uint64_t from;
    Key stream;
    uint64_t point;
  };

  // A freed buffer that stays active until `point`.
  struct Wait {
    uint64_t point;
    RangeId range;
  };

  [[nodiscard]] bool Reached(uint64_t point) const { return point < horizon; }
  [[nodiscard]] bool idle() const { return Reached(submitted); }
  [[nodiscard]] bool has_cache() const { return oldest_cached != kNoPoint; }
  [[nodiscard]] uint64_t completed() const { return std::min(advanced, horizon); }
  [[nodiscard]] bool worth_asking() const {
    return advanced < submitted && source && source->can_wait();
  }

  void AddWait(Wait wait) {
    waits.push_back(wait);
    std::ranges::push_heap(waits, std::greater(), &Wait::point);
  }
  RangeId PopSoonestWait() {
    std::ranges::pop_heap(waits, std::greater(), &Wait::point);
    const RangeId range = waits.back().range;
    waits.pop_back();
    return range;
  }

  void NoteCached(uint64_t point) {
    oldest_cached = std::min(oldest_cached, point);
    newest_cached = std::max(newest_cached, point);
  }

  Key key = 0;
  uint64_t submitted = 0;
  uint64_t advanced = 0;
  uint64_t horizon = 1;  // The first point not reached.
  bool destroyed = false;
  int pins = 0;  // Calls that use it while the lock is dropped.

  // Freed on this stream and not yet retired: for it alone to reuse. Made on first use.
  Lists cache{};
  uint64_t oldest_cached = kNoPoint;  // Bounds on the points in the cache.
  uint64_t newest_cached = 0;
  // A live buffer may have come from the cache, so no free can name a point before this.
  uint64_t inherited = 0;

  std::vector<Wait> waits;  // A heap, soonest on top.
  std::vector<Gate> gates;
  std::unique_ptr<StreamSource> source;
};

// A device's streams, under the pool's lock. One stays until it is destroyed and idle, so a
// stream that is not found has reached every point.
class Streams : public SlotTable<Stream> {
 public:
  // Both throw for a stale handle; only the second accepts a destroyed stream that is still busy.
  [[nodiscard]] Stream& Open(Key key) const {
    Stream* stream = Find(key);
    if (stream == nullptr || stream->destroyed) [[unlikely]] {
      ThrowStale();
    }
    return *stream;
  }
  [[nodiscard]] Stream& OpenOrDraining(Key key) const;

  [[nodiscard]] bool Reached(Key key, uint64_t point) const {
    const Stream* stream = Find(key);
    return stream == nullptr || stream->Reached(point);
  }

  // Records that the waiter's later work comes after the other's, up to `point`.
  void AddGate(Stream& waiter, const Stream& awaited, uint64_t point);
  // Brings the horizon up to date after this stream or another was advanced.
  void UpdateHorizon(Stream& stream) noexcept;
  [[nodiscard]] bool any_gated() const { return gated_ != 0; }

 private:
  [[noreturn]] static void ThrowStale();

  size_t gated_ = 0;
};

}  // namespace memweir

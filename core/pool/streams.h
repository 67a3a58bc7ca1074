#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <vector>

#include "core/base/slot_table.h"
#include "core/pool/arena.h"
#include "core/provider/stream_driver.h"

namespace memweir {

inline constexpr uint64_t kNoPoint = UINT64_MAX;

inline void CheckPoint(uint64_t point) {
  if (point > INT64_MAX) throw Error(Code::kInvalidArgument, "a point must be below 2^63");
}

// A timeline, and the freed memory that waits on it.
//
// The open point: a driver's stream may take work at any moment, so its last point stays open and
// is never reached. Frees name that one, which costs no driver call. Only when the pool needs their
// memory is the point closed, marked with an event, and a new one opened.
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
  [[nodiscard]] bool has_open_point() const { return driver != nullptr && !destroyed; }
  [[nodiscard]] bool settled() const { return Reached(has_open_point() ? wanted : submitted); }
  [[nodiscard]] bool worth_asking() const {
    return advanced < (has_open_point() ? wanted : submitted) && source && source->can_wait();
  }
  // A graph may be launched again, so its capture reaches no point until the graph is gone.
  [[nodiscard]] bool held() const {
    return std::ranges::any_of(graphs, [](const auto& graph) { return graph->alive.load(); });
  }
  [[nodiscard]] StreamRef Ref(uint64_t handle) const {
    return graphs.empty() ? StreamRef{driver, handle} : StreamRef();
  }

  void Want(uint64_t point) { wanted = std::max(wanted, point); }
  // Returns the last point that no further work can join.
  uint64_t CloseWantedPoint() {
    if (!has_open_point()) return submitted;
    if (wanted >= submitted) ++submitted;
    return submitted - 1;
  }

  void AddWait(Wait wait) {
    Want(wait.point);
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
    Want(point);
    oldest_cached = std::min(oldest_cached, point);
    newest_cached = std::max(newest_cached, point);
  }

  Key key = 0;
  uint64_t submitted = 0;
  uint64_t advanced = 0;
  uint64_t wanted = 0;   // The last point that anything waits for.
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
  DriverStream* driver = nullptr;  // The source or a part of it, if the stream is the driver's.
  bool sighted = false;            // No caller has its key: see DriverStreams.
  std::vector<std::shared_ptr<const Graph>> graphs;  // Not empty if it stands for a capture.
};

// A device's streams, under the pool's lock. One stays until it is destroyed and idle, so a
// stream that is not found has reached every point.
class Streams : public SlotTable<Stream> {
 public:
  // Both throw for a stale handle; only the second accepts a destroyed stream that is still busy.
  [[nodiscard]] Stream& Open(Key key) const {
    Stream* stream = FindOpen(key);
    if (stream == nullptr) [[unlikely]] {
      ThrowStale();
    }
    return *stream;
  }
  [[nodiscard]] Stream& OpenOrDraining(Key key) const;

  [[nodiscard]] Stream* FindOpen(Key key) const {
    Stream* stream = Find(key);
    return stream != nullptr && !stream->destroyed ? stream : nullptr;
  }

  // For no stream and for one that has ended too. The key may be cut short as in Tenant.
  template <class Word>
  [[nodiscard]] bool Idle(Word key) const {
    const Stream* stream = key != 0 ? Find(key) : nullptr;
    return stream == nullptr || stream->idle();
  }

  [[nodiscard]] bool Reached(Key key, uint64_t point) const {
    const Stream* stream = Find(key);
    return stream == nullptr || stream->Reached(point);
  }

  // Records that the waiter's later work comes after the other's, up to `point`.
  void AddGate(Stream& waiter, const Stream& awaited, uint64_t point);
  // Brings the horizon up to date after this stream or another was advanced.
  void UpdateHorizon(Stream& stream) noexcept;
  [[nodiscard]] bool any_gated() const { return gated_ != 0; }

  Stream& Add(std::unique_ptr<StreamSource>& source, DriverStream* driver);

  Key all_work = 0;  // The stream that stands for all of the driver's, once it is needed.

 private:
  [[noreturn]] static void ThrowStale();

  size_t gated_ = 0;
};

}  // namespace memweir

#pragma once

#include "core/accounting/counters.h"
#include "core/base/foreign.h"
#include "core/os/mutex.h"
#include "core/placement/placement.h"
#include "core/pool/streams.h"
#include "core/pool/watcher.h"
#include "core/provider/region_driver.h"

namespace memweir {

// What the parts of a pool share.
//
// The locking rule: `mutex` is held throughout the pool, except inside an Unlocked, and the
// provider and users' code are called only inside one. Memory that such a call works on is taken
// out of the free lists first. Range ids and plans from before it are stale afterwards.
struct PoolState : Immovable {
  PoolState(os::Mutex& lock, Provider& memory_provider, std::pmr::memory_resource* bookkeeping)
      : mutex(lock),
        provider(memory_provider),
        regions(memory_provider.regions()),
        stream_driver(memory_provider.streams()),
        placement(bookkeeping),
        traits(memory_provider.traits()) {
    UseKind(0);
  }

  // Makes a kind's lists, if this is its first use.
  void UseKind(MemoryKind kind) {
    if (idle_by_kind[kind].back() != kTaken) return;
    MakeRoom(kinds);
    MakeLists(idle_by_kind[kind]);
    kinds.push_back(kind);
  }
  void MakeLists(Lists& lists) {
    for (ListId& list : lists) {
      if (list == kTaken) list = placement.NewList();
    }
  }
  // Of kind 0, the only one on devices with pages or stream caches.
  [[nodiscard]] const Lists& idle() const { return idle_by_kind[0]; }

  // These change the reserved bytes, other than wrapped ones. Address 0 is unknown.
  void AddReserved(Extent memory) noexcept {
    counters.reserved.Add(memory.size);
    if (watcher != nullptr) watcher->Reserved(memory);
  }
  void SubtractReserved(Extent memory) noexcept {
    counters.reserved.Subtract(memory.size);
    if (watcher != nullptr) watcher->Releasing(memory);
  }
  void AddUnreleasable(Bytes size) noexcept {
    counters.AddUnreleasable(size);
    if (watcher != nullptr) watcher->FailedToRelease(size);
  }

  // Before a request that makes a buffer. It may drop the lock.
  void NoteCaller() const noexcept {
    if (watcher != nullptr) watcher->NoteCaller();
  }

  // Sleeps until memory may have come free, with the lock dropped.
  void WaitForChange(os::Clock::time_point deadline) {
    ++pins;
    changed.WaitUntil(mutex, deadline);
    --pins;
  }

  os::Mutex& mutex;
  Provider& provider;
  RegionDriver* regions;
  StreamDriver* stream_driver;
  Watcher* watcher = nullptr;  // Only while the pool is recorded or checked.
  Placement placement;
  Counters counters;
  Streams streams;
  os::Signal changed;
  Farewells farewells;
  int pins = 0;  // Calls that have dropped the lock, and need the pool to stay.
  bool ordering_streams = false;
  bool capturing = false;  // When last asked.
  // A stream's free takes in its idle neighbours. In blocks that ties little to the stream, and
  // keeps the block whole; among pages it could tie the whole cache.
  bool frees_join_idle = false;
  bool wants_retirement = false;  // Stitches cannot be unmapped for lack of proof.
  int driver_calls_running = 0;
  uint64_t driver_calls_done = 0;
  std::array<Lists, kMemoryKinds> idle_by_kind{};  // Cached memory that no work uses.
  std::vector<MemoryKind> kinds;
  std::vector<RangeId> scratch;  // For one search at a time, so that a warm one needs no heap.
  const ProviderTraits traits;
};

class Unlocked : Immovable {
 public:
  explicit Unlocked(PoolState& state) : state_(state) {
    ++state_.pins;
    state_.mutex.unlock();
  }
  ~Unlocked() {
    state_.mutex.lock();
    --state_.pins;
  }

 private:
  PoolState& state_;
};

// Giving memory back may wait for the whole device, and so invalidate a capture. While this is
// granted, none can be announced.
class LeaveToRelease : Immovable {
 public:
  explicit LeaveToRelease(const PoolState& state)
      : driver_(state.stream_driver),
        granted_(driver_ == nullptr || (!state.capturing && driver_->HoldOffCaptures())) {}
  ~LeaveToRelease() {
    if (granted_ && driver_ != nullptr) driver_->AllowCaptures();
  }

  [[nodiscard]] bool granted() const { return granted_; }

 private:
  StreamDriver* driver_;
  bool granted_;
};

// Above 0 when a log sink has called back in.
inline int& DriverCallsOnThisThread() {
  static thread_local int depth = 0;
  return depth;
}

// Runs provider calls that obtain or hold back memory. Other threads wait for these to end before
// they conclude that there is none.
template <class Calls>
Status CallDriver(PoolState& state, const Calls& calls) noexcept {
  ++state.driver_calls_running;
  ++DriverCallsOnThisThread();
  Status status;
  {
    const Unlocked unlocked(state);
    status = calls(state.provider);
  }
  --DriverCallsOnThisThread();
  --state.driver_calls_running;
  ++state.driver_calls_done;
  state.changed.NotifyAll();
  return status;
}

}  // namespace memweir

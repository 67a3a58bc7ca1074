#pragma once

#include <atomic>

#include "core/pool/pool.h"

namespace memweir {

// Notices that threads keep meeting at a device's lock, and lends them the pool's lanes.
//
// The lending rule: lanes are lent under the device's lock, while no call has dropped it. Whoever
// next takes that lock to use the pool recalls them first. A thread may use a lane while it holds
// the lane's lock and sees the lane lent. Lanes' locks come after any device's.
class Crowd {
 public:
  // Lanes of the same number share a lock across devices, so that it is never freed.
  static os::Mutex& LockOf(size_t lane) noexcept { return locks_[lane].mutex; }
  // Threads get them in turn, and share them when there are too many.
  static size_t OwnLane() noexcept;

  // While it is, plain calls go to the lanes and not straight to the pool.
  [[nodiscard]] bool gathered() const { return state_.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] bool lent(size_t lane) const {
    return ((state_.load(std::memory_order_acquire) >> lane) & 1U) != 0;
  }

  // While another thread has the lanes recalled, waits a moment for it to lend them again: queuing
  // for the device's lock would only recall them once more. Returns whether this one is lent.
  [[nodiscard]] bool AwaitLending(size_t lane, const os::Mutex& devices) const noexcept;

  // These are called under the device's lock.
  // A call that a lane could have served recalls them only while they warm up or a peak rises. If
  // other calls keep ending the lendings early, the crowd is better off taking turns.
  void Recall(Pool& pool, bool for_lane_call) noexcept;
  void NoteCall(bool met_another, uint64_t num_allocs) noexcept;
  void NotePoorLending() noexcept;
  void Lend(Pool& pool) noexcept;
  // For a pool that cannot use lanes now. It takes a long while for the next crowd to gather.
  void Disperse() noexcept;
  void Reset() noexcept;

 private:
  static constexpr uint32_t kGathered = uint32_t{1} << Lanes::kCount;

  struct alignas(128) LaneLock {
    os::Mutex mutex;
  };
  static constinit std::array<LaneLock, Lanes::kCount> locks_;

  std::atomic<uint32_t> state_{0};  // kGathered, above the lanes that are lent.
  int32_t meetings_ = 0;            // Recent ones, until the crowd has gathered.
  uint32_t last_meeting_ = 0;       // The pool's count of allocations then.
  uint16_t calm_calls_ = 0;         // Since the last meeting.
  uint16_t poor_lendings_ = 0;      // Less the good ones since.
};

}  // namespace memweir

#pragma once

#include <algorithm>
#include <optional>

#include "core/heap/request.h"
#include "core/os/device_lock.h"

namespace memweir {

// One call's waits on the host: their time limit, which runs from the first, and their
// cancellation.
class Parker {
 public:
  // `parking` may be null, and so is `lock` for a caller that has dropped it.
  Parker(os::DeviceLock* lock, const Parking* parking, os::Clock::duration default_limit)
      : lock_(lock),
        parking_(parking != nullptr ? *parking : Parking()),
        limit_(parking_.timeout.value_or(default_limit)) {}

  [[nodiscard]] bool has_callers_limit() const { return parking_.timeout.has_value(); }
  void RestartLimit() { deadline_.reset(); }

  // Calls `wait` with the time by which it must return, unless time is up. Throws if cancelled.
  template <class Wait>
  bool Park(const Wait& wait) {
    constexpr std::chrono::milliseconds kCancelPollPeriod{10};
    const os::Clock::time_point now = os::Clock::now();
    if (!deadline_) deadline_ = now + limit_;
    if (now >= *deadline_) return false;
    if (parking_.cancel == nullptr) {
      wait(*deadline_);
      return true;
    }
    const os::Clock::time_point poll_time = next_poll_.value_or(now + kCancelPollPeriod);
    next_poll_ = poll_time;
    wait(std::min(*deadline_, poll_time));
    if (os::Clock::now() < poll_time) return true;
    // The poll comes after the wait, so that the caller then sees what changed without the lock.
    next_poll_.reset();
    std::optional<Unlocked> unlocked;
    if (lock_ != nullptr) unlocked.emplace(*lock_);
    if (parking_.cancel(parking_.context)) {
      throw Error(Code::kCancelled,
                  "the request was cancelled while it waited for unfinished work");
    }
    return true;
  }

 private:
  os::DeviceLock* lock_;
  Parking parking_;
  os::Clock::duration limit_;
  std::optional<os::Clock::time_point> deadline_;
  std::optional<os::Clock::time_point> next_poll_;
};

}  // namespace memweir

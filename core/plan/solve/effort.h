#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/error.h"
#include "core/base/scope.h"
#include "core/os/mutex.h"

namespace memweir::plan {

// The numbers are the C interface's.
enum class Action : uint8_t { kContinue, kFinish, kCancel };

struct Limits {
  uint64_t work = UINT64_MAX;
  uint64_t nanoseconds = UINT64_MAX;
  Action (*poll)(void* context) = nullptr;
  void* context = nullptr;
};

// Counts the solvers' work, in steps of a few nanoseconds. Every choice between solvers goes by
// that count and never by the clock, so a plan can be repeated.
class Effort : Immovable {
 public:
  explicit Effort(const Limits& limits) : limits_(limits), end_(limits.work) { Look(); }

  // Throws if the caller cancels.
  void Spend(uint64_t steps) {
    spent_ += steps;
    if (spent_ >= next_look_) Look();
  }
  [[nodiscard]] bool exhausted() const { return spent_ >= end_ || finished_; }
  [[nodiscard]] uint64_t spent() const { return spent_; }

  // While it lasts, the effort is also exhausted after so many more steps.
  class Turn : Immovable {
   public:
    Turn(Effort& effort, uint64_t steps) : effort_(effort), outer_end_(effort.end_) {
      effort.end_ = std::min(outer_end_, effort.spent_ + std::min(steps, ~effort.spent_));
    }
    ~Turn() { effort_.end_ = outer_end_; }

   private:
    Effort& effort_;
    uint64_t outer_end_;
  };

  void Look() {
    constexpr uint64_t kStepsBetweenLooks = 100'000;
    constexpr std::chrono::milliseconds kPollInterval{10};
    next_look_ = spent_ + kStepsBetweenLooks;
    const os::Clock::time_point now = os::Clock::now();
    const std::chrono::nanoseconds elapsed = now - start_;
    finished_ |= static_cast<uint64_t>(elapsed.count()) >= limits_.nanoseconds;
    if (limits_.poll == nullptr || now < next_poll_) return;
    const Action action = limits_.poll(limits_.context);
    if (action == Action::kCancel) throw Error(Code::kCancelled, "the compilation was cancelled");
    finished_ |= action == Action::kFinish;
    next_poll_ = os::Clock::now() + kPollInterval;
  }

 private:
  Limits limits_;
  uint64_t end_;
  uint64_t spent_ = 0;
  uint64_t next_look_ = 0;
  bool finished_ = false;
  os::Clock::time_point start_ = os::Clock::now();
  os::Clock::time_point next_poll_ = start_;
};

// SplitMix64. Unlike the standard distributions, it gives the same numbers everywhere.
class Random {
 public:
  uint64_t Next() {
    uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31U);
  }
  uint64_t Below(uint64_t bound) { return Next() % bound; }
  // In [0, 1).
  double Fraction() { return static_cast<double>(Next() >> 11U) * 0x1p-53; }

 private:
  uint64_t state_ = 0;
};

}  // namespace memweir::plan

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace memweir::os {

using Clock = std::chrono::steady_clock;

// One turn of a spinning wait.
void Pause() noexcept;

// Inline when uncontended, which std::mutex is not, and with no state that a fork could strand.
class Mutex {
 public:
  [[gnu::always_inline]] bool try_lock() noexcept {
    uint32_t expected = kOpen;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }

  // Only a hint, for a thread that does not hold it.
  [[nodiscard]] bool held() const noexcept {
    return state_.load(std::memory_order_relaxed) != kOpen;
  }

  void lock() noexcept {
    if (!try_lock()) [[unlikely]] {
      LockContended();
    }
  }

  [[gnu::always_inline]] void unlock() noexcept {
    if (state_.exchange(kOpen, std::memory_order_release) == kAwaited) [[unlikely]] {
      WakeOne();
    }
  }

 private:
  static constexpr uint32_t kOpen = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kAwaited = 2;

  void LockContended() noexcept;
  void WakeOne() noexcept;

  std::atomic<uint32_t> state_{kOpen};
};

// A condition variable for Mutex, which is held for both calls. Wake-ups may be spurious.
class Signal {
 public:
  void WaitUntil(Mutex& mutex, Clock::time_point deadline) noexcept;

  void NotifyAll() noexcept {
    if (awaited_) [[unlikely]] {
      WakeAll();
    }
  }

 private:
  void WakeAll() noexcept;

  std::atomic<uint32_t> round_{0};
  bool awaited_ = false;
};

// Guards the few words that change while a pool's own mutex is dropped: ledgers, budgets, hook
// lists. It is taken last and never across a call out. There is one, so that fork can hold it.
Mutex& LeafMutex() noexcept;

}  // namespace memweir::os

#include "core/os/mutex.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

namespace memweir::os {
namespace {

void Futex(std::atomic<uint32_t>& word, int operation, uint32_t value,
           const timespec* timeout = nullptr) {
  const int callers_errno = errno;
  syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
  errno = callers_errno;
}

// This is one turn of a spinning wait.
void Pause() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // On most cores, "yield" takes no time at all.
#endif
}

}  // namespace

void Mutex::LockContended() noexcept {
  // A warm call holds the mutex for less time than going to sleep takes. But moving a pool's state
  // to another core takes ten calls' time, so a waiter looks seldom, and the holder makes a run.
  for (int pauses = 32; pauses <= 512; pauses *= 2) {
    for (int pause = 0; pause < pauses; ++pause) Pause();
    uint32_t seen = state_.load(std::memory_order_relaxed);
    if (seen == kOpen && state_.compare_exchange_weak(seen, kHeld, std::memory_order_acquire))
      return;
  }
  constexpr timespec kLongestSleep{.tv_sec = 0, .tv_nsec = 1'000'000};
  // Others may be asleep too, so the flag stays set for this thread's own unlock.
  for (awaited_ = true; !try_lock(); awaited_ = true) {
    Futex(state_, FUTEX_WAIT_PRIVATE, kHeld, &kLongestSleep);
  }
}

void Mutex::WakeOne() noexcept {
  awaited_ = false;
  Futex(state_, FUTEX_WAKE_PRIVATE, 1);
}

void Signal::WaitUntil(uint32_t round, Clock::time_point deadline) noexcept {
  const int64_t left = std::chrono::nanoseconds(deadline - Clock::now()).count();
  if (left <= 0) return;
  const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
  Futex(round_, FUTEX_WAIT_PRIVATE, round, &timeout);
}

void Signal::WakeAll() noexcept {
  awaited_ = false;
  round_.fetch_add(1, std::memory_order_relaxed);
  Futex(round_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

Mutex& LeafMutex() noexcept {
  static constinit Mutex mutex;
  return mutex;
}

}  // namespace memweir::os

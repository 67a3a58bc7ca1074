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

}  // namespace

void Pause() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void Mutex::LockContended() noexcept {
  // A warm call holds the mutex for less time than going to sleep takes. But moving a pool's state
  // to another core takes ten calls' time, so a waiter looks seldom, and the holder makes a run.
  for (int pauses = 32; pauses <= 512; pauses *= 2) {
    for (int pause = 0; pause < pauses; ++pause) Pause();
    uint32_t seen = state_.load(std::memory_order_relaxed);
    if (seen == kOpen && state_.compare_exchange_weak(seen, kHeld, std::memory_order_acquire))
      return;
  }
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kOpen) {
    Futex(state_, FUTEX_WAIT_PRIVATE, kAwaited);
  }
}

void Mutex::WakeOne() noexcept { Futex(state_, FUTEX_WAKE_PRIVATE, 1); }

void Signal::WaitUntil(Mutex& mutex, Clock::time_point deadline) noexcept {
  const int64_t left = std::chrono::nanoseconds(deadline - Clock::now()).count();
  if (left <= 0) return;
  const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
  const uint32_t round = round_.load(std::memory_order_relaxed);
  awaited_ = true;
  mutex.unlock();
  Futex(round_, FUTEX_WAIT_PRIVATE, round, &timeout);
  mutex.lock();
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

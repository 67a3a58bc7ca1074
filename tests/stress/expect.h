#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

// It ends the process on any thread, and inside a callback, which is also what a fuzzer needs.
#define EXPECT(condition) \
  ((condition) ? void() : ::memweir::stress::Fail(__FILE__, __LINE__, #condition))

namespace memweir::stress {

// What is under test, so that a failure can be repeated. It is set while no other thread runs.
inline char situation[256] = "";  // NOLINT(modernize-avoid-c-arrays)

[[noreturn]] inline void Fail(const char* file, int line, const char* what) {
  std::fprintf(stderr, "%s:%d: not so: %s\n%s\n", file, line, what, situation);
  std::abort();
}

// Waits for the library's own thread, which ends a receiver's lease and connection a moment later.
template <class Condition>
bool SoonHolds(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace memweir::stress

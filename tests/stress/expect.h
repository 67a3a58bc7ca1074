#pragma once

#include <cstdio>
#include <cstdlib>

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

}  // namespace memweir::stress

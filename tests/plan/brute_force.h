#pragma once

#include "tests/plan/programs.h"

namespace memweir::test {

// For programs on the device with times from 0 to 15, in allocations of at most 64 bytes.
inline constexpr int64_t kTimes = 16;

// Tries every offset in every allocation for every temporary. False also if pins overlap.
bool FitsByBruteForce(const Buffers& buffers, uint64_t arena);

}  // namespace memweir::test

#pragma once

#include "core/plan/solve/effort.h"
#include "core/plan/solve/problem.h"

namespace memweir::plan {

struct Solution {
  Offsets offsets;
  Bytes height = kNoLimit;
  Bytes bound = 0;  // Proven: no plan is lower.
};

Solution Solve(const Problem& problem, Effort& effort);

}  // namespace memweir::plan

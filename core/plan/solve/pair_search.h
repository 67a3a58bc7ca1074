#pragma once

#include "core/plan/solve/exact_search.h"

namespace memweir::plan {

// Decides a problem by finding two pieces that overlap and trying each above the other. It is slow,
// but unlike ExactSearch it is complete where gaps let two items interlock.
Outcome SearchPairs(const Problem& problem, Bytes capacity, Effort& effort, Offsets& offsets);

}  // namespace memweir::plan

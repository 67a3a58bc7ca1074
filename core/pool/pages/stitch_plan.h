#pragma once

#include <vector>

#include "core/pool/backing.h"
#include "core/pool/pages/page_table.h"

namespace memweir {

// Free bytes that would be contiguous if their pages were mapped end to end: every piece but the
// first starts at a page boundary, and every piece but the last ends at one.
struct StitchPlan {
  std::vector<Extent> pieces;
  Bytes deficit = 0;  // What the cache lacks for the request.
};

// The free ranges that a request may stitch from, in no order.
// The result lies in the state's scratch.
std::span<RangeId> StitchableRanges(PoolState& state, const Want& want);

// Few, large pieces. Pages that move are taken whole; aliased ones may be shared at both ends.
StitchPlan PlanStitch(PoolState& state, const PageTable& pages, const Want& want);

}  // namespace memweir

#include "core/pool/pages/stitch_plan.h"

#include <algorithm>
#include <tuple>

#include "core/pool/usable_cache.h"

namespace memweir {

std::span<RangeId> StitchableRanges(PoolState& state, const Want& want) {
  std::vector<RangeId>& ranges = state.scratch;
  ranges.clear();
  const UsableCache cache(state, want);
  for (const Arena arena : {kSmall, kLarge}) {
    cache.ForEach(arena, state.traits.granularity, [&](RangeId id) { ranges.push_back(id); });
  }
  return ranges;
}

StitchPlan PlanStitch(PoolState& state, const PageTable& pages, const Want& want) {
  const bool aliased = state.traits.pages == ProviderTraits::Pages::kAliased;
  const Bytes granularity = state.traits.granularity;

  struct Source {
    Extent range;
    Address first_boundary;
  };
  std::vector<Source> sources;
  for (const RangeId id : StitchableRanges(state, want)) {
    const Range& range = state.placement[id];
    sources.push_back({{range.address, range.size}, pages.BoundaryAtOrAbove(range.address)});
  }
  // A full order: a repeated workload must ask for the same stitches again.
  std::ranges::sort(sources, [](const Source& a, const Source& b) {
    return std::tie(b.range.size, a.range.address) < std::tie(a.range.size, b.range.address);
  });

  StitchPlan plan{.deficit = aliased ? want.size : AlignUp(want.size, granularity)};
  for (auto source = sources.begin(); source != sources.end(); ++source) {
    const auto past = std::make_reverse_iterator(source);
    const auto smallest_to_finish = std::find_if(sources.rbegin(), past, [&](const Source& other) {
      return other.first_boundary + plan.deficit <= other.range.end();
    });
    if (smallest_to_finish != past) {
      plan.pieces.push_back({smallest_to_finish->first_boundary, plan.deficit});
      plan.deficit = 0;
      break;
    }
    const bool may_start_mid_page = aliased && plan.pieces.empty() && want.alignment <= granularity;
    const Address start = may_start_mid_page ? AlignUp(source->range.address, want.alignment)
                                             : source->first_boundary;
    const Address end =
        std::min(pages.BoundaryAtOrBelow(source->range.end()), start + plan.deficit);
    if (end <= start) continue;
    plan.pieces.push_back({start, end - start});
    plan.deficit -= end - start;
    if (plan.deficit == 0) break;
  }
  return plan;
}

}  // namespace memweir

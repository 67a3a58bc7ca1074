#include "core/pool/usable_cache.h"

namespace memweir {

bool UsableCache::Has(RangeId id) const {
  const Range& range = placement_[id];
  return range.list != kTaken &&
         (range.list == idle_[range.arena] ||
          (want_.own != nullptr && range.list == (*want_.own)[range.arena]));
}

Address UsableCache::ReachBelow(RangeId id) const {
  while (Has(placement_[id].below)) id = placement_[id].below;
  return placement_[id].address;
}

Address UsableCache::ReachAbove(RangeId id) const {
  while (Has(placement_[id].above)) id = placement_[id].above;
  return placement_[id].end();
}

RangeId UsableCache::FindBest(Arena arena) const {
  const RangeId idle = placement_.FindThoroughly(idle_[arena], want_.size, want_.alignment);
  if (want_.own == nullptr) return idle;
  const RangeId own = placement_.FindThoroughly((*want_.own)[arena], want_.size, want_.alignment);
  return own != 0 && (idle == 0 || placement_[own].size <= placement_[idle].size) ? own : idle;
}

RangeId UsableCache::Take(Arena arena) {
  placement_.Reserve(2);
  RangeId id = FindBest(arena);
  if (id == 0 && want_.own != nullptr) id = JoinNeighbours(arena);
  return id == 0 ? 0 : placement_.CarveAligned(id, want_.size, want_.alignment);
}

// Idle memory does not merge with a stream's as a rule, since that would tie it to the stream.
RangeId UsableCache::JoinNeighbours(Arena arena) {
  const ListId own = (*want_.own)[arena];
  RangeId best = 0;
  Bytes best_size = kNoLimit;
  placement_.ForEach(own, 0, [&](RangeId id) {
    const RangeId below = placement_[id].below;
    // Each run is measured once, from its first range of this list.
    if (Has(below) && (placement_[below].list == own || Has(placement_[below].below))) return;
    const Address start = ReachBelow(id);
    const Address end = ReachAbove(id);
    if (AlignUp(start, want_.alignment) + want_.size > end || end - start >= best_size) return;
    best = id;
    best_size = end - start;
  });
  if (best == 0) return 0;
  if (Has(placement_[best].below)) best = placement_.MergeUp(placement_[best].below, own);
  while (!placement_[best].Holds(want_.size, want_.alignment)) placement_.MergeUp(best, own);
  return best;
}

bool UsableCache::MergeOwn() {
  if (want_.own == nullptr) return false;
  bool merged = false;
  for (const ListId own : *want_.own) {
    std::vector<RangeId> starts;
    placement_.ForEach(own, 0, [&](RangeId id) {
      if (placement_[placement_[id].below].list != own) starts.push_back(id);
    });
    for (const RangeId id : starts) {
      for (; placement_[placement_[id].above].list == own; merged = true)
        placement_.MergeUp(id, own);
    }
  }
  return merged;
}

}  // namespace memweir

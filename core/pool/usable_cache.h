#pragma once

#include "core/pool/backing.h"

namespace memweir {

// The free ranges that one request may have: idle ones, and those of its own stream.
class UsableCache {
 public:
  UsableCache(PoolState& state, const Want& want)
      : placement_(state.placement), idle_(state.idle_by_kind[want.kind]), want_(want) {}

  // The best fit in an arena, which may join neighbours from both lists. 0 if there is none.
  RangeId Take(Arena arena);
  [[nodiscard]] RangeId FindBest(Arena arena) const;

  // Merges all neighbours in the stream's cache, which may make whole pages. True if there were
  // any.
  bool MergeOwn();

  // How far usable memory reaches, without a gap, down from a range's start or up from its end.
  [[nodiscard]] Address ReachBelow(RangeId id) const;
  [[nodiscard]] Address ReachAbove(RangeId id) const;

  template <class Visitor>
  void ForEach(Arena arena, Bytes least, const Visitor& visit) const {
    placement_.ForEach(idle_[arena], least, visit);
    if (want_.own != nullptr) placement_.ForEach((*want_.own)[arena], least, visit);
  }

 private:
  [[nodiscard]] bool Has(RangeId id) const;
  RangeId JoinNeighbours(Arena arena);

  Placement& placement_;
  const Lists& idle_;
  const Want& want_;
};

}  // namespace memweir

#pragma once

#include <memory>

#include "core/plan/solve/exact_search.h"

namespace memweir::plan {

// Closes the distance between a plan and its bound from both sides, by asking the exact searches
// about capacities in between. Of a problem too large for them, it asks about the largest items.
class Prover : Immovable {
 public:
  Prover(const Problem& problem, Effort& effort);

  // Each question that stays open costs `steps`.
  void Run(Solution& best, Goal goal, uint64_t steps);

 private:
  // Whether it was answered.
  bool Ask(Solution& best, Bytes capacity, uint64_t steps);
  Outcome SearchWhole(Solution& best, Bytes capacity, uint64_t steps);
  Outcome SearchLargest(Solution& best, Bytes capacity, uint64_t steps);

  const Problem& problem_;
  Effort& effort_;
  Bytes unit_;  // Some optimal plan's height is a multiple of this.
  bool try_pairs_;
  std::unique_ptr<ExactSearch> search_;  // Null if the problem is too large.
  unsigned halvings_ = 1;
  unsigned rounds_ = 0;
};

}  // namespace memweir::plan

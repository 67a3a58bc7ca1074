#pragma once

#include "core/plan/solve/prover.h"
#include "core/plan/solve/solver.h"

namespace memweir::plan {

// Lets items live in rooms (the bytes of outputs) instead of the arena.
//
// In the joint problem the rooms lie beneath the arena, between walls, and pinned items fill them
// while their owners need them. First fits on that problem choose the items that leave the arena, a
// Solver packs the rest, and the exact search of the joint problem has the last word.
class Sharing : Immovable {
 public:
  // `joint` starts with the items of `alone`, for which `solver` is.
  Sharing(const Problem& alone, Problem joint, std::unique_ptr<Solver> solver, Effort& effort);

  // One turn. The goal is not settled.
  void Improve(Goal goal);

  // These are the arena's.
  [[nodiscard]] Bytes height() const { return best_.height - base_; }
  [[nodiscard]] Bytes bound() const { return best_.bound - base_; }
  // These count from the first room.
  [[nodiscard]] const Offsets& offsets() const { return best_.offsets; }

 private:
  void BoundByHomeless();
  [[nodiscard]] std::vector<Index> NextOrder();
  bool TryFilling();
  void TakeSolversPlan();

  const Problem& alone_;
  Problem joint_;
  Bytes base_;
  Effort& effort_;
  Solution best_;
  // The most promising filling of the rooms, and the items that it leaves to the solver.
  Offsets filling_;
  std::vector<Index> left_;
  std::unique_ptr<Solver> solver_;
  std::unique_ptr<Prover> prover_;
  std::vector<double> weights_;
  Random random_;
  uint64_t fillings_ = 0;
  unsigned turns_ = 0;
};

}  // namespace memweir::plan

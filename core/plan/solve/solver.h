#pragma once

#include <memory>

#include "core/plan/solve/effort.h"
#include "core/plan/solve/problem.h"

namespace memweir::plan {

// Plans one arena. It cuts the problem into parts that do not affect each other, and always works
// on the one that reaches highest: first with heuristics, then with repairs and the exact search in
// turns that grow longer.
class Solver : Immovable {
 public:
  // Makes a first plan, whatever the effort. The problem has no walls.
  Solver(const Problem& problem, Effort& effort);
  ~Solver();

  // One turn. The goal is not settled.
  void Improve(Goal goal);

  [[nodiscard]] Bytes height() const;
  [[nodiscard]] Bytes bound() const { return bound_; }
  [[nodiscard]] Offsets offsets() const;

 private:
  struct Part;

  void Divide(const Problem& problem, std::span<const Index> members, Bytes base, int depth);
  void AddPart(const Problem& problem, std::span<const Index> members, Bytes base);
  static bool IsLower(const std::unique_ptr<Part>& a, const std::unique_ptr<Part>& b);

  Effort& effort_;
  Bytes bound_ = 0;
  Offsets settled_;                           // Of the items that are in no part.
  std::vector<std::unique_ptr<Part>> parts_;  // A heap. Each is above its own bound, or was.
};

// How long a solver's turn is, from the first on.
uint64_t StepsInTurn(const Problem& problem, unsigned turn);

}  // namespace memweir::plan

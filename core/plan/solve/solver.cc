#include "core/plan/solve/solver.h"

#include "core/plan/solve/skyline.h"
#include "core/plan/sorting.h"

namespace memweir::plan {

Solution Solve(const Problem& problem, Effort& effort) {
  std::vector<uint64_t> keys;
  for (const Item& item : problem.items) keys.push_back(~uint64_t{item.end - item.first});
  Solution solution{*Skyline(problem, effort).Pack(Ascending(keys), true)};
  solution.height = problem.Height(solution.offsets);
  solution.bound = problem.LowerBound();
  return solution;
}

}  // namespace memweir::plan

#include "core/plan/solve/solver.h"

#include <numeric>

#include "core/plan/solve/heuristics.h"
#include "core/plan/solve/prover.h"
#include "core/plan/sorting.h"

namespace memweir::plan {
namespace {

// Each level passes over all items, and nested lifetimes could make as many levels as items.
constexpr int kDeepestDivision = 6;

// What the items can all be moved by, or 0 if pins or gaps may forbid moving any past the others.
Bytes CommonAlignment(const Problem& problem, std::span<const Index> members) {
  Bytes common = 1;
  for (const Index i : members) {
    const Item& item = problem.items[i];
    if (item.pinned() || !problem.IsPlain(item)) return 0;
    if (item.alignment == 1 || common % item.alignment == 0) continue;
    const Bytes factor = item.alignment / std::gcd(common, item.alignment);
    if (factor > kLargestSize / common) return 0;
    common *= factor;
  }
  return common;
}

}  // namespace

uint64_t StepsInTurn(const Problem& problem, unsigned turn) {
  constexpr unsigned kMostDoublings = 24;
  return (10'000 + 1000 * uint64_t{problem.size()}) << std::min(turn, kMostDoublings);
}

struct Solver::Part {
  std::vector<Index> members;
  Bytes base = 0;
  Problem problem;
  Solution best;
  unsigned turns = 0;
  std::optional<Heuristics> heuristics;
  std::optional<Prover> prover;

  void Improve(Goal goal, Effort& effort) {
    if (!heuristics) heuristics.emplace(problem, effort);
    if (turns++ == 0) {
      heuristics->RunPortfolio(best, goal);
      return;
    }
    const uint64_t steps = StepsInTurn(problem, turns - 2);
    {
      // Repairs do the most for a large problem, and the exact search for a small one.
      const Effort::Turn turn(effort, ExactSearch::Affordable(problem) ? steps / 2 : 8 * steps);
      heuristics->Repair(best, goal);
    }
    if (goal.Settled(best) || effort.exhausted()) return;
    if (!prover) prover.emplace(problem, effort);
    prover->Run(best, goal, steps);
  }
};

Solver::Solver(const Problem& problem, Effort& effort) : effort_(effort), settled_(problem.size()) {
  std::vector<uint64_t> firsts;
  firsts.reserve(problem.size());
  for (const Item& item : problem.items) firsts.push_back(item.first);
  Divide(problem, Ascending(firsts), 0, 0);
  std::ranges::make_heap(parts_, IsLower);
}

Solver::~Solver() = default;

// `members` is in order of time. An item that meets all others of its run can go to the bottom of
// it at no loss, and the rest may then fall apart into further runs.
// NOLINTNEXTLINE(misc-no-recursion): to kDeepestDivision.
void Solver::Divide(const Problem& problem, std::span<const Index> members, Bytes base, int depth) {
  effort_.Spend(8 * members.size());
  while (!members.empty()) {
    size_t count = 0;
    Index earliest_end = kNone;
    for (Index end = 0; count < members.size(); ++count) {
      const Item& item = problem.items[members[count]];
      if (count != 0 && item.first >= end) break;
      end = std::max(end, item.end);
      earliest_end = std::min(earliest_end, item.end);
    }
    const std::span<const Index> run = members.first(count);
    members = members.subspan(count);

    const Index latest_first = problem.items[run.back()].first;
    const Bytes common = depth < kDeepestDivision ? CommonAlignment(problem, run) : 0;
    Bytes top = base;
    std::vector<Index> rest;
    for (const Index i : run) {
      const Item& item = problem.items[i];
      if (common != 0 && item.first < earliest_end && item.end > latest_first &&
          item.size % common == 0) {
        settled_[i] = std::exchange(top, top + item.size);
      } else {
        rest.push_back(i);
      }
    }
    bound_ = std::max(bound_, top);
    if (top == base) {
      AddPart(problem, run, base);
    } else {
      Divide(problem, rest, top, depth + 1);
    }
  }
}

void Solver::AddPart(const Problem& problem, std::span<const Index> members, Bytes base) {
  auto part = std::make_unique<Part>();
  part->problem = problem.Subset(members);
  part->best.Offer(part->problem, Heuristics(part->problem, effort_).FirstPlan());
  part->best.bound = part->problem.LowerBound();
  bound_ = std::max(bound_, base + part->best.bound);
  if (base + part->best.height <= bound_) {
    for (size_t i = 0; i < members.size(); ++i) settled_[members[i]] = base + part->best.offsets[i];
    return;
  }
  part->members.assign(members.begin(), members.end());
  part->base = base;
  parts_.push_back(std::move(part));
}

bool Solver::IsLower(const std::unique_ptr<Part>& a, const std::unique_ptr<Part>& b) {
  return std::pair(a->base + a->best.height, a->members[0]) <
         std::pair(b->base + b->best.height, b->members[0]);
}

void Solver::Improve(Goal goal) {
  std::ranges::pop_heap(parts_, IsLower);
  Part& part = *parts_.back();
  goal.enough = goal.Target(bound_) - part.base;
  part.Improve(goal, effort_);
  bound_ = std::max(bound_, part.base + part.best.bound);
  if (goal.Settled(part.best)) {
    part.prover.reset();
    part.heuristics.reset();
  }
  std::ranges::push_heap(parts_, IsLower);
}

// Nothing that is settled lies above the bound.
Bytes Solver::height() const {
  return std::max(bound_, parts_.empty() ? 0 : parts_[0]->base + parts_[0]->best.height);
}

Offsets Solver::offsets() const {
  Offsets offsets = settled_;
  for (const auto& part : parts_) {
    for (size_t i = 0; i < part->members.size(); ++i) {
      offsets[part->members[i]] = part->base + part->best.offsets[i];
    }
  }
  return offsets;
}

}  // namespace memweir::plan

#include "core/plan/solve/sharing.h"

#include "core/plan/solve/heuristics.h"
#include "core/plan/sorting.h"

namespace memweir::plan {
namespace {

constexpr uint64_t kFixedOrders = 3;
constexpr uint64_t kFillingsInSeries = 32;

}  // namespace

Sharing::Sharing(const Problem& alone, Problem joint, std::unique_ptr<Solver> solver,
                 Effort& effort)
    : alone_(alone),
      joint_(std::move(joint)),
      base_(joint_.walls.back()),
      effort_(effort),
      best_{.bound = joint_.LowerBound()},
      left_(Indices(alone.size())),
      solver_(std::move(solver)) {
  for (const Item& item : joint_.items) filling_.push_back(item.pin);
  TakeSolversPlan();
}

void Sharing::TakeSolversPlan() {
  if (base_ + solver_->height() >= best_.height) return;
  const Offsets offsets = solver_->offsets();
  for (size_t i = 0; i < left_.size(); ++i) filling_[left_[i]] = base_ + offsets[i];
  best_.Offer(joint_, filling_);
}

// The items that fit in no room need the arena whatever the others do.
void Sharing::BoundByHomeless() {
  Occupancy rooms(joint_, effort_);
  std::vector<Index> homeless;
  for (Index i = 0; i < alone_.size() && !effort_.exhausted(); ++i) {
    const Item& item = joint_.items[i];
    if (item.pinned() || rooms.LowestFit(item, 0) >= base_) homeless.push_back(i);
  }
  best_.bound = std::max(best_.bound, base_ + alone_.Subset(homeless).LowerBound());
}

std::vector<Index> Sharing::NextOrder() {
  if (fillings_ % kFillingsInSeries == 0) {
    weights_.clear();
    for (const Item& item : alone_.items) weights_.push_back(static_cast<double>(item.size));
  }
  if (fillings_ == 0) return OrderBy(alone_, {Trait::kSize, Trait::kLength});
  if (fillings_ == 1) return OrderBy(alone_, {Trait::kPeakLoad, Trait::kSize});
  if (fillings_ < kFixedOrders) return OrderBy(alone_, {Trait::kPeakLoad, Trait::kArea});
  std::vector<uint64_t> keys;
  keys.reserve(weights_.size());
  for (const double weight : weights_) keys.push_back(HeaviestFirst(weight));
  return Ascending(keys);
}

bool Sharing::TryFilling() {
  std::optional<Offsets> plan = FirstFit(joint_, NextOrder(), effort_);
  if (!plan) return false;
  ++fillings_;
  best_.Offer(joint_, *plan);
  std::vector<Index> left;
  for (Index i = 0; i < alone_.size(); ++i) {
    if ((*plan)[i] >= base_) left.push_back(i);
  }
  const Problem rest = alone_.Subset(left);
  const std::vector<Bytes> loads = rest.Loads();
  const RangeMaximum peaks(loads);
  const Bytes peak = peaks.Of(0, rest.sections);
  // What is left at the peak gets an earlier choice of rooms next time.
  for (Index i = 0; i < rest.size(); ++i) {
    const Item& item = rest.items[i];
    if (peaks.Of(item.first, item.end) == peak) weights_[left[i]] *= 1 + 3 * random_.Fraction();
  }
  effort_.Spend(100 * uint64_t{alone_.size()});
  if (rest.LowerBound() < solver_->bound()) {
    solver_ = std::make_unique<Solver>(rest, effort_);
    filling_ = std::move(*plan);
    left_ = std::move(left);
    TakeSolversPlan();
  }
  return true;
}

void Sharing::Improve(Goal goal) {
  const Goal joint_goal{base_ + goal.enough, goal.is_capacity};
  const auto open = [&] { return !joint_goal.Settled(best_) && !effort_.exhausted(); };
  const uint64_t steps = StepsInTurn(joint_, turns_);
  if (turns_++ == 0) BoundByHomeless();
  {
    const Effort::Turn turn(effort_, 2 * steps);
    while (open() && TryFilling()) {
    }
  }
  goal.enough = goal.Target(bound());
  for (const uint64_t end = effort_.spent() + 2 * steps;
       open() && effort_.spent() < end && !goal.Settled(solver_->height(), solver_->bound());) {
    solver_->Improve(goal);
    TakeSolversPlan();
  }
  if (!open() || !ExactSearch::Affordable(joint_)) return;
  if (!prover_) prover_ = std::make_unique<Prover>(joint_, effort_);
  prover_->Run(best_, joint_goal, steps / 2);
}

}  // namespace memweir::plan

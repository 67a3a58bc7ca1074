#include "core/plan/solve/prover.h"

#include <numeric>

#include "core/plan/solve/first_fit.h"
#include "core/plan/solve/pair_search.h"
#include "core/plan/sorting.h"

namespace memweir::plan {
namespace {

constexpr size_t kMostPiecesForPairs = 100;
constexpr size_t kFewestLargestItems = 128;

Bytes UnitOf(const Problem& problem) {
  Bytes unit = 0;
  for (const Item& item : problem.items) {
    unit = std::gcd(std::gcd(unit, item.size), item.pinned() ? item.pin : 0);
  }
  for (const Piece& piece : problem.pieces) unit = std::gcd(std::gcd(unit, piece.from), piece.to);
  for (Bytes before = 0; before != unit;) {
    before = unit;
    for (const Item& item : problem.items) {
      if (unit % item.alignment != 0) unit = std::gcd(unit, item.alignment);
    }
  }
  return unit;
}

}  // namespace

Prover::Prover(const Problem& problem, Effort& effort)
    : problem_(problem),
      effort_(effort),
      unit_(UnitOf(problem)),
      try_pairs_(
          problem.pieces.size() <= kMostPiecesForPairs &&
          std::ranges::any_of(problem.pieces, [](const Piece& piece) { return piece.from != 0; })) {
  if (ExactSearch::Affordable(problem)) search_ = std::make_unique<ExactSearch>(problem, effort);
}

void Prover::Run(Solution& best, Goal goal, uint64_t steps) {
  ++rounds_;
  const auto open = [&] { return !goal.Settled(best) && !effort_.exhausted(); };
  if (open()) Ask(best, goal.Target(best.bound), goal.is_capacity ? 2 * steps : steps);
  // Halfway down to the target, and less far each time that stays open.
  for (int unanswered = 0; unanswered < 2 && open();) {
    const Bytes stride = (best.height - goal.Target(best.bound)) >> halvings_;
    if (Ask(best, best.height - std::max<Bytes>(stride, 1), steps)) continue;
    halvings_ = stride > unit_ && halvings_ < 8 ? halvings_ + 2 : 1;
    ++unanswered;
  }
}

bool Prover::Ask(Solution& best, Bytes capacity, uint64_t steps) {
  const Outcome outcome =
      search_ ? SearchWhole(best, capacity, steps) : SearchLargest(best, capacity, steps);
  if (outcome == Outcome::kImpossible) best.bound = RoundUp(capacity + 1, unit_);
  return outcome != Outcome::kUnknown;
}

Outcome Prover::SearchWhole(Solution& best, Bytes capacity, uint64_t steps) {
  Outcome outcome = Outcome::kUnknown;
  {
    const Effort::Turn turn(effort_, steps);
    outcome = search_->Run(capacity);
    if (outcome == Outcome::kFound) best.Offer(problem_, search_->offsets());
  }
  if (outcome != Outcome::kUnknown || !try_pairs_) return outcome;
  const Effort::Turn turn(effort_, steps);
  Offsets offsets;
  outcome = SearchPairs(problem_, capacity, effort_, offsets);
  if (outcome == Outcome::kFound) best.Offer(problem_, offsets);
  return outcome;
}

// If the largest items do not fit, nothing does. If they do, the rest may fit between them.
Outcome Prover::SearchLargest(Solution& best, Bytes capacity, uint64_t steps) {
  std::vector<uint64_t> keys;
  for (const Item& item : problem_.items) keys.push_back(~item.size);
  std::vector<Index> order = Ascending(keys);
  const size_t count = std::min(order.size(), kFewestLargestItems << (rounds_ % 5));
  const Problem largest = problem_.Subset(std::span(order).first(count));
  effort_.Spend(16 * order.size());
  if (!ExactSearch::Affordable(largest)) return Outcome::kUnknown;
  {
    const Effort::Turn turn(effort_, steps);
    ExactSearch search(largest, effort_);
    if (const Outcome outcome = search.Run(capacity); outcome != Outcome::kFound) return outcome;
    for (size_t i = 0; i < count; ++i) keys[order[i]] = search.offsets()[i];
  }
  SortBy(order, keys);
  if (const auto plan = FirstFit(problem_, order, effort_)) best.Offer(problem_, *plan);
  return best.height <= capacity ? Outcome::kFound : Outcome::kUnknown;
}

}  // namespace memweir::plan

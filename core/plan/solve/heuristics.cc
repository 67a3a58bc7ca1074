#include "core/plan/solve/heuristics.h"

#include <cmath>

#include "core/plan/sorting.h"

namespace memweir::plan {
namespace {

// Weights grow at most eightfold in an attempt, so this also keeps them finite.
constexpr uint64_t kAttemptsInSeries = 80;

enum class Series : uint8_t { kSections, kItems, kSectionsAndSize };

Series SeriesOf(uint64_t attempt) { return static_cast<Series>(attempt / kAttemptsInSeries % 3); }

uint64_t KeyOf(const Item& item, Trait trait, const RangeMaximum& loads) {
  switch (trait) {
    case Trait::kSize:
      return ~item.size;
    case Trait::kLength:
      return ~uint64_t{item.end - item.first};
    case Trait::kArea:
      return HeaviestFirst(static_cast<double>(item.size) * (item.end - item.first));
    case Trait::kPeakLoad:
      return ~loads.Of(item.first, item.end);
    case Trait::kEarliness:
      return item.first;
    case Trait::kLateness:
      return ~uint64_t{item.end};
  }
  return 0;
}

}  // namespace

std::vector<Index> OrderBy(const Problem& problem, std::initializer_list<Trait> traits) {
  const RangeMaximum loads(problem.Loads());
  std::vector<Index> order = Indices(problem.size());
  std::vector<uint64_t> keys(problem.size());
  for (const Trait* trait = traits.end(); trait-- != traits.begin();) {
    for (Index i = 0; i < problem.size(); ++i) keys[i] = KeyOf(problem.items[i], *trait, loads);
    SortBy(order, keys);
  }
  return order;
}

Heuristics::Heuristics(const Problem& problem, Effort& effort)
    : problem_(problem),
      effort_(effort),
      skyline_(problem, effort),
      irregular_(std::ranges::any_of(problem.items, [&](const Item& item) {
        return item.pinned() || !problem.IsPlain(item);
      })) {}

Offsets Heuristics::FirstPlan() {
  return skyline_.Pack(OrderBy(problem_, {Trait::kPeakLoad, Trait::kArea}), true)
      .value_or(Offsets());
}

std::optional<Offsets> Heuristics::Pack(std::span<const Index> order) {
  effort_.Spend(32 * order.size());  // For making the order.
  std::optional<Offsets> plan = skyline_.Pack(order);
  return plan && irregular_ ? FirstFit(problem_, Ascending(*plan), effort_) : plan;
}

void Heuristics::RunPortfolio(Solution& best, Goal goal) {
  const auto attempt = [&](bool first_fit, std::initializer_list<Trait> traits) {
    if (goal.Settled(best) || effort_.exhausted()) return;
    const std::vector<Index> order = OrderBy(problem_, traits);
    const auto plan = first_fit ? FirstFit(problem_, order, effort_) : Pack(order);
    if (plan) best.Offer(problem_, *plan);
  };
  for (const bool first_fit : {false, true}) {
    attempt(first_fit, {Trait::kSize, Trait::kLength});
    attempt(first_fit, {Trait::kArea, Trait::kLength});
    attempt(first_fit, {Trait::kPeakLoad, Trait::kSize, Trait::kLength});
    attempt(first_fit, {Trait::kPeakLoad, Trait::kLength, Trait::kSize});
    attempt(first_fit, {Trait::kPeakLoad, Trait::kEarliness, Trait::kLateness});
    attempt(first_fit, {Trait::kPeakLoad, Trait::kLateness, Trait::kEarliness});
  }
}

void Heuristics::Repair(Solution& best, Goal goal) {
  for (; !goal.Settled(best); ++attempts_) {
    if (attempts_ % kAttemptsInSeries == 0) {
      weights_.assign(SeriesOf(attempts_) == Series::kItems ? problem_.size() : problem_.sections,
                      1);
    }
    const std::optional<Offsets> plan = Pack(FavouredOrder());
    if (!plan) return;
    best.Offer(problem_, *plan);
    // The goal may be out of reach, so every other series only tries to beat the best plan.
    const bool modest = attempts_ / kAttemptsInSeries % 2 != 0;
    Favour(*plan, modest ? best.height - 1 : goal.Target(best.bound));
  }
}

std::vector<Index> Heuristics::FavouredOrder() const {
  const Series series = SeriesOf(attempts_);
  // Sums in a tree: a difference of running sums would lose the light sections to rounding.
  std::vector<double> sums(weights_.size());
  sums.insert(sums.end(), weights_.begin(), weights_.end());
  for (size_t node = weights_.size(); node-- > 1;) sums[node] = sums[2 * node] + sums[2 * node + 1];
  std::vector<uint64_t> keys(problem_.size());
  for (Index i = 0; i < problem_.size(); ++i) {
    const Item& item = problem_.items[i];
    double weight = 0;
    if (series == Series::kItems) {
      weight = weights_[i] * (item.end - item.first) * static_cast<double>(item.size);
    } else {
      ForEachNodeOver(weights_.size(), item.first, item.end,
                      [&](size_t node) { weight += sums[node]; });
    }
    keys[i] =
        HeaviestFirst(series == Series::kSectionsAndSize ? weight * std::sqrt(item.size) : weight);
  }
  return Ascending(keys);
}

void Heuristics::Favour(const Offsets& offsets, Bytes target) {
  const bool by_item = SeriesOf(attempts_) == Series::kItems;
  std::vector<int> entering(problem_.sections + 1);
  for (Index i = 0; i < problem_.size(); ++i) {
    const Item& item = problem_.items[i];
    if (offsets[i] + item.size <= target) continue;
    if (by_item) weights_[i] *= std::exp(2 * random_.Fraction());
    ++entering[item.first];
    --entering[item.end];
  }
  int sticking_out = 0;
  for (Index section = 0; section < problem_.sections && !by_item; ++section) {
    sticking_out += entering[section];
    if (sticking_out != 0) weights_[section] *= 1 + 2 * random_.Fraction();
  }
}

}  // namespace memweir::plan

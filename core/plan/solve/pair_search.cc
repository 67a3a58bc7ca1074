#include "core/plan/solve/pair_search.h"

#include <optional>

namespace memweir::plan {
namespace {

// One piece lies beneath another.
struct Order {
  Index below;
  Index above;
  bool reversed = false;  // The other way round has failed.
};

class PairSearch {
 public:
  PairSearch(const Problem& problem, Bytes capacity, Effort& effort, Offsets& offsets)
      : problem_(problem), capacity_(capacity), effort_(effort), offsets_(offsets) {
    for (Index i = 0; i < problem.size(); ++i) {
      owners_.insert(owners_.end(), problem.items[i].piece_count, i);
    }
  }

  Outcome Run() {
    for (;;) {
      const bool alive = SettleAll();
      if (effort_.exhausted()) return Outcome::kUnknown;
      if (alive) {
        const std::optional<Order> overlap = LowestOverlap();
        if (!overlap) return Outcome::kFound;
        orders_.push_back(*overlap);
        continue;
      }
      while (!orders_.empty() && orders_.back().reversed) orders_.pop_back();
      if (orders_.empty()) return Outcome::kImpossible;
      orders_.back() = {orders_.back().above, orders_.back().below, true};
    }
  }

 private:
  [[nodiscard]] Bytes From(Index piece) const {
    return offsets_[owners_[piece]] + problem_.pieces[piece].from;
  }
  [[nodiscard]] Bytes To(Index piece) const {
    return offsets_[owners_[piece]] + problem_.pieces[piece].to;
  }

  // Orders in a circle can push each other up for ever, in steps too small to reach the capacity.
  [[nodiscard]] bool Circular() const {
    std::vector<int64_t> lifts(problem_.size());
    bool moved = true;
    for (Index pass = 0; pass <= problem_.size() && std::exchange(moved, false); ++pass) {
      effort_.Spend(2 * orders_.size());
      for (const Order& order : orders_) {
        const Bytes distance = problem_.pieces[order.below].to - problem_.pieces[order.above].from;
        const int64_t lift = lifts[owners_[order.below]] + static_cast<int64_t>(distance);
        if (lift <= lifts[owners_[order.above]]) continue;
        if (lift > static_cast<int64_t>(capacity_)) return true;
        lifts[owners_[order.above]] = lift;
        moved = true;
      }
    }
    return moved;
  }

  // Finds the lowest offsets that keep every order. False if there are none.
  bool SettleAll() {
    offsets_.clear();
    for (const Item& item : problem_.items) {
      offsets_.push_back(item.pinned() ? item.pin : problem_.Settle(item, 0));
    }
    if (Circular()) return false;
    for (bool moved = true; std::exchange(moved, false) && !effort_.exhausted();) {
      effort_.Spend(4 * orders_.size() + offsets_.size());
      for (const Order& order : orders_) {
        if (From(order.above) >= To(order.below)) continue;
        const Item& item = problem_.items[owners_[order.above]];
        const Bytes offset =
            problem_.Settle(item, To(order.below) - problem_.pieces[order.above].from);
        if (item.pinned() || offset + item.size > capacity_) return false;
        offsets_[owners_[order.above]] = offset;
        moved = true;
      }
    }
    return problem_.Height(offsets_) <= capacity_;
  }

  [[nodiscard]] std::optional<Order> LowestOverlap() const {
    std::optional<Order> lowest;
    for (Index a = 0; a < owners_.size(); ++a) {
      effort_.Spend(owners_.size());
      for (Index b = 0; b < owners_.size(); ++b) {
        const bool overlap = a != b && problem_.pieces[a].Meets(problem_.pieces[b]) &&
                             From(a) <= From(b) && From(b) < To(a);
        if (overlap && (!lowest || From(b) < From(lowest->above))) lowest = Order{a, b};
      }
    }
    return lowest;
  }

  const Problem& problem_;
  Bytes capacity_;
  Effort& effort_;
  Offsets& offsets_;
  std::vector<Index> owners_;  // By piece.
  std::vector<Order> orders_;
};

}  // namespace

Outcome SearchPairs(const Problem& problem, Bytes capacity, Effort& effort, Offsets& offsets) {
  return PairSearch(problem, capacity, effort, offsets).Run();
}

}  // namespace memweir::plan

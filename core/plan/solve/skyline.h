#pragma once

#include <optional>

#include "core/plan/solve/first_fit.h"

namespace memweir::plan {

// Builds a plan from the bottom up. Each valley of the skyline takes the first item, in a given
// order, that lies within its stretch of time; if there is none, it is filled in. Gaps go unused.
// Its time is nearly linear however many items are live together, so it makes the first plan.
class Skyline {
 public:
  Skyline(const Problem& problem, Effort& effort);

  // Nothing if the effort runs out, unless it must finish.
  std::optional<Offsets> Pack(std::span<const Index> order, bool must_finish = false);

 private:
  // The unplaced items, as points (first, end) in a k-d tree whose leaves hold a few each.
  struct Point {
    Index first;
    Index end;
    Index item;
    Index rank;  // Its place in the order, or kNone once it is placed.
  };
  struct Node {
    Index latest_first = 0;
    Index earliest_end = kNone;
    Point best{0, 0, kNone, kNone};
  };
  struct Step {
    Index first;
    Index end;
    Bytes height;
  };

  void Split(size_t node, unsigned level);
  [[nodiscard]] std::span<Point> PointsUnder(size_t node, unsigned level);
  void Refresh(size_t node);
  void Rank(std::span<const Index> order);
  Index TakeBestWithin(Index first, Index end);

  const Problem& problem_;
  Effort& effort_;
  std::optional<Occupancy> pins_;
  std::vector<Point> points_;
  std::vector<Index> place_of_;  // Each item's index in points_.
  unsigned depth_;
  std::vector<Node> nodes_;
};

}  // namespace memweir::plan

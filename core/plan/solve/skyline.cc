#include "core/plan/solve/skyline.h"

#include <array>
#include <bit>

namespace memweir::plan {
namespace {

constexpr size_t kPointsInLeaf = 8;

}  // namespace

Skyline::Skyline(const Problem& problem, Effort& effort)
    : problem_(problem), effort_(effort), place_of_(problem.size(), kNone) {
  points_.reserve(problem.size());
  for (Index i = 0; i < problem.size(); ++i) {
    const Item& item = problem.items[i];
    if (!item.pinned()) points_.push_back({item.first, item.end, i, kNone});
  }
  if (points_.size() != problem.size()) pins_.emplace(problem, effort);
  depth_ = static_cast<unsigned>(std::bit_width(points_.size() / kPointsInLeaf));
  nodes_.resize(size_t{2} << depth_);
  for (size_t node = 1; node < nodes_.size(); ++node) {
    Split(node, static_cast<unsigned>(std::bit_width(node)) - 1);
  }
  for (Index place = 0; place < points_.size(); ++place) place_of_[points_[place].item] = place;
}

std::span<Skyline::Point> Skyline::PointsUnder(size_t node, unsigned level) {
  const size_t width = kPointsInLeaf << (depth_ - level);
  const size_t first = std::min((node - (size_t{1} << level)) * width, points_.size());
  return {points_.data() + first, std::min(width, points_.size() - first)};
}

void Skyline::Split(size_t node, unsigned level) {
  const std::span<Point> points = PointsUnder(node, level);
  Node& box = nodes_[node];
  Index earliest_first = kNone;
  Index latest_end = 0;
  for (const Point& point : points) {
    box.latest_first = std::max(box.latest_first, point.first);
    box.earliest_end = std::min(box.earliest_end, point.end);
    earliest_first = std::min(earliest_first, point.first);
    latest_end = std::max(latest_end, point.end);
  }
  effort_.Spend(4 * points.size());
  const size_t half = (kPointsInLeaf << (depth_ - level)) / 2;
  if (level == depth_ || points.size() <= half) return;
  const auto axis = box.latest_first - earliest_first >= latest_end - box.earliest_end
                        ? &Point::first
                        : &Point::end;
  std::nth_element(points.data(), points.data() + half, points.data() + points.size(),
                   [axis](const Point& a, const Point& b) {
                     return a.*axis != b.*axis ? a.*axis < b.*axis : a.item < b.item;
                   });
}

void Skyline::Refresh(size_t node) {
  Point& best = nodes_[node].best;
  if (2 * node < nodes_.size()) {
    const Point& left = nodes_[2 * node].best;
    const Point& right = nodes_[2 * node + 1].best;
    best = left.rank < right.rank ? left : right;
    return;
  }
  best = Node().best;
  for (const Point& point : PointsUnder(node, depth_)) {
    if (point.rank < best.rank) best = point;
  }
}

void Skyline::Rank(std::span<const Index> order) {
  for (Index rank = 0; rank < order.size(); ++rank) {
    if (const Index place = place_of_[order[rank]]; place != kNone) points_[place].rank = rank;
  }
  for (size_t node = nodes_.size() - 1; node != 0; --node) Refresh(node);
  effort_.Spend(4 * order.size());
}

Index Skyline::TakeBestWithin(Index first, Index end) {
  Point best = Node().best;
  const auto within = [&](const Point& point) { return point.first >= first && point.end <= end; };
  std::array<size_t, 64> pending;
  pending[0] = 1;
  uint64_t steps = 16 + depth_;
  for (size_t count = 1; count != 0; steps += 2) {
    const size_t node = pending[--count];
    const Node& box = nodes_[node];
    if (box.best.rank >= best.rank || box.latest_first < first || box.earliest_end > end) continue;
    if (within(box.best)) {
      best = box.best;
    } else if (2 * node < nodes_.size()) {
      const bool left_is_better = nodes_[2 * node].best.rank == box.best.rank;
      pending[count++] = 2 * node + (left_is_better ? 1 : 0);
      pending[count++] = 2 * node + (left_is_better ? 0 : 1);
    } else {
      for (const Point& point : PointsUnder(node, depth_)) {
        if (point.rank < best.rank && within(point)) best = point;
      }
      steps += kPointsInLeaf;
    }
  }
  effort_.Spend(steps);
  if (best.rank == kNone) return kNone;
  const Index place = place_of_[best.item];
  points_[place].rank = kNone;
  for (size_t node = (size_t{1} << depth_) + place / kPointsInLeaf;
       node != 0 && nodes_[node].best.rank == best.rank; node /= 2) {
    Refresh(node);
  }
  return best.item;
}

std::optional<Offsets> Skyline::Pack(std::span<const Index> order, bool must_finish) {
  Rank(order);
  Offsets offsets;
  offsets.reserve(problem_.size());
  for (const Item& item : problem_.items) offsets.push_back(item.pin);

  // The result is the same in whatever order the valleys are taken, so take the leftmost. The steps
  // behind it descend towards it, and both stacks end in a wall.
  std::vector<Step> behind{{0, 0, kNoLimit}};
  std::vector<Step> ahead{{0, 0, kNoLimit}, {0, problem_.sections, 0}};
  for (size_t left = points_.size(); left != 0;) {
    if (!must_finish && effort_.exhausted()) return std::nullopt;
    Step step = ahead.back();
    ahead.pop_back();
    if (behind.back().height <= step.height) {
      if (behind.back().height < step.height) {
        ahead.push_back(step);
        step.end = step.first;
      }
      ahead.push_back({behind.back().first, step.end, behind.back().height});
      behind.pop_back();
    } else if (ahead.back().height == step.height) {
      ahead.back().first = step.first;
    } else if (ahead.back().height < step.height) {
      behind.push_back(step);
    } else if (const Index i = TakeBestWithin(step.first, step.end); i != kNone) {
      const Item& item = problem_.items[i];
      offsets[i] = pins_ ? pins_->LowestFit(item, step.height) : problem_.Settle(item, step.height);
      if (item.end < step.end) ahead.push_back({item.end, step.end, step.height});
      ahead.push_back({item.first, item.end, offsets[i] + item.size});
      if (step.first < item.first) ahead.push_back({step.first, item.first, step.height});
      --left;
    } else {
      step.height = std::min(behind.back().height, ahead.back().height);
      ahead.push_back(step);
    }
  }
  return offsets;
}

}  // namespace memweir::plan

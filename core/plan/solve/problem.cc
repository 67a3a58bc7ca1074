#include "core/plan/solve/problem.h"

#include <numeric>

#include "core/plan/sorting.h"

namespace memweir::plan {

Bytes Problem::SettleInRoom(const Item& item, Bytes least) const {
  const auto start = [&](const Bytes* wall) { return wall == walls.data() ? 0 : wall[-1]; };
  const Bytes* const last = walls.data() + walls.size();
  const Bytes* wall = std::partition_point(walls.data(), last, [&](const Bytes& end) {
    return end <= least || end - start(&end) < item.size;
  });
  for (;; ++wall) {
    const Bytes offset = start(wall) + RoundUp(SaturatingSub(least, start(wall)), item.alignment);
    if (wall == last || offset + item.size <= *wall) return offset;
  }
}

Bytes Problem::Grain() const {
  Bytes grain = 0;
  for (const Item& item : items) grain = std::gcd(grain, item.alignment);
  const bool anchored =
      std::ranges::all_of(pieces, [](const Piece& piece) { return piece.from == 0; });
  return grain != 0 && anchored && walls.empty() ? grain : 1;
}

std::vector<Bytes> Problem::Loads(Bytes grain) const {
  std::vector<Bytes> loads(sections + 1);
  for (const Piece& piece : pieces) {
    const Bytes size = RoundUp(piece.to - piece.from, grain);
    loads[piece.first] += size;
    loads[piece.end] -= size;
  }
  loads.pop_back();
  for (Index section = 1; section < sections; ++section) loads[section] += loads[section - 1];
  return loads;
}

std::vector<Bytes> Problem::Overhangs(Bytes grain) const {
  if (grain == 1) return std::vector<Bytes>(sections);
  std::vector<Bytes> tree(size_t{2} * sections);
  for (const Piece& piece : pieces) {
    ForEachNodeOver(sections, piece.first, piece.end, [&](size_t node) {
      tree[node] = std::max(tree[node], RoundUp(piece.to, grain) - piece.to);
    });
  }
  for (size_t node = 2; node < tree.size(); ++node)
    tree[node] = std::max(tree[node], tree[node / 2]);
  return {tree.begin() + sections, tree.end()};
}

Bytes Problem::LowerBound() const {
  const Bytes grain = Grain();
  const std::vector<Bytes> loads = Loads(grain);
  const std::vector<Bytes> overhangs = Overhangs(grain);
  Bytes bound = 0;
  for (Index section = 0; section < sections; ++section) {
    bound = std::max(bound, loads[section] - overhangs[section]);
  }
  for (const Item& item : items)
    bound = std::max(bound, (item.pinned() ? item.pin : 0) + item.size);
  return bound;
}

Bytes Problem::Height(const Offsets& offsets) const {
  Bytes height = 0;
  for (Index i = 0; i < size(); ++i) height = std::max(height, offsets[i] + items[i].size);
  return height;
}

Problem Problem::Subset(std::span<const Index> chosen) const {
  ProblemBuilder builder;
  std::vector<Use> uses;
  for (const Index i : chosen) {
    uses.clear();
    for (const Piece& piece : PiecesOf(items[i])) {
      uses.push_back({piece.first, piece.end, piece.from, piece.to - piece.from});
    }
    builder.Add(items[i], uses);
  }
  Problem subset = builder.Finish();
  subset.walls = walls;
  return subset;
}

void Solution::Offer(const Problem& problem, const Offsets& plan) {
  const Bytes reached = problem.Height(plan);
  if (reached >= height) return;
  offsets = plan;
  height = reached;
}

void ProblemBuilder::Add(Item item, std::span<const Use> uses) {
  item.first_piece = static_cast<Index>(problem_.pieces.size());
  item.piece_count = static_cast<Index>(uses.size());
  problem_.items.push_back(item);
  for (const Use& use : uses) {
    problem_.pieces.push_back({.from = use.offset, .to = use.offset + use.size});
    lowers_.push_back(TimeKey(use.lower));
    uppers_.push_back(TimeKey(use.upper));
  }
}

Problem ProblemBuilder::Finish() {
  const std::vector<Index> starts = Ascending(lowers_);
  size_t started = 0;
  // A section is complete when a piece ends and another has started since the last end.
  for (const Index ending : Ascending(uppers_)) {
    const size_t before = started;
    for (; started < starts.size() && lowers_[starts[started]] < uppers_[ending]; ++started) {
      problem_.pieces[starts[started]].first = problem_.sections;
    }
    if (started != before) ++problem_.sections;
    problem_.pieces[ending].end = problem_.sections;
  }
  for (Item& item : problem_.items) {
    item.first = problem_.PiecesOf(item).front().first;
    item.end = problem_.PiecesOf(item).back().end;
  }
  return std::move(problem_);
}

RangeMaximum::RangeMaximum(const std::vector<Bytes>& values) : tree_(values.size()) {
  tree_.insert(tree_.end(), values.begin(), values.end());
  for (size_t node = values.size(); node-- > 1;) {
    tree_[node] = std::max(tree_[2 * node], tree_[2 * node + 1]);
  }
}

Bytes RangeMaximum::Of(Index first, Index end) const {
  Bytes most = 0;
  ForEachNodeOver(tree_.size() / 2, first, end,
                  [&](size_t node) { most = std::max(most, tree_[node]); });
  return most;
}

}  // namespace memweir::plan

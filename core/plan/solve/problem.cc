#include "core/plan/solve/problem.h"

#include <algorithm>

#include "core/plan/sorting.h"

namespace memweir::plan {

std::vector<Bytes> Problem::Loads() const {
  std::vector<Bytes> loads(sections + 1);
  for (const Piece& piece : pieces) {
    loads[piece.first] += piece.to - piece.from;
    loads[piece.end] -= piece.to - piece.from;
  }
  loads.pop_back();
  for (Index section = 1; section < sections; ++section) loads[section] += loads[section - 1];
  return loads;
}

Bytes Problem::LowerBound() const {
  Bytes bound = 0;
  for (const Bytes load : Loads()) bound = std::max(bound, load);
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
  return builder.Finish();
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
  const size_t leaves = tree_.size() / 2;
  Bytes most = 0;
  for (size_t left = leaves + first, right = leaves + end; left < right; left /= 2, right /= 2) {
    if (left % 2 != 0) most = std::max(most, tree_[left++]);
    if (right % 2 != 0) most = std::max(most, tree_[--right]);
  }
  return most;
}

}  // namespace memweir::plan

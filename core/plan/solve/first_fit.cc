#include "core/plan/solve/first_fit.h"

#include <bit>

namespace memweir::plan {

Occupancy::Occupancy(const Problem& problem, Effort& effort)
    : problem_(problem),
      effort_(effort),
      leaves_(std::bit_ceil(size_t{problem.sections})),
      nodes_(2 * leaves_) {
  effort.Spend(8 * leaves_);
  for (const Item& item : problem.items) {
    if (item.pinned()) Take(item, item.pin);
  }
}

template <class Visitor>
void Occupancy::ForEachNode(const Piece& piece, const Visitor& visit) {
  const size_t first = leaves_ + piece.first;
  const size_t end = leaves_ + piece.end;
  ForEachNodeOver(leaves_, piece.first, piece.end, [&](size_t node) { visit(nodes_[node], true); });
  for (unsigned level = 1; (first >> level) != 0; ++level) {
    const size_t left = first >> level;
    const size_t right = (end - 1) >> level;
    const bool cut_left = left << level != first;
    const bool cut_right = (right + 1) << level != end;
    if (cut_left) visit(nodes_[left], false);
    if (cut_right && (right != left || !cut_left)) visit(nodes_[right], false);
  }
}

void Occupancy::Insert(Ranges& ranges, Range range) {
  auto first = ranges.end();
  if (!ranges.empty() && ranges.back().to >= range.from) {
    first = std::partition_point(ranges.begin(), ranges.end(),
                                 [&](const Range& other) { return other.to < range.from; });
  }
  auto last = first;
  for (; last != ranges.end() && last->from <= range.to; ++last) {
    range = {std::min(range.from, last->from), std::max(range.to, last->to)};
  }
  effort_.Spend(8 + (last - first == 1 ? 0 : static_cast<uint64_t>(ranges.end() - last) / 8));
  if (first == last) {
    ranges.insert(first, range);
  } else {
    *first = range;
    ranges.erase(first + 1, last);
  }
}

void Occupancy::Take(const Item& item, Bytes offset) {
  for (const Piece& piece : problem_.PiecesOf(item)) {
    const Range range{offset + piece.from, offset + piece.to};
    ForEachNode(piece, [&](Node& node, bool covered) {
      if (covered && &node < &nodes_[leaves_]) Insert(node.throughout, range);
      Insert(node.somewhere, range);
    });
  }
}

Bytes Occupancy::LowestFit(const Item& item, Bytes least) {
  cursors_.clear();
  for (const Piece& piece : problem_.PiecesOf(item)) {
    ForEachNode(piece, [&](const Node& node, bool covered) {
      const Ranges& ranges = covered ? node.somewhere : node.throughout;
      if (!ranges.empty()) cursors_.push_back({ranges.data(), &ranges.back() + 1, &piece});
    });
  }
  Bytes offset = problem_.Settle(item, least);
  uint64_t steps = 16;
  for (Bytes before = kNoLimit; before != offset;) {
    before = offset;
    steps += cursors_.size();
    for (Cursor& cursor : cursors_) {
      const Piece& piece = *cursor.piece;
      for (; cursor.next != cursor.end && cursor.next->from < offset + piece.to; ++cursor.next) {
        if (cursor.next->to > offset + piece.from)
          offset = problem_.Settle(item, cursor.next->to - piece.from);
        ++steps;
      }
    }
  }
  effort_.Spend(steps);
  return offset;
}

std::optional<Offsets> FirstFit(const Problem& problem, std::span<const Index> order,
                                Effort& effort) {
  Occupancy occupancy(problem, effort);
  Offsets offsets;
  offsets.reserve(problem.size());
  for (const Item& item : problem.items) offsets.push_back(item.pin);
  for (const Index i : order) {
    if (effort.exhausted()) return std::nullopt;
    const Item& item = problem.items[i];
    if (item.pinned()) continue;
    offsets[i] = occupancy.LowestFit(item, 0);
    occupancy.Take(item, offsets[i]);
  }
  return offsets;
}

}  // namespace memweir::plan

#pragma once

#include <optional>

#include "core/plan/solve/effort.h"
#include "core/plan/solve/problem.h"

namespace memweir::plan {

// The bytes that placed items take, by section: a segment tree over time whose nodes hold merged
// ranges, so that a stack of a thousand items is stepped over as one.
class Occupancy {
 public:
  // It starts with the pinned items.
  Occupancy(const Problem& problem, Effort& effort);

  // The lowest aligned offset from `least` on at which the item meets no other.
  Bytes LowestFit(const Item& item, Bytes least);
  void Take(const Item& item, Bytes offset);

 private:
  struct Range {
    Bytes from;
    Bytes to;
  };
  using Ranges = std::vector<Range>;
  struct Node {
    Ranges throughout;  // Taken in all of its sections.
    Ranges somewhere;   // Taken in any, by pieces that are listed here or further down.
  };
  struct Cursor {
    const Range* next;
    const Range* end;
    const Piece* piece;
  };

  // Visits the nodes that the piece covers exactly, and those above them.
  template <class Visitor>
  void ForEachNode(const Piece& piece, const Visitor& visit);
  void Insert(Ranges& ranges, Range range);

  const Problem& problem_;
  Effort& effort_;
  size_t leaves_;
  std::vector<Node> nodes_;
  std::vector<Cursor> cursors_;
};

// Gives each item in turn the lowest offset that is free; the order may leave out pinned ones.
// Nothing if the effort runs out.
std::optional<Offsets> FirstFit(const Problem& problem, std::span<const Index> order,
                                Effort& effort);

}  // namespace memweir::plan

#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/plan/program.h"

namespace memweir::plan {

// `multiple` need not be a power of two.
constexpr Bytes RoundUp(Bytes value, Bytes multiple) {
  return multiple == 1 ? value : (value + multiple - 1) / multiple * multiple;
}

// In the sections [first, end), an item needs its bytes [from, to).
struct Piece {
  Index first = 0;
  Index end = 0;
  Bytes from = 0;
  Bytes to = 0;

  [[nodiscard]] bool Meets(const Piece& other) const {
    return first < other.end && other.first < end;
  }
};

struct Item {
  Bytes size = 0;
  Bytes alignment = 1;
  Bytes pin = kUnpinned;
  Index first = 0;  // The sections of its pieces and of the gaps between them.
  Index end = 0;
  Index first_piece = 0;
  Index piece_count = 0;

  [[nodiscard]] bool pinned() const { return pin != kUnpinned; }
};

using Offsets = std::vector<Bytes>;

// Items to be given offsets in one arena. Each has at least one piece. Time is cut into sections,
// one for each largest set of pieces that are live together: no other moment constrains anything.
struct Problem {
  std::vector<Item> items;
  std::vector<Piece> pieces;
  Index sections = 0;
  // Offsets that no item may straddle, and from which alignment counts anew. They end the rooms
  // that lie beneath the arena proper, smallest first.
  std::vector<Bytes> walls;

  [[nodiscard]] Index size() const { return static_cast<Index>(items.size()); }
  [[nodiscard]] std::span<const Piece> PiecesOf(const Item& item) const {
    return {pieces.data() + item.first_piece, item.piece_count};
  }
  // It needs all of its bytes throughout.
  [[nodiscard]] bool IsPlain(const Item& item) const {
    const Piece& piece = pieces[item.first_piece];
    return item.piece_count == 1 && piece.to - piece.from == item.size;
  }
  // The lowest offset from `least` on that its alignment and the walls allow an item.
  [[nodiscard]] Bytes Settle(const Item& item, Bytes least) const {
    return walls.empty() ? RoundUp(least, item.alignment) : SettleInRoom(item, least);
  }
  // What every offset is a multiple of, so that each piece in effect ends at one too.
  [[nodiscard]] Bytes Grain() const;
  // The live bytes in each section, each piece rounded up to the grain.
  [[nodiscard]] std::vector<Bytes> Loads(Bytes grain = 1) const;
  // For each section, the most of that rounding that the topmost piece can do without.
  [[nodiscard]] std::vector<Bytes> Overhangs(Bytes grain) const;
  // What the loads, the largest item and the pins show without any search.
  [[nodiscard]] Bytes LowerBound() const;
  [[nodiscard]] Bytes Height(const Offsets& offsets) const;
  // The same items in the order given, with sections of their own.
  [[nodiscard]] Problem Subset(std::span<const Index> chosen) const;

 private:
  [[nodiscard]] Bytes SettleInRoom(const Item& item, Bytes least) const;
};

// The best plan so far.
struct Solution {
  Offsets offsets;
  Bytes height = kNoLimit;
  Bytes bound = 0;  // Proven: no plan is lower.

  void Offer(const Problem& problem, const Offsets& plan);
};

struct Goal {
  Bytes enough = 0;  // A lower plan than this gains nothing.
  // The only question is whether that can be reached.
  bool is_capacity = false;

  [[nodiscard]] Bytes Target(Bytes bound) const { return std::max(enough, bound); }
  [[nodiscard]] bool Settled(Bytes height, Bytes bound) const {
    return height <= Target(bound) || (is_capacity && bound > enough);
  }
  [[nodiscard]] bool Settled(const Solution& best) const {
    return Settled(best.height, best.bound);
  }
};

class ProblemBuilder {
 public:
  // `uses` is not empty, and in order of time.
  void Add(Item item, std::span<const Use> uses);
  Problem Finish();

 private:
  Problem problem_;
  std::vector<uint64_t> lowers_;
  std::vector<uint64_t> uppers_;
};

// Visits the nodes that cover [first, end) in a segment tree whose root is node 1.
template <class Visitor>
void ForEachNodeOver(size_t leaves, Index first, Index end, const Visitor& visit) {
  for (size_t left = leaves + first, right = leaves + end; left < right; left /= 2, right /= 2) {
    if (left % 2 != 0) visit(left++);
    if (right % 2 != 0) visit(--right);
  }
}

// The largest value in any stretch of sections.
class RangeMaximum {
 public:
  explicit RangeMaximum(const std::vector<Bytes>& values);
  [[nodiscard]] Bytes Of(Index first, Index end) const;

 private:
  std::vector<Bytes> tree_;
};

}  // namespace memweir::plan

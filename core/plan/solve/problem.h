#pragma once

#include <span>
#include <vector>

#include "core/plan/program.h"

namespace memweir::plan {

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
  [[nodiscard]] Bytes Align(Bytes offset) const {
    return alignment == 1 ? offset : (offset + alignment - 1) / alignment * alignment;
  }
};

using Offsets = std::vector<Bytes>;

// Items to be given offsets in one arena. Each has at least one piece. Time is cut into sections,
// one for each largest set of pieces that are live together: no other moment constrains anything.
struct Problem {
  std::vector<Item> items;
  std::vector<Piece> pieces;
  Index sections = 0;

  [[nodiscard]] Index size() const { return static_cast<Index>(items.size()); }
  [[nodiscard]] std::span<const Piece> PiecesOf(const Item& item) const {
    return {pieces.data() + item.first_piece, item.piece_count};
  }
  // The live bytes in each section.
  [[nodiscard]] std::vector<Bytes> Loads() const;
  // What the loads, the largest item and the pins show without any search.
  [[nodiscard]] Bytes LowerBound() const;
  [[nodiscard]] Bytes Height(const Offsets& offsets) const;
  // The same items in the order given, with sections of their own.
  [[nodiscard]] Problem Subset(std::span<const Index> chosen) const;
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

// The largest value in any stretch of sections.
class RangeMaximum {
 public:
  explicit RangeMaximum(const std::vector<Bytes>& values);
  [[nodiscard]] Bytes Of(Index first, Index end) const;

 private:
  std::vector<Bytes> tree_;
};

}  // namespace memweir::plan

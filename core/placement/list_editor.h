#pragma once

#include <algorithm>
#include <utility>

#include "core/placement/size_bins.h"

namespace memweir {

// Unused records, chained through `above`.
struct Spares {
  RangeId first = 0;
  uint32_t count = 0;

  RangeId Take(const Range* records) noexcept {
    --count;
    return std::exchange(first, records[first].above);
  }
  void Return(Range* records, RangeId id) noexcept {
    ++count;
    records[id].above = std::exchange(first, id);
  }
};

// Returns the upper part, whose list is for the caller to set. One record.
[[gnu::always_inline]] inline RangeId SplitRange(Range* records, Spares& spares, RangeId id,
                                                 Bytes lower_size) noexcept {
  const RangeId upper_id = spares.Take(records);
  Range& lower = records[id];
  Range& upper = records[upper_id];
  const RangeId beyond = std::exchange(lower.above, upper_id);
  upper.address = lower.address + lower_size;
  upper.size = std::exchange(lower.size, lower_size) - lower_size;
  upper.arena = lower.arena;
  upper.kind = lower.kind;
  upper.below = id;
  upper.above = beyond;
  records[beyond].below = upper_id;
  return upper_id;
}

// The splitting and merging behind Placement, on one free list. It is made for a single call, so
// that the compiler keeps its members in registers instead of loading them after each store.
//
// Editors may work at the same time if they have their own list, spares and scratch record, and a
// taken range stands between their ranges.
class ListEditor {
 public:
  // `scratch` is a taken record that absorbs writes to "nothing next", which saves a branch.
  ListEditor(Range* records, SizeBins& bins, ListId list, Spares& spares, RangeId scratch)
      : records_(records), bins_(bins), list_(list), spares_(spares), scratch_(scratch) {}

  // Takes the lowest `size` bytes of a free range, which keep its id. One record.
  [[gnu::always_inline]] void TakeLowest(RangeId id, Bytes size) const noexcept {
    Range& range = records_[id];
    range.list = kTaken;
    Unlist(range);
    if (range.size != size) Enlist(Split(id, size), range.vacancy.point);
  }

  // Frees a taken range. Returns the range that it has merged into. A larger neighbour with an
  // earlier point stays apart, or a little churn would keep all of it from ever retiring.
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  [[gnu::always_inline]] RangeId PutBack(RangeId id, uint64_t point) const noexcept {
    const RangeId below = records_[id].below;
    const RangeId above = records_[id].above;
    const auto merges = [&](const Range& other) {
      return other.list == list_ &&
             (other.vacancy.point >= point || other.size <= records_[id].size);
    };
    if (merges(records_[above])) {
      point = std::max(point, records_[above].vacancy.point);
      Unlist(records_[above]);
      Join(id, above);
    }
    if (merges(records_[below])) {
      point = std::max(point, records_[below].vacancy.point);
      Unlist(records_[below]);
      Join(below, id);
      id = below;
    }
    Enlist(id, point);
    return id;
  }

  [[nodiscard, gnu::always_inline]] RangeId Split(RangeId id, Bytes lower_size) const noexcept {
    return SplitRange(records_, spares_, id, lower_size);
  }

  [[gnu::always_inline]] void Join(RangeId lower_id, RangeId upper_id) const noexcept {
    const RangeId beyond = records_[upper_id].above;
    records_[lower_id].size += records_[upper_id].size;
    records_[lower_id].above = beyond;
    records_[beyond].below = lower_id;
    spares_.Return(records_, upper_id);
  }

  [[gnu::always_inline]] void Enlist(RangeId id, uint64_t point) const noexcept {
    Range& range = records_[id];
    const unsigned bin = SizeBins::BinOf(range.size);
    const RangeId next = bins_.Push(bin, id);
    range.list = list_;
    range.vacancy = {.previous = 0, .next = next, .point = point, .bin = bin};
    records_[next != 0 ? next : scratch_].vacancy.previous = id;
  }

  [[gnu::always_inline]] void Unlist(const Range& range) const noexcept {
    const RangeId previous = range.vacancy.previous;
    const RangeId next = range.vacancy.next;
    records_[next != 0 ? next : scratch_].vacancy.previous = previous;
    if (previous != 0) {
      records_[previous].vacancy.next = next;
    } else {
      bins_.Pop(range.vacancy.bin, next);
    }
  }

 private:
  Range* records_;
  SizeBins& bins_;
  ListId list_;
  Spares& spares_;
  RangeId scratch_;
};

}  // namespace memweir

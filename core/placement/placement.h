#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "core/placement/range.h"
#include "core/placement/size_bins.h"

namespace memweir {

// Divides spans of addresses by segregated fit, in constant time. No locks and no drivers.
//
// A free range is in one of several lists, and merges only with neighbours in the same list: that
// is how the pool keeps one stream's frees, idle memory and unmapped addresses apart.
//
// Only Reserve and NewList allocate or throw, and they invalidate references to records. Every
// other call says how many reserved records it uses up, if any.
class Placement {
 public:
  Placement();

  void Reserve(size_t records) {
    if (spare_count_ < records) [[unlikely]] {
      AddRecords(records);
    }
  }

  ListId NewList();
  void DropList(ListId list) noexcept;  // It is empty.

  Range& operator[](RangeId id) { return ranges_[id]; }
  const Range& operator[](RangeId id) const { return ranges_[id]; }
  [[nodiscard]] size_t record_count() const { return ranges_.size(); }

  // A taken range with no neighbours. One record.
  RangeId AddSpan(Address address, Bytes size, uint8_t arena) noexcept {
    const RangeId id = TakeRecord();
    Range& range = ranges_[id];
    range.address = address;
    range.size = size;
    range.below = range.above = 0;
    range.list = kTaken;
    range.arena = arena;
    return id;
  }

  // The range is taken and has no neighbours.
  void RemoveSpan(RangeId id) noexcept { ReturnRecord(id); }

  // Nearly the best fit, or 0. It may overlook a range that only just fits.
  [[nodiscard]] RangeId Find(ListId list, Bytes size, Bytes alignment) const noexcept {
    const SizeBins& bins = *lists_[list];
    const unsigned bin = SizeBins::BinOf(size);
    RangeId best = 0;
    Bytes best_size = kNoLimit;
    RangeId id = bins.head(bin);
    for (int probe = 0; id != 0 && probe < kProbes; ++probe, id = ranges_[id].vacancy.next) {
      const Range& range = ranges_[id];
      if (range.size >= best_size || !range.Holds(size, alignment)) continue;
      if (range.size == size) return id;
      best = id;
      best_size = range.size;
    }
    if (best != 0) return best;
    const unsigned roomy =
        alignment > kQuantum ? SizeBins::BinOf(size + alignment - kQuantum) : bin;
    return bins.head(bins.FirstFrom(roomy + 1));
  }

  // The best fit, or 0 only if nothing fits. Its time grows with the list, so it is for a miss.
  [[nodiscard]] RangeId FindThoroughly(ListId list, Bytes size, Bytes alignment) const noexcept;

  // Takes part of a free range. What is left below keeps the id. Two records.
  RangeId Carve(RangeId id, Address address, Bytes size) noexcept {
    Range& range = ranges_[id];
    const ListId list = range.list;
    const uint64_t point = range.vacancy.point;
    Unlist(range);
    if (address != range.address) [[unlikely]] {
      const RangeId upper = Split(id, address - range.address);
      Enlist(id, list, point);
      id = upper;
    }
    if (ranges_[id].size != size) Enlist(Split(id, size), list, point);
    ranges_[id].list = kTaken;
    return id;
  }

  // Takes the lowest aligned part of a free range that holds it. Two records.
  RangeId CarveAligned(RangeId id, Bytes size, Bytes alignment) noexcept {
    return Carve(id, AlignUp(ranges_[id].address, alignment), size);
  }

  RangeId TakeWhole(RangeId id) noexcept {
    return Carve(id, ranges_[id].address, ranges_[id].size);
  }

  // Frees a taken range. Returns the range that it has merged into.
  RangeId PutBack(RangeId id, ListId list, uint64_t point = 0) noexcept {
    const RangeId below = ranges_[id].below;
    const RangeId above = ranges_[id].above;
    if (ranges_[above].list == list) {
      point = std::max(point, ranges_[above].vacancy.point);
      Unlist(ranges_[above]);
      Join(id, above);
    }
    if (ranges_[below].list == list) {
      point = std::max(point, ranges_[below].vacancy.point);
      Unlist(ranges_[below]);
      Join(below, id);
      id = below;
    }
    Enlist(id, list, point);
    return id;
  }

  // Visits free ranges from the bin of `least` upwards. The visitor may move the range that it is
  // given to another list, and nothing else in this one.
  template <class Visitor>
  void ForEach(ListId list, Bytes least, const Visitor& visit) const {
    const SizeBins& bins = *lists_[list];
    for (unsigned bin = bins.FirstFrom(SizeBins::BinOf(least)); bin != SizeBins::kEnd;
         bin = bins.FirstFrom(bin + 1)) {
      for (RangeId id = bins.head(bin); id != 0;) {
        const RangeId next = ranges_[id].vacancy.next;
        visit(id);
        id = next;
      }
    }
  }

  [[nodiscard]] Bytes TotalBytes(ListId list) const noexcept;
  [[nodiscard]] Bytes LargestBytes(ListId list) const noexcept;

  // Empty if all is well.
  [[nodiscard]] std::string FirstBrokenInvariant() const;

 private:
  static constexpr int kProbes = 6;

  void AddRecords(size_t records);

  RangeId TakeRecord() noexcept {
    const RangeId id = spare_;
    spare_ = ranges_[id].above;
    --spare_count_;
    return id;
  }

  void ReturnRecord(RangeId id) noexcept {
    ranges_[id].above = spare_;
    spare_ = id;
    ++spare_count_;
  }

  // Returns the upper part.
  RangeId Split(RangeId id, Bytes lower_size) noexcept {
    const RangeId upper_id = TakeRecord();
    Range& lower = ranges_[id];
    Range& upper = ranges_[upper_id];
    upper.address = lower.address + lower_size;
    upper.size = lower.size - lower_size;
    upper.arena = lower.arena;
    upper.below = id;
    upper.above = lower.above;
    ranges_[lower.above].below = upper_id;
    lower.above = upper_id;
    lower.size = lower_size;
    return upper_id;
  }

  void Join(RangeId lower_id, RangeId upper_id) noexcept {
    Range& lower = ranges_[lower_id];
    const Range& upper = ranges_[upper_id];
    lower.size += upper.size;
    lower.above = upper.above;
    ranges_[upper.above].below = lower_id;
    ReturnRecord(upper_id);
  }

  void Enlist(RangeId id, ListId list, uint64_t point) noexcept {
    Range& range = ranges_[id];
    const RangeId next = lists_[list]->Push(SizeBins::BinOf(range.size), id);
    range.list = list & 0xFFFFFFU;
    range.vacancy = {.previous = 0, .next = next, .point = point};
    ranges_[next].vacancy.previous = id;
  }

  void Unlist(const Range& range) noexcept {
    const Vacancy links = range.vacancy;
    ranges_[links.next].vacancy.previous = links.previous;
    if (links.previous != 0) {
      ranges_[links.previous].vacancy.next = links.next;
    } else {
      lists_[range.list]->Pop(SizeBins::BinOf(range.size), links.next);
    }
  }

  // Record 0 is always taken and absorbs writes to "no neighbour", which saves the branches.
  std::vector<Range> ranges_;
  RangeId spare_ = 0;  // Unused records, chained through `above`.
  size_t spare_count_ = 0;
  std::vector<std::unique_ptr<SizeBins>> lists_;
  std::vector<ListId> dropped_lists_;
};

}  // namespace memweir

#pragma once

#include <algorithm>
#include <memory>
#include <memory_resource>
#include <string>
#include <utility>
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
  explicit Placement(std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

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
  RangeId AddSpan(Address address, Bytes size, uint8_t arena, uint8_t kind = 0) noexcept {
    const RangeId id = TakeRecord(ranges_.data());
    Range& range = ranges_[id];
    range.address = address;
    range.size = size;
    range.below = range.above = 0;
    range.list = kTaken;
    range.arena = arena;
    range.kind = kind;
    return id;
  }

  // The range is taken and has no neighbours.
  void RemoveSpan(RangeId id) noexcept { ReturnRecord(ranges_.data(), id); }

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
    if (address != ranges_[id].address) [[unlikely]] {
      id = SplitFree(id, address - ranges_[id].address);
    }
    Range* const records = ranges_.data();
    Range& range = records[id];
    const ListId list = std::exchange(range.list, kTaken);
    SizeBins& bins = *lists_[list];
    Unlist(records, bins, range);
    if (range.size != size) {
      const RangeId rest = Split(records, id, size);
      Enlist(records, bins, rest, list, range.vacancy.point);
    }
    return id;
  }

  // Takes the lowest aligned part of a free range that holds it. Two records.
  RangeId CarveAligned(RangeId id, Bytes size, Bytes alignment) noexcept {
    return Carve(id, AlignUp(ranges_[id].address, alignment), size);
  }

  RangeId TakeWhole(RangeId id) noexcept {
    return Carve(id, ranges_[id].address, ranges_[id].size);
  }

  // Frees a taken range. Returns the range that it has merged into. A larger neighbour with an
  // earlier point stays apart, or a little churn would keep all of it from ever retiring.
  RangeId PutBack(RangeId id, ListId list, uint64_t point = 0) noexcept {
    Range* const records = ranges_.data();
    SizeBins& bins = *lists_[list];
    const RangeId below = records[id].below;
    const RangeId above = records[id].above;
    const auto merges = [&](const Range& other) {
      return other.list == list && (other.vacancy.point >= point || other.size <= records[id].size);
    };
    if (merges(records[above])) {
      point = std::max(point, records[above].vacancy.point);
      Unlist(records, bins, records[above]);
      Join(records, id, above);
    }
    if (merges(records[below])) {
      point = std::max(point, records[below].vacancy.point);
      Unlist(records, bins, records[below]);
      Join(records, below, id);
      id = below;
    }
    Enlist(records, bins, id, list, point);
    return id;
  }

  // Merges a free range with the free one above it, whatever their lists and points.
  RangeId MergeUp(RangeId id, ListId list) noexcept;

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
  [[nodiscard]] const char* BrokenInvariantOf(RangeId id) const;

  RangeId SplitFree(RangeId id, Bytes lower_size) noexcept;

  // These take the records' address, which the compiler would otherwise reload after each store.
  RangeId TakeRecord(const Range* records) noexcept {
    --spare_count_;
    return std::exchange(spare_, records[spare_].above);
  }

  void ReturnRecord(Range* records, RangeId id) noexcept {
    ++spare_count_;
    records[id].above = std::exchange(spare_, id);
  }

  // Returns the upper part.
  RangeId Split(Range* records, RangeId id, Bytes lower_size) noexcept {
    const RangeId upper_id = TakeRecord(records);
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

  void Join(Range* records, RangeId lower_id, RangeId upper_id) noexcept {
    const RangeId beyond = records[upper_id].above;
    records[lower_id].size += records[upper_id].size;
    records[lower_id].above = beyond;
    records[beyond].below = lower_id;
    ReturnRecord(records, upper_id);
  }

  static void Enlist(Range* records, SizeBins& bins, RangeId id, ListId list,
                     uint64_t point) noexcept {
    Range& range = records[id];
    const unsigned bin = SizeBins::BinOf(range.size);
    const RangeId next = bins.Push(bin, id);
    range.list = list;
    range.vacancy = {.previous = 0, .next = next, .point = point, .bin = bin};
    records[next].vacancy.previous = id;
  }

  static void Unlist(Range* records, SizeBins& bins, const Range& range) noexcept {
    const RangeId previous = range.vacancy.previous;
    const RangeId next = range.vacancy.next;
    records[next].vacancy.previous = previous;
    if (previous != 0) {
      records[previous].vacancy.next = next;
    } else {
      bins.Pop(range.vacancy.bin, next);
    }
  }

  // Record 0 is always taken and absorbs writes to "no neighbour", which saves the branches.
  std::pmr::vector<Range> ranges_;
  RangeId spare_ = 0;  // Unused records, chained through `above`.
  size_t spare_count_ = 0;
  std::vector<std::unique_ptr<SizeBins>> lists_;
  std::vector<ListId> dropped_lists_;
};

}  // namespace memweir

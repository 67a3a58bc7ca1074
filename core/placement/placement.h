#pragma once

#include <algorithm>
#include <memory>
#include <memory_resource>
#include <string>
#include <utility>
#include <vector>

#include "core/placement/list_editor.h"

namespace memweir {

// Divides spans of addresses by segregated fit, in constant time. No locks and no drivers.
//
// A free range is in one of several lists, and merges only with neighbours in the same list: that
// is how the pool keeps one stream's frees, idle memory and unmapped addresses apart.
//
// Only Reserve, Lease and NewList allocate or throw, and they invalidate references to records.
// Every other call says how many reserved records it uses up, if any.
class Placement {
 public:
  explicit Placement(std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

  void Reserve(size_t records) {
    if (spares_.count < records) [[unlikely]] {
      AddRecords(records);
    }
  }

  [[nodiscard]] bool has_spare() const { return spares_.count != 0; }
  // Gives records to an editor that works beside others, and takes back what is left of them.
  void Lease(Spares& spares);
  void EndLease(Spares& spares) noexcept;
  ListEditor Edit(ListId list, Spares& spares, RangeId scratch) noexcept {
    return {ranges_.data(), *lists_[list], list, spares, scratch};
  }

  ListId NewList();
  void DropList(ListId list) noexcept;  // It is empty.

  Range& operator[](RangeId id) { return ranges_[id]; }
  const Range& operator[](RangeId id) const { return ranges_[id]; }
  [[nodiscard]] size_t record_count() const { return record_count_; }

  // A taken range with no neighbours. One record.
  RangeId AddSpan(Address address, Bytes size, uint8_t arena, uint8_t kind = 0) noexcept {
    const RangeId id = spares_.Take(ranges_.data());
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
  void RemoveSpan(RangeId id) noexcept { spares_.Return(ranges_.data(), id); }

  // Nearly the best fit, or 0. It may overlook a range that only just fits.
  [[nodiscard, gnu::always_inline]] RangeId Find(ListId list, Bytes size,
                                                 Bytes alignment) const noexcept {
    const SizeBins& bins = *lists_[list];
    const unsigned bin = SizeBins::BinOf(size);
    RangeId best = 0;
    Bytes best_size = kNoLimit;
    int probes = kProbes;
    for (RangeId id = bins.head(bin); id != 0; id = ranges_[id].vacancy.next) {
      const Range& range = ranges_[id];
      if (range.size == size && range.Holds(size, alignment)) return id;
      if (range.size < best_size && range.Holds(size, alignment)) {
        best = id;
        best_size = range.size;
      }
      if (--probes == 0) break;
    }
    if (best != 0) return best;
    const unsigned roomy =
        alignment > kQuantum ? SizeBins::BinOf(size + alignment - kQuantum) : bin;
    return bins.head(bins.FirstFrom(roomy + 1));
  }

  // The best fit, or 0 only if nothing fits. Its time grows with the list, so it is for a miss.
  [[nodiscard]] RangeId FindThoroughly(ListId list, Bytes size, Bytes alignment) const noexcept;

  // Takes part of a free range. What is left below keeps the id. Two records.
  RangeId Carve(RangeId id, Address address, Bytes size) noexcept;

  // Takes the lowest aligned part of a free range that holds it. Two records, or one at kQuantum.
  RangeId CarveAligned(RangeId id, Bytes size, Bytes alignment) noexcept {
    return CarveAligned(id, size, alignment, ranges_[id].list);
  }
  // A warm call knows the range's list, and need not wait for the record to say.
  [[gnu::always_inline]] RangeId CarveAligned(RangeId id, Bytes size, Bytes alignment,
                                              ListId list) noexcept {
    if (const Bytes padding = ranges_[id].Padding(alignment); padding != 0) [[unlikely]] {
      return Carve(id, ranges_[id].address + padding, size);
    }
    Edit(list).TakeLowest(id, size);
    return id;
  }

  RangeId TakeWhole(RangeId id) noexcept {
    return Carve(id, ranges_[id].address, ranges_[id].size);
  }

  // Frees a taken range, and returns the range that it has merged into: see ListEditor::PutBack.
  RangeId PutBack(RangeId id, ListId list, uint64_t point = 0) noexcept;
  // The same for a warm call.
  [[gnu::always_inline]] void PutBackIdle(RangeId id, ListId list) noexcept {
    Edit(list).PutBack(id, 0);
  }

  // Empty taken ranges on both sides of a taken one, across which nothing merges. Two records.
  struct Fences {
    RangeId lower;
    RangeId upper;
  };
  Fences Fence(RangeId id) noexcept;
  void Unfence(Fences fences) noexcept;

  // Merges a free range with the free one above it, whatever their lists and points.
  RangeId MergeUp(RangeId id, ListId list) noexcept;

  // Visits free ranges from the bin of `least` upwards. The visitor may move the range that it is
  // given to another list, and nothing else in this one.
  template <class Visitor>
  void ForEach(ListId list, Bytes least, const Visitor& visit) const {
    const SizeBins& bins = *lists_[list];
    for (unsigned bin = bins.FirstFrom(SizeBins::BinOf(std::max(least, kQuantum)));
         bin != SizeBins::kEnd; bin = bins.FirstFrom(bin + 1)) {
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
  static constexpr size_t kRecordsAtOnce = 64;
  static constexpr size_t kRecordsInLease = 256;

  void AddRecords(size_t records);
  [[nodiscard]] const char* BrokenInvariantOf(RangeId id) const;

  ListEditor Edit(ListId list) noexcept { return Edit(list, spares_, 0); }
  void RemoveFence(RangeId id) noexcept;

  // Record 0 is always taken and absorbs writes to "no neighbour", which saves the branches.
  std::pmr::vector<Range> ranges_;
  size_t record_count_ = 1;  // Its size, without the division.
  Spares spares_;
  std::vector<std::unique_ptr<SizeBins>> lists_;
  std::vector<ListId> dropped_lists_;
};

}  // namespace memweir

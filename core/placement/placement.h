#pragma once

#include <algorithm>
#include <memory_resource>
#include <string>
#include <utility>
#include <vector>

#include "core/placement/free_list.h"

namespace memweir {

// Divides spans of addresses by segregated fit, in constant time. It has no locks and no drivers.
//
// A free range is in one of several lists, and merges only with neighbours in the same list. That
// keeps one stream's frees, idle memory and unmapped addresses apart.
//
// Only Reserve allocates or throws, and it invalidates references to records. Every other call
// says how many reserved records it uses up, if any.
class Placement {
 public:
  explicit Placement(std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

  [[gnu::always_inline]] void Reserve(size_t records) {
    if (Rarely(spare_count_ < records)) AddRecords(records);
  }

  Range& operator[](RangeId id) { return ranges_[id]; }
  const Range& operator[](RangeId id) const { return ranges_[id]; }
  [[nodiscard]] size_t record_count() const { return record_count_; }

  // Makes a taken range with no neighbours. It uses one record.
  RangeId AddSpan(Address address, Bytes size, Origin origin) noexcept {
    const RangeId id = TakeSpare(ranges_.data());
    Range& range = ranges_[id];
    range.address = address;
    range.size = size;
    range.below = range.above = 0;
    range.list = nullptr;
    range.origin = origin;
    return id;
  }

  // The range is taken and has no neighbours.
  void RemoveSpan(RangeId id) noexcept { ReturnSpare(ranges_.data(), id); }

  // Returns nearly the best fit, or 0. It may overlook a range that only just fits.
  [[nodiscard, gnu::always_inline]] RangeId Find(const FreeList& list, Bytes size,
                                                 Bytes alignment) const noexcept {
    const unsigned bin = FreeList::BinOf(size);
    RangeId best = 0;
    Bytes best_size = kNoLimit;
    int probes = kProbes;
    for (RangeId id = list.head(bin); id != 0; id = ranges_[id].links.next) {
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
        Rarely(alignment > kQuantum) ? FreeList::BinOf(size + alignment - kQuantum) : bin;
    return list.head(list.FirstFrom(roomy + 1));
  }

  // Returns the best fit, or 0 only if nothing fits. Its time grows with the list.
  [[nodiscard]] RangeId FindThoroughly(const FreeList& list, Bytes size,
                                       Bytes alignment) const noexcept;

  // Takes part of a free range. What is left below keeps the id. It uses two records.
  RangeId Carve(RangeId id, Address address, Bytes size) noexcept;

  // Takes the lowest aligned part of a free range that holds it. It uses two records.
  RangeId CarveAligned(RangeId id, Bytes size, Bytes alignment) noexcept {
    return Carve(id, ranges_[id].address + ranges_[id].Padding(alignment), size);
  }
  // The fast path knows the range's list, and so need not wait for the record to say.
  [[gnu::always_inline]] RangeId CarveInline(FreeList& list, RangeId id, Bytes size,
                                             Bytes alignment) noexcept {
    if (Rarely(alignment > kQuantum)) return CarveAligned(id, size, alignment);
    TakeLowest(ranges_.data(), list, id, size);
    return id;
  }

  RangeId TakeWhole(RangeId id) noexcept {
    return Carve(id, ranges_[id].address, ranges_[id].size);
  }

  // Frees a taken range, and returns the range that it has merged into.
  RangeId PutBack(RangeId id, FreeList& list, uint64_t point = 0) noexcept;
  [[gnu::always_inline]] RangeId PutBackInline(RangeId id, FreeList& list,
                                               uint64_t point) noexcept {
    Range* records = ranges_.data();
    const RangeId below = records[id].below;
    const RangeId above = records[id].above;
    const auto merges = [&](const Range& other) {
      if (other.list != &list) return false;
      const bool apart = Rarely(other.size > list.always_merges_up_to) &&
                         other.links.point < point && other.size > records[id].size;
      if (Rarely(apart)) list.has_unmerged = true;
      return !apart;
    };
    if (merges(records[above])) {
      point = std::max(point, records[above].links.point);
      Unlist(records, list, records[above]);
      Join(records, id, above);
    }
    if (merges(records[below])) {
      point = std::max(point, records[below].links.point);
      Unlist(records, list, records[below]);
      Join(records, below, id);
      id = below;
    }
    Enlist(records, list, id, point);
    return id;
  }

  // Splits a taken range, and returns the upper part. The lower may be empty. It uses one record.
  RangeId SplitTaken(RangeId id, Bytes lower_size) noexcept {
    const RangeId upper = Split(ranges_.data(), id, lower_size);
    ranges_[upper].list = nullptr;
    return upper;
  }
  // Removes an empty, taken range from below another taken one.
  void RemoveEmpty(RangeId id) noexcept {
    const Range& range = ranges_[id];
    ranges_[range.above].below = range.below;
    if (range.below != 0) ranges_[range.below].above = range.above;
    RemoveSpan(id);
  }
  // Moves the border between a taken range and the taken one above it. Either may be left empty.
  void MoveEnd(RangeId id, Address end) noexcept {
    Range& above = ranges_[ranges_[id].above];
    above.size = above.end() - end;
    above.address = end;
    ranges_[id].size = end - ranges_[id].address;
  }

  // Merges a free range with the free one above it, whatever their lists and points.
  RangeId MergeUp(RangeId id, FreeList& list) noexcept;

  // Gives each of two taken ranges the other's place. They have one size, and different spans.
  void ExchangePlaces(RangeId one, RangeId other) noexcept;

  // Visits free ranges from the bin of `least` upwards. The visitor may move the range that it is
  // given to another list, and nothing else in this one.
  template <class Visitor>
  void ForEach(const FreeList& list, Bytes least, const Visitor& visit) const {
    for (unsigned bin = list.FirstFrom(FreeList::BinOf(std::max(least, kQuantum)));
         bin != FreeList::kEnd; bin = list.FirstFrom(bin + 1)) {
      for (RangeId id = list.head(bin); id != 0;) {
        const RangeId next = ranges_[id].links.next;
        visit(id);
        id = next;
      }
    }
  }

  // Visits free ranges from the last bin down to that of `least`, while the visitor returns true.
  template <class Visitor>
  void ForEachLargest(const FreeList& list, Bytes least, const Visitor& visit) const {
    const unsigned lowest = FreeList::BinOf(least);
    for (unsigned bin = list.LastBelow(FreeList::kEnd); bin != FreeList::kEnd && bin >= lowest;
         bin = list.LastBelow(bin)) {
      for (RangeId id = list.head(bin); id != 0; id = ranges_[id].links.next) {
        if (!visit(id)) return;
      }
    }
  }

  [[nodiscard]] Bytes LargestBytes(const FreeList& list) const noexcept;

  // It is empty if all is well.
  [[nodiscard]] std::string FirstBrokenInvariant() const;

 private:
  static constexpr int kProbes = 6;
  static constexpr size_t kRecordsAtOnce = 64;

  void AddRecords(size_t records);
  [[nodiscard]] const char* BrokenInvariantOf(RangeId id) const;

  // These take the table as an argument, so that it stays in a register across their stores.
  [[gnu::always_inline]] RangeId TakeSpare(const Range* records) noexcept {
    --spare_count_;
    return std::exchange(first_spare_, records[first_spare_].above);
  }

  [[gnu::always_inline]] void ReturnSpare(Range* records, RangeId id) noexcept {
    ++spare_count_;
    records[id].above = std::exchange(first_spare_, id);
  }

  // Returns the upper part, whose list is for the caller to set.
  [[gnu::always_inline]] RangeId Split(Range* records, RangeId id, Bytes lower_size) noexcept {
    const RangeId upper_id = TakeSpare(records);
    Range& lower = records[id];
    Range& upper = records[upper_id];
    const RangeId beyond = std::exchange(lower.above, upper_id);
    upper.address = lower.address + lower_size;
    upper.size = std::exchange(lower.size, lower_size) - lower_size;
    upper.origin = lower.origin;
    upper.below = id;
    upper.above = beyond;
    records[beyond].below = upper_id;
    return upper_id;
  }

  [[gnu::always_inline]] void Join(Range* records, RangeId lower_id, RangeId upper_id) noexcept {
    const RangeId beyond = records[upper_id].above;
    records[lower_id].size += records[upper_id].size;
    records[lower_id].above = beyond;
    records[beyond].below = lower_id;
    ReturnSpare(records, upper_id);
  }

  // Takes the lowest `size` bytes of a free range, which keep its id.
  [[gnu::always_inline]] void TakeLowest(Range* records, FreeList& list, RangeId id,
                                         Bytes size) noexcept {
    Range& range = records[id];
    range.list = nullptr;
    Unlist(records, list, range);
    if (range.size != size) Enlist(records, list, Split(records, id, size), range.links.point);
  }

  [[gnu::always_inline]] static void Enlist(Range* records, FreeList& list, RangeId id,
                                            uint64_t point) noexcept {
    Range& range = records[id];
    const unsigned bin = FreeList::BinOf(range.size);
    const RangeId next = list.Push(bin, id);
    range.list = &list;
    range.links = {.previous = 0, .next = next, .point = point, .bin = bin};
    records[next].links.previous = id;
  }

  [[gnu::always_inline]] static void Unlist(Range* records, FreeList& list,
                                            const Range& range) noexcept {
    const RangeId previous = range.links.previous;
    const RangeId next = range.links.next;
    records[next].links.previous = previous;
    if (previous != 0) {
      records[previous].links.next = next;
    } else {
      list.Pop(range.links.bin, next);
    }
  }

  // Record 0 is always taken and absorbs writes to "no neighbour", which saves the branches.
  std::pmr::vector<Range> ranges_;
  size_t record_count_ = 1;  // This is the table's size, without the division.
  RangeId first_spare_ = 0;  // Unused records are chained through `above`.
  uint32_t spare_count_ = 0;
};

}  // namespace memweir

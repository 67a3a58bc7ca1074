#include "core/placement/placement.h"

#include "core/base/error.h"
#include "core/base/scope.h"

namespace memweir {

Placement::Placement(std::pmr::memory_resource* memory) : ranges_(1, memory), lists_(1) {}

void Placement::AddRecords(size_t records) {
  // A few at a time: the vector's unused capacity is then never touched, so never resident.
  const size_t first = ranges_.size();
  const size_t end = first + std::max<size_t>(records, 64);
  if (end > (size_t{1} << kRangeIdBits)) {
    throw Error(Code::kResourceExhausted,
                "the device has reached its limit of 2^26 buffers and gaps between them");
  }
  ranges_.resize(end);
  for (size_t id = end; id-- > first;) ReturnRecord(ranges_.data(), static_cast<RangeId>(id));
}

RangeId Placement::SplitFree(RangeId id, Bytes lower_size) noexcept {
  Range* const records = ranges_.data();
  const ListId list = records[id].list;
  const uint64_t point = records[id].vacancy.point;
  Unlist(records, *lists_[list], records[id]);
  const RangeId upper = Split(records, id, lower_size);
  for (const RangeId part : {id, upper}) Enlist(records, *lists_[list], part, list, point);
  return upper;
}

RangeId Placement::MergeUp(RangeId id, ListId list) noexcept {
  const RangeId above = ranges_[id].above;
  const uint64_t point = std::max(ranges_[id].vacancy.point, ranges_[above].vacancy.point);
  Join(ranges_.data(), TakeWhole(id), TakeWhole(above));
  Enlist(ranges_.data(), *lists_[list], id, list, point);
  return id;
}

ListId Placement::NewList() {
  auto bins = std::make_unique<SizeBins>();
  if (dropped_lists_.empty()) {
    MakeRoom(dropped_lists_, lists_.size());
    lists_.emplace_back();
    dropped_lists_.push_back(static_cast<ListId>(lists_.size() - 1));
  }
  const ListId list = dropped_lists_.back();
  dropped_lists_.pop_back();
  lists_[list] = std::move(bins);
  return list;
}

void Placement::DropList(ListId list) noexcept {
  lists_[list].reset();
  dropped_lists_.push_back(list);
}

RangeId Placement::FindThoroughly(ListId list, Bytes size, Bytes alignment) const noexcept {
  const SizeBins& bins = *lists_[list];
  RangeId best = 0;
  for (unsigned bin = bins.FirstFrom(SizeBins::BinOf(size)); best == 0 && bin != SizeBins::kEnd;
       bin = bins.FirstFrom(bin + 1)) {
    for (RangeId id = bins.head(bin); id != 0; id = ranges_[id].vacancy.next) {
      const Range& range = ranges_[id];
      if (range.Holds(size, alignment) && (best == 0 || range.size < ranges_[best].size)) best = id;
    }
  }
  return best;
}

Bytes Placement::TotalBytes(ListId list) const noexcept {
  Bytes total = 0;
  ForEach(list, 0, [&](RangeId id) { total += ranges_[id].size; });
  return total;
}

Bytes Placement::LargestBytes(ListId list) const noexcept {
  const SizeBins& bins = *lists_[list];
  Bytes largest = 0;
  for (RangeId id = bins.head(bins.Last()); id != 0; id = ranges_[id].vacancy.next) {
    largest = std::max(largest, ranges_[id].size);
  }
  return largest;
}

std::string Placement::FirstBrokenInvariant() const {
  std::vector<bool> spare(ranges_.size());
  for (RangeId id = spare_; id != 0; id = ranges_[id].above) spare[id] = true;
  if (std::cmp_not_equal(std::ranges::count(spare, true), spare_count_)) {
    return "the spare records are miscounted";
  }

  std::vector<ListId> listed(ranges_.size(), kTaken);
  for (ListId list = 1; list < static_cast<ListId>(lists_.size()); ++list) {
    if (lists_[list]) ForEach(list, 0, [&](RangeId id) { listed[id] = list; });
  }
  for (RangeId id = 1; id < ranges_.size(); ++id) {
    if (listed[id] != (spare[id] ? kTaken : ranges_[id].list)) return "a range is not in its list";
    if (const char* broken = spare[id] ? nullptr : BrokenInvariantOf(id)) return broken;
  }
  return {};
}

const char* Placement::BrokenInvariantOf(RangeId id) const {
  const Range& range = ranges_[id];
  const bool free = range.list != kTaken;
  if (free && range.size == 0) return "a free range is empty";
  if (free && range.vacancy.bin != SizeBins::BinOf(range.size))
    return "a range is in the wrong bin";
  if (range.above == 0) return nullptr;
  const Range& above = ranges_[range.above];
  if (above.below != id || above.address != range.end()) return "neighbours do not touch";
  if (free && range.list == above.list && range.vacancy.point == 0 && above.vacancy.point == 0) {
    return "idle neighbours did not merge";
  }
  return nullptr;
}

}  // namespace memweir

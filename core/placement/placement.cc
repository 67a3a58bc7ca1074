#include "core/placement/placement.h"

#include "core/base/error.h"
#include "core/base/scope.h"

namespace memweir {

Placement::Placement(std::pmr::memory_resource* memory) : ranges_(1, memory), lists_(1) {}

void Placement::AddRecords(size_t records) {
  // A few at a time: the vector's unused capacity is then never touched, so never resident.
  const size_t first = ranges_.size();
  const size_t end = first + std::max(records, kRecordsAtOnce);
  if (end > (size_t{1} << kRangeIdBits)) {
    throw Error(Code::kResourceExhausted,
                "the device has reached its limit of 2^26 buffers and gaps between them");
  }
  // A quarter more, not twice as much: this is the bulk of the bookkeeping.
  if (end > ranges_.capacity()) ranges_.reserve(end + (end / 4));
  ranges_.resize(end);
  record_count_ = end;
  for (size_t id = end; id-- > first;) spares_.Return(ranges_.data(), static_cast<RangeId>(id));
}

void Placement::Lease(Spares& spares) {
  // New records lie together, so one core's prefetcher seldom takes another's. Old ones are used
  // only to bound the table.
  if (spares_.count < std::max(kRecordsInLease, ranges_.size() / 3 * 2))
    AddRecords(kRecordsInLease);
  for (size_t n = 0; n < kRecordsInLease; ++n) {
    spares.Return(ranges_.data(), spares_.Take(ranges_.data()));
  }
}

void Placement::EndLease(Spares& spares) noexcept {
  while (spares.count != 0) spares_.Return(ranges_.data(), spares.Take(ranges_.data()));
}

RangeId Placement::Carve(RangeId id, Address address, Bytes size) noexcept {
  const ListEditor editor = Edit(ranges_[id].list);
  if (const Bytes padding = address - ranges_[id].address; padding != 0) {
    const uint64_t point = ranges_[id].vacancy.point;
    editor.Unlist(ranges_[id]);
    const RangeId lower = std::exchange(id, editor.Split(id, padding));
    for (const RangeId part : {lower, id}) editor.Enlist(part, point);
  }
  editor.TakeLowest(id, size);
  return id;
}

RangeId Placement::PutBack(RangeId id, ListId list, uint64_t point) noexcept {
  return Edit(list).PutBack(id, point);
}

RangeId Placement::MergeUp(RangeId id, ListId list) noexcept {
  const RangeId above = ranges_[id].above;
  const uint64_t point = std::max(ranges_[id].vacancy.point, ranges_[above].vacancy.point);
  Edit(list).Join(TakeWhole(id), TakeWhole(above));
  Edit(list).Enlist(id, point);
  return id;
}

Placement::Fences Placement::Fence(RangeId id) noexcept {
  const RangeId inside = SplitRange(ranges_.data(), spares_, id, 0);
  const RangeId upper = SplitRange(ranges_.data(), spares_, inside, ranges_[inside].size);
  ranges_[inside].list = ranges_[upper].list = kTaken;
  return {.lower = id, .upper = upper};
}

void Placement::Unfence(Fences fences) noexcept {
  RemoveFence(fences.lower);
  RemoveFence(fences.upper);
}

void Placement::RemoveFence(RangeId id) noexcept {
  const RangeId below = ranges_[id].below;
  const RangeId above = ranges_[id].above;
  if (below != 0) ranges_[below].above = above;
  ranges_[above].below = below;
  RemoveSpan(id);
  if (const ListId list = ranges_[above].list; list != kTaken && ranges_[below].list == list) {
    const uint64_t point = ranges_[above].vacancy.point;
    PutBack(TakeWhole(above), list, point);
  }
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
  for (RangeId id = spares_.first; id != 0; id = ranges_[id].above) spare[id] = true;
  if (std::cmp_not_equal(std::ranges::count(spare, true), spares_.count)) {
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

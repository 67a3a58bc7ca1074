#include "core/placement/placement.h"

#include <set>

#include "core/base/error.h"

namespace memweir {

Placement::Placement(std::pmr::memory_resource* memory) : ranges_(1, memory) {}

void Placement::AddRecords(size_t records) {
  // Records are added a few at a time, so the vector's unused capacity never becomes resident.
  const size_t first = ranges_.size();
  const size_t end = first + std::max(records, kRecordsAtOnce);
  if (end > (size_t{1} << kRangeIdBits)) {
    throw Error(Code::kResourceExhausted,
                "the device has reached its limit of 2^26 buffers and gaps between them");
  }
  // The table grows by a quarter and does not double, since it is the bulk of the bookkeeping.
  if (end > ranges_.capacity()) ranges_.reserve(end + (end / 4));
  ranges_.resize(end);
  record_count_ = end;
  for (size_t id = end; id-- > first;) RemoveSpan(static_cast<RangeId>(id));
}

RangeId Placement::Carve(RangeId id, Address address, Bytes size) noexcept {
  Range* records = ranges_.data();
  FreeList& list = *records[id].list;
  if (const Bytes padding = address - records[id].address; padding != 0) {
    const uint64_t point = records[id].links.point;
    Unlist(records, list, records[id]);
    const RangeId lower = std::exchange(id, Split(records, id, padding));
    for (const RangeId part : {lower, id}) Enlist(records, list, part, point);
  }
  TakeLowest(records, list, id, size);
  return id;
}

RangeId Placement::PutBack(RangeId id, FreeList& list, uint64_t point) noexcept {
  return PutBackInline(id, list, point);
}

RangeId Placement::MergeUp(RangeId id, FreeList& list) noexcept {
  const RangeId above = ranges_[id].above;
  const uint64_t point = std::max(ranges_[id].links.point, ranges_[above].links.point);
  Join(ranges_.data(), TakeWhole(id), TakeWhole(above));
  Enlist(ranges_.data(), list, id, point);
  return id;
}

void Placement::ExchangePlaces(RangeId one, RangeId other) noexcept {
  std::swap(ranges_[one].address, ranges_[other].address);
  std::swap(ranges_[one].below, ranges_[other].below);
  std::swap(ranges_[one].above, ranges_[other].above);
  std::swap(ranges_[one].origin, ranges_[other].origin);
  for (const RangeId id : {one, other}) {
    ranges_[ranges_[id].below].above = id;
    ranges_[ranges_[id].above].below = id;
  }
}

RangeId Placement::FindThoroughly(const FreeList& list, Bytes size,
                                  Bytes alignment) const noexcept {
  RangeId best = 0;
  for (unsigned bin = list.FirstFrom(FreeList::BinOf(size)); best == 0 && bin != FreeList::kEnd;
       bin = list.FirstFrom(bin + 1)) {
    for (RangeId id = list.head(bin); id != 0; id = ranges_[id].links.next) {
      const Range& range = ranges_[id];
      if (range.Holds(size, alignment) && (best == 0 || range.size < ranges_[best].size)) best = id;
    }
  }
  return best;
}

Bytes Placement::LargestBytes(const FreeList& list) const noexcept {
  Bytes largest = 0;
  for (RangeId id = list.head(list.LastBelow(FreeList::kEnd)); id != 0;
       id = ranges_[id].links.next) {
    largest = std::max(largest, ranges_[id].size);
  }
  return largest;
}

std::string Placement::FirstBrokenInvariant() const {
  std::vector<bool> spare(ranges_.size());
  for (RangeId id = first_spare_; id != 0; id = ranges_[id].above) spare[id] = true;
  if (std::cmp_not_equal(std::ranges::count(spare, true), spare_count_)) {
    return "the spare records are miscounted";
  }

  std::set<const FreeList*> lists;
  std::vector<const FreeList*> listed(ranges_.size());
  for (RangeId id = 1; id < ranges_.size(); ++id) {
    const FreeList* list = spare[id] ? nullptr : ranges_[id].list;
    if (list == nullptr || !lists.insert(list).second) continue;
    ForEach(*list, 0, [&](RangeId member) { listed[member] = list; });
  }
  for (RangeId id = 1; id < ranges_.size(); ++id) {
    if (listed[id] != (spare[id] ? nullptr : ranges_[id].list)) return "a range is not in its list";
    if (const char* broken = spare[id] ? nullptr : BrokenInvariantOf(id)) return broken;
  }
  return {};
}

const char* Placement::BrokenInvariantOf(RangeId id) const {
  const Range& range = ranges_[id];
  const bool free = range.list != nullptr;
  if (free && range.size == 0) return "a free range is empty";
  if (free && range.links.bin != FreeList::BinOf(range.size)) return "a range is in the wrong bin";
  if (range.above == 0) return nullptr;
  const Range& above = ranges_[range.above];
  if (above.below != id || above.address != range.end()) return "neighbours do not touch";
  if (free && range.list == above.list && range.links.point == 0 && above.links.point == 0) {
    return "idle neighbours did not merge";
  }
  return nullptr;
}

}  // namespace memweir

#include "core/backing/pages/growables.h"

namespace memweir {

RangeId Growables::TryOpen(Bytes max_size, Bytes capacity, Bytes alignment,
                           const MemoryInfo& device) {
  const Bytes granularity = context_.traits.granularity;
  // With one granule more, the tail is never empty.
  const Bytes span = AlignUp(capacity, granularity) + granularity;
  FreeList& unmapped = store_.unmapped(kGrowable);
  const RangeId hole = placement_.FindThoroughly(unmapped, span, alignment);
  if (hole == 0) {
    const Status status = store_.AddAddresses(kGrowable, span, alignment, device);
    if (status.ok()) return 0;
    if (status.kind == Status::Kind::kFailed) throw DriverError(status);
    throw Error(Code::kOutOfRange, "cannot reserve addresses for a max_size of " +
                                       FormatBytes(max_size) + ": " + status.why);
  }
  ByTail::node_type entry = ByTail{{0, {.max_size = max_size}}}.extract(0);
  placement_.Reserve(3);
  const RangeId id = placement_.CarveAligned(hole, span, alignment);
  entry.key() = placement_.SplitTaken(id, 0);
  entry.mapped().mapped_end = placement_[id].address;
  by_tail_.insert(std::move(entry));
  return id;
}

void Growables::Close(RangeId id, FreeList& list, uint64_t point) noexcept {
  const RangeId tail = placement_[id].above;
  const auto entry = by_tail_.find(tail);
  Growable& growable = entry->second;
  placement_.MoveEnd(id, growable.mapped_end);
  if (placement_[id].size != 0) {
    placement_.PutBack(id, list, point);
    store_.owner().ExpectLeftovers();
  } else {
    placement_.RemoveEmpty(id);
  }
  growable.closed = true;
  if (growable.in_driver) return;
  placement_.PutBack(tail, store_.unmapped(kGrowable));
  by_tail_.erase(entry);
}

Bytes Growables::Lacking(RangeId id, Bytes size) const {
  const Address end = AlignUp(placement_[id].address + size, context_.traits.granularity);
  return SaturatingSub(end, Of(id).mapped_end);
}

Status Growables::Extend(RangeId id, Bytes size, Bytes page_size) {
  Growable& growable = Of(id);
  // The slow path waits for the call that is giving back its leftovers.
  if (growable.in_driver) return Status::OverBudget();
  const Extent extent{growable.mapped_end, Lacking(id, size)};
  growable.in_driver = true;
  const AtScopeEnd done([&] { growable.in_driver = false; });
  const Status status = store_.AddPages(kGrowable, extent, page_size);
  if (status.ok()) growable.mapped_end = extent.end();
  return status;
}

void Growables::NoteShrink(RangeId id, Work work) noexcept {
  const auto entry = by_tail_.find(placement_[id].above);
  entry->second.work = std::move(work);
  if (LeftoverOf(*entry).size != 0) store_.owner().ExpectLeftovers();
}

Extent Growables::LeftoverOf(const ByTail::value_type& entry) const {
  const Address used_end = placement_[entry.first].address;
  const Address mapped_end = entry.second.mapped_end;
  if (entry.second.in_driver || used_end == mapped_end) return {};
  const Address first = store_.pages().BoundaryAtOrAbove(used_end);
  return {first, mapped_end - first};
}

Bytes Growables::LeftoverBytes() const {
  Bytes total = 0;
  for (const ByTail::value_type& entry : by_tail_) total += LeftoverOf(entry).size;
  return total;
}

Bytes Growables::ReleaseLeftovers() noexcept {
  const ReleasePermit permit(context_.native_streams);
  Bytes released = 0;
  for (auto entry = by_tail_.begin(); permit.granted() && entry != by_tail_.end();) {
    Growable& growable = entry->second;
    const Extent leftover = LeftoverOf(*entry);
    if (leftover.size == 0 || !growable.work.HasFinished(context_.streams) ||
        store_.pages().IsPartlyAsleep(leftover)) {
      ++entry;
      continue;
    }
    growable.mapped_end = leftover.address;
    growable.in_driver = true;
    const std::optional<Bytes> gone = store_.RemovePages(kGrowable, leftover);
    growable.in_driver = false;
    released += gone.value_or(0);
    if (!gone) growable.mapped_end = leftover.end();
    if (growable.closed && gone) {
      placement_.PutBack(entry->first, store_.unmapped(kGrowable));
      entry = by_tail_.erase(entry);
    } else {
      ++entry;  // A later call tries again any pages that are left.
    }
  }
  return released;
}

}  // namespace memweir

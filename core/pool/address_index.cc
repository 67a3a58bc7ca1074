#include "core/pool/address_index.h"

#include <bit>
#include <new>
#include <utility>

#include "core/pool/arena.h"

namespace memweir {

RangeId AddressIndex::Find(Address address) {
  if (!built()) Rebuild();
  RangeId id = BucketOf(address);
  while (id != 0 && placement_[id].address != address) id = placement_[id].tenant.next_by_address;
  return id;
}

void AddressIndex::Link(RangeId id) noexcept {
  Range& range = placement_[id];
  if (range.arena > kStitched) return;
  range.tenant.next_by_address = std::exchange(BucketOf(range.address), id);
}

void AddressIndex::Add(RangeId id) noexcept {
  Link(id);
  if (placement_.record_count() <= 2 * buckets_.size()) return;
  try {
    Rebuild();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the chains just get longer.
  }
}

void AddressIndex::Remove(RangeId id) noexcept {
  const Range& range = placement_[id];
  if (range.arena > kStitched) return;
  RangeId* link = &BucketOf(range.address);
  while (*link != id) link = &placement_[*link].tenant.next_by_address;
  *link = range.tenant.next_by_address;
}

void AddressIndex::Rebuild() {
  const size_t records = placement_.record_count();
  buckets_ = std::vector<RangeId>(std::bit_ceil(std::max<size_t>(records / 2 + 1, 1024)));
  shift_ = static_cast<unsigned>(std::countl_zero(buckets_.size())) + 1;
  for (RangeId id = 1; id < records; ++id) {
    if (placement_[id].generation != Range::kNoBuffer) Link(id);
  }
}

}  // namespace memweir

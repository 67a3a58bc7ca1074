#pragma once

#include <vector>

#include "core/placement/placement.h"

namespace memweir {

// Live buffers by address: a hash table chained through their own records.
class AddressIndex {
 public:
  explicit AddressIndex(Placement& placement) : placement_(placement) {}

  // It is built at the first lookup, so callers who keep handles never pay for it.
  [[nodiscard]] bool built() const { return !buckets_.empty(); }
  RangeId Find(Address address);

  // Only once built. The range's generation is set.
  void Add(RangeId id) noexcept;
  void Remove(RangeId id) noexcept;

 private:
  RangeId& BucketOf(Address address) {
    return buckets_[((address >> kQuantumBits) * 0x9E3779B97F4A7C15U) >> shift_];
  }
  void Link(RangeId id) noexcept;
  void Rebuild();

  Placement& placement_;
  std::vector<RangeId> buckets_;
  unsigned shift_ = 0;
};

}  // namespace memweir

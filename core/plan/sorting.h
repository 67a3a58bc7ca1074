#pragma once

#include <bit>
#include <span>
#include <vector>

#include "core/plan/program.h"

namespace memweir::plan {

constexpr uint64_t TimeKey(Time time) { return static_cast<uint64_t>(time) ^ (uint64_t{1} << 63U); }

// The last bits of the weight, which is positive, are dropped: that makes sorting faster.
constexpr uint64_t HeaviestFirst(double weight) {
  return ~(std::bit_cast<uint64_t>(weight) >> 32U);
}

// Sorts indices by keys[index], and keeps the order of equal ones. It takes linear time.
void SortBy(std::vector<Index>& order, std::span<const uint64_t> keys);

// 0, 1, 2 and so on.
std::vector<Index> Indices(size_t count);

inline std::vector<Index> Ascending(std::span<const uint64_t> keys) {
  std::vector<Index> order = Indices(keys.size());
  SortBy(order, keys);
  return order;
}

}  // namespace memweir::plan

#include "core/plan/sorting.h"

#include <array>
#include <utility>

namespace memweir::plan {

void SortBy(std::vector<Index>& order, std::span<const uint64_t> keys) {
  struct Entry {
    uint64_t key;
    Index index;
  };
  std::vector<Entry> entries;
  entries.reserve(order.size());
  uint64_t varying = 0;
  bool sorted = true;
  for (const Index index : order) {
    sorted = sorted && (entries.empty() || entries.back().key <= keys[index]);
    entries.push_back({keys[index], index});
    varying |= keys[index] ^ entries.front().key;
  }
  if (sorted) return;

  constexpr uint64_t kDigit = 0xFF;
  std::vector<Entry> moved(entries.size());
  for (unsigned shift = 0; shift < 64; shift += 8) {
    if (((varying >> shift) & kDigit) == 0) continue;
    std::array<Index, kDigit + 1> next{};
    for (const Entry& entry : entries) ++next[(entry.key >> shift) & kDigit];
    Index total = 0;
    for (Index& count : next) count = std::exchange(total, total + count);
    for (const Entry& entry : entries) moved[next[(entry.key >> shift) & kDigit]++] = entry;
    entries.swap(moved);
  }
  for (size_t i = 0; i < order.size(); ++i) order[i] = entries[i].index;
}

std::vector<Index> Indices(size_t count) {
  std::vector<Index> indices(count);
  for (Index i = 0; i < count; ++i) indices[i] = i;
  return indices;
}

}  // namespace memweir::plan

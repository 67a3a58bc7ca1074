#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace memweir {

using Bytes = uint64_t;
using Address = uint64_t;
__extension__ using WideBytes = unsigned __int128;

inline constexpr Bytes kMiB = Bytes{1} << 20U;
inline constexpr Bytes kGiB = Bytes{1} << 30U;
inline constexpr Bytes kNoLimit = UINT64_MAX;

// The most that a size, an alignment or a capacity may be, so that sums of a few never overflow.
inline constexpr Bytes kLargestSize = Bytes{1} << 62U;

struct Extent {
  Address address = 0;
  Bytes size = 0;

  [[nodiscard]] Address end() const { return address + size; }
};

// `alignment` is a power of two.
constexpr uint64_t AlignDown(uint64_t value, Bytes alignment) { return value & ~(alignment - 1); }
constexpr uint64_t AlignUp(uint64_t value, Bytes alignment) {
  return AlignDown(value + alignment - 1, alignment);
}

constexpr Bytes SaturatingAdd(Bytes a, Bytes b) { return a > kNoLimit - b ? kNoLimit : a + b; }
constexpr Bytes SaturatingSub(Bytes a, Bytes b) { return a > b ? a - b : 0; }

// "4096", "64 KiB", "1.5GiB", "2GB" (decimal), "512M" (binary). Throws for anything else.
Bytes ParseBytes(std::string_view text);

// "1.50 GiB", whatever the locale.
std::string FormatBytes(Bytes bytes);
std::string FormatAddress(Address address);

}  // namespace memweir

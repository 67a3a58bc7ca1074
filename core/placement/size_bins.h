#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "core/placement/range.h"

namespace memweir {

// The heads of one free list's size classes: 32 for each power of two, so sizes within a bin
// differ by 3% at most. Two levels of bits find the next bin in use in constant time.
class SizeBins {
 public:
  static constexpr unsigned kColumnBits = 5;
  static constexpr unsigned kColumns = 1U << kColumnBits;
  static constexpr unsigned kRows = 64 - kQuantumBits - kColumnBits + 1;
  static constexpr unsigned kEnd = kRows * kColumns;

  static unsigned BinOf(Bytes size) {
    const uint64_t quanta = size >> kQuantumBits;
    const auto top_bit = static_cast<unsigned>(63 ^ __builtin_clzll(quanta | kColumns));
    const unsigned shift = top_bit - kColumnBits;
    return (shift << kColumnBits) + static_cast<unsigned>(quanta >> shift);
  }

  [[nodiscard]] RangeId head(unsigned bin) const { return heads_[bin]; }

  // Returns the former head.
  RangeId Push(unsigned bin, RangeId id) {
    columns_[bin / kColumns] |= 1U << (bin % kColumns);
    rows_ |= uint64_t{1} << (bin / kColumns);
    return std::exchange(heads_[bin], id);
  }

  // `next` is what followed the head, or 0.
  void Pop(unsigned bin, RangeId next) {
    heads_[bin] = next;
    const uint32_t columns = columns_[bin / kColumns] ^= static_cast<uint32_t>(next == 0)
                                                         << (bin % kColumns);
    rows_ ^= static_cast<uint64_t>(columns == 0) << (bin / kColumns);
  }

  // The first bin in use at or above `bin`, or kEnd.
  [[nodiscard]] unsigned FirstFrom(unsigned bin) const {
    unsigned row = bin / kColumns;
    uint32_t columns = columns_[row] & (~0U << (bin % kColumns));
    if (columns == 0) {
      const uint64_t higher = rows_ & (~uint64_t{1} << row);
      if (higher == 0) return kEnd;
      row = static_cast<unsigned>(std::countr_zero(higher));
      columns = columns_[row];
    }
    return (row * kColumns) + static_cast<unsigned>(std::countr_zero(columns));
  }

  // The last bin in use, or kEnd.
  [[nodiscard]] unsigned Last() const {
    if (rows_ == 0) return kEnd;
    const auto row = static_cast<unsigned>(std::bit_width(rows_)) - 1;
    return (row * kColumns) + static_cast<unsigned>(std::bit_width(columns_[row])) - 1;
  }

 private:
  uint64_t rows_ = 0;
  std::array<uint32_t, kRows + 1> columns_{};
  std::array<RangeId, kEnd + 1> heads_{};  // The head at kEnd stays 0.
};

}  // namespace memweir

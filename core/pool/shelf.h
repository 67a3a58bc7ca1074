#pragma once

#include <array>
#include <bit>
#include <utility>

#include "core/placement/placement.h"

namespace memweir {

// Small idle ranges, kept unmerged for the next request of exactly their size. That touches one
// record, where merging and splitting touch up to seven: with many buffers, each is a cache miss.
//
// Placement sees them as taken, so the shelf is cleared before anything but a warm call looks.
class Shelf {
 public:
  static constexpr Bytes kLargest = 64 * kQuantum;

  [[nodiscard]] bool empty() const { return stocked_ == 0; }

  // Sizes are from kQuantum to kLargest. 0 if there is none.
  RangeId Take(const Placement& placement, Bytes size) noexcept {
    Pile& pile = piles_[PileOf(size)];
    const RangeId id = pile.top;
    if (id != 0) pile = {.top = placement[id].idle_object.next, .height = pile.height - 1};
    return id;
  }

  // False if there is no room.
  bool Put(Range& range, RangeId id) noexcept {
    const size_t index = PileOf(range.size);
    Pile& pile = piles_[index];
    if (pile.height == kHighest) return false;
    range.idle_object.next = pile.top;
    pile = {.top = id, .height = pile.height + 1};
    stocked_ |= uint64_t{1} << index;
    return true;
  }

  template <class PutBack>
  void Clear(const Placement& placement, const PutBack& put_back) noexcept {
    for (; stocked_ != 0; stocked_ &= stocked_ - 1) {
      RangeId id = std::exchange(piles_[static_cast<size_t>(std::countr_zero(stocked_))], {}).top;
      while (id != 0) put_back(std::exchange(id, placement[id].idle_object.next));
    }
  }

 private:
  static constexpr uint32_t kHighest = 64;

  struct Pile {
    RangeId top = 0;
    uint32_t height = 0;
  };

  static size_t PileOf(Bytes size) { return (size >> kQuantumBits) - 1; }

  uint64_t stocked_ = 0;  // The piles that have been used since the last Clear.
  std::array<Pile, kLargest / kQuantum> piles_{};
};

}  // namespace memweir

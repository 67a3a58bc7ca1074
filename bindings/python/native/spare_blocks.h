// The last few small blocks that NumPy freed, for its next array of the same size.
//
// NumPy's own allocator does the same. An operation on a small array takes about as long as two
// trips to the pool, so without this each would be half as slow again.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace memweir::python {

// It needs no lock and no GIL, so a fork cannot strand it. Addresses are multiples of 256.
class SpareBlocks {
 public:
  static constexpr uint64_t kLargest = 0xFFFF;

  // A spare block of just this size, which is above 0; or 0.
  uint64_t Take(uint64_t size) noexcept {
    for (Slot& slot : spare_) {
      uint64_t block = slot.load(std::memory_order_relaxed);
      if ((block & kLargest) == size && slot.compare_exchange_strong(block, 0)) {
        return AddressOf(block);
      }
    }
    return 0;
  }

  // Notes the size of a block that is given out: what NumPy says when it frees is not always true.
  void Lend(uint64_t address, uint64_t size) noexcept {
    const uint64_t block = (address << kAddressShift) | size;
    if (size <= kLargest && AddressOf(block) == address) {
      LentSlot(address).store(block, std::memory_order_relaxed);
    }
  }

  // Ends a loan. Returns what the pool must free: the block itself, one that it displaces, or 0.
  uint64_t Return(uint64_t address, bool may_keep) noexcept {
    Slot& lent = LentSlot(address);
    const uint64_t block = lent.load(std::memory_order_relaxed);
    if (block == 0 || AddressOf(block) != address) {
      return address;
    }
    lent.store(0, std::memory_order_relaxed);  // At worst it erases another loan, which is safe.
    return may_keep ? AddressOf(SlotToFill().exchange(block)) : address;
  }

  template <typename Free>
  void Drain(const Free& free) noexcept {
    for (Slot& slot : spare_) {
      if (slot.load(std::memory_order_relaxed) != 0) {
        free(AddressOf(slot.exchange(0)));
      }
    }
  }

 private:
  using Slot = std::atomic<uint64_t>;  // An address above a size, or 0.
  static constexpr unsigned kAddressShift = 8;

  static uint64_t AddressOf(uint64_t block) { return (block & ~kLargest) >> kAddressShift; }

  Slot& LentSlot(uint64_t address) { return lent_[(address * 0x9E3779B97F4A7C15U) >> 56U]; }

  // An empty one, else each in turn.
  Slot& SlotToFill() {
    for (Slot& slot : spare_) {
      if (slot.load(std::memory_order_relaxed) == 0) {
        return slot;
      }
    }
    const uint32_t turn = displaced_.load(std::memory_order_relaxed);
    displaced_.store(turn + 1, std::memory_order_relaxed);  // A lost count does no harm.
    return spare_[turn % spare_.size()];
  }

  std::array<Slot, 16> spare_{};
  std::array<Slot, 256> lent_{};  // A loan that is overwritten goes back to the pool as usual.
  std::atomic<uint32_t> displaced_ = 0;
};

}  // namespace memweir::python

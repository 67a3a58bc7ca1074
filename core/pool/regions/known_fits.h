#pragma once

#include <array>

#include "core/provider/region_driver.h"

namespace memweir {

// What the last few sets of properties came to, so that a request with the same ones needs no
// RegionDriver and stays on the warm path. Only for those that leave size and alignment alone.
class KnownFits {
 public:
  struct Known {
    uint64_t key = 0;
    MemoryKind kind = 0;
    bool unmappable = false;
  };

  [[nodiscard]] const Known* Find(const Properties& properties) const {
    const uint64_t key = KeyOf(properties);
    if (key == 0) return nullptr;
    const Known& known = known_[SlotOf(key)];
    return known.key == key ? &known : nullptr;
  }

  void Remember(const Properties& properties, const Fit& fit) {
    const uint64_t key = KeyOf(properties);
    if (key != 0) known_[SlotOf(key)] = {key, fit.kinds[0], fit.unmappable};
  }

 private:
  // 0 for properties that are never remembered.
  static uint64_t KeyOf(const Properties& wanted) {
    if (wanted.dedicated || wanted.own_object ||
        (wanted.dedicated_image | wanted.dedicated_buffer) != 0) {
      return 0;
    }
    const auto at = [](auto value, unsigned bit) { return static_cast<uint64_t>(value) << bit; };
    return at(1, 63) | at(wanted.visibility, 48) | at(wanted.usage, 44) | at(wanted.caching, 40) |
           at(wanted.device_address, 33) | at(wanted.optimal_tiling, 32) | wanted.memory_type_bits;
  }

  static size_t SlotOf(uint64_t key) { return ((key ^ (key >> 32U)) * 0x9E3779B97F4A7C15U) >> 58U; }

  std::array<Known, 64> known_{};
};

}  // namespace memweir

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
    const auto* known = std::ranges::find(known_, key, &Known::key);
    return known != known_.end() ? known : nullptr;
  }

  void Remember(const Properties& properties, const Fit& fit) {
    const uint64_t key = KeyOf(properties);
    if (key == 0 || Find(properties) != nullptr) return;
    known_.at(next_++ % known_.size()) = {key, fit.kinds[0], fit.unmappable};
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

  std::array<Known, 16> known_{};
  size_t next_ = 0;
};

}  // namespace memweir

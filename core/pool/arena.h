#pragma once

#include <array>

#include "core/placement/range.h"

namespace memweir {

// What kind of memory a range is. The first three have free lists.
enum Arena : uint8_t {
  kSmall,  // Kept apart, so that a small long-lived buffer pins no large page or block.
  kLarge,
  kWholeBlock,  // A block that serves one buffer at a time.
  kStitched,    // Idle pages under new addresses.
  kEmpty,
  kWrapped,
  kCrop,
};

inline constexpr size_t kListedArenas = kWholeBlock + 1;
using Lists = std::array<ListId, kListedArenas>;

constexpr Arena ArenaFor(Bytes size) { return size <= kMiB ? kSmall : kLarge; }

}  // namespace memweir

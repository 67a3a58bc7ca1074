#pragma once

#include <cstdint>

#include "core/base/bytes.h"

namespace memweir {

// Every size and address in placement is a multiple of this.
inline constexpr unsigned kQuantumBits = 8;
inline constexpr Bytes kQuantum = Bytes{1} << kQuantumBits;

// The one place where a request is rounded.
constexpr Bytes RoundRequest(Bytes size) { return AlignUp(size, kQuantum); }

using RangeId = uint32_t;  // 0 is none.
inline constexpr unsigned kRangeIdBits = 26;

using ListId = uint16_t;  // Enough for three lists in each of 2^14 streams and 2^8 kinds.
inline constexpr ListId kTaken = 0;  // The "list" of a range that is not free.

// The pool's words in a taken range's record, so that a buffer costs one record and one lookup.
// Placement never reads them.
struct Tenant {
  Bytes requested;
  RangeId next_by_address;
  uint32_t holder;
  uint32_t extras;
  uint32_t stream;
};

// Also the pool's: a freed range that it keeps as it is, with the driver's object if it has one.
struct IdleObject {
  uint64_t object;
  RangeId next;
};

struct Vacancy {
  RangeId previous;
  RangeId next;
  uint64_t point;  // Merging keeps the larger.
  uint32_t bin;
};

// Records are held outside the memory that they describe, which the CPU may be unable to touch.
struct Range {
  static constexpr uint32_t kNoBuffer = UINT32_MAX;

  Address address = 0;
  Bytes size = 0;
  RangeId below = 0;  // The neighbours by address, within one span.
  RangeId above = 0;
  ListId list = kTaken;
  uint8_t arena = 0;  // Inherited from its span, like its kind of memory.
  uint8_t kind = 0;
  uint32_t generation = kNoBuffer;  // Set by the pool while the range is a live buffer.
  union {
    Vacancy vacancy{};
    Tenant tenant;
    IdleObject idle_object;
  };
  uint64_t padding = 0;  // To a cache line, which two threads' records must not share.

  [[nodiscard]] Address end() const { return address + size; }
  [[nodiscard]] bool spans_alone() const { return below == 0 && above == 0; }
  // Written so that it vanishes where the alignment is known to be kQuantum.
  [[nodiscard]] Bytes Padding(Bytes alignment) const {
    return (0 - address) & (alignment - 1) & ~(kQuantum - 1);
  }
  [[nodiscard]] bool Holds(Bytes wanted, Bytes alignment) const {
    return Padding(alignment) + wanted <= size;
  }
};
static_assert(sizeof(Range) == 64);

}  // namespace memweir

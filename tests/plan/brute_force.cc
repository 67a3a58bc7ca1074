#include "tests/plan/brute_force.h"

#include <array>
#include <span>

namespace memweir::test {
namespace {

// A bit for each byte, at each time.
using Bits = std::array<uint64_t, kTimes>;

struct Bin {
  uint64_t size;
  Bits taken{};
};

uint64_t Ones(uint64_t count) { return (uint64_t{1} << count) - 1; }

Bits ShapeOf(const MW_ProgramBuffer& buffer) {
  Bits shape{};
  for (int64_t time = buffer.lower; time < buffer.upper; ++time) {
    uint64_t& bits = shape.at(static_cast<size_t>(time)) = Ones(buffer.size);
    for (const MW_Gap& gap : std::span(buffer.gaps, buffer.num_gaps)) {
      if (gap.lower <= time && time < gap.upper) bits = Ones(gap.size) << gap.offset;
    }
  }
  return shape;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each of a few buffers.
bool Place(std::span<const MW_ProgramBuffer> left, std::vector<Bin>& bins) {
  if (left.empty()) return true;
  const MW_ProgramBuffer& buffer = left.front();
  const Bits shape = ShapeOf(buffer);
  for (Bin& bin : bins) {
    const Bits before = bin.taken;
    for (uint64_t offset = 0; offset + buffer.size <= bin.size; offset += buffer.alignment) {
      if (buffer.offset_is_set && (offset != buffer.offset || &bin != bins.data())) continue;
      bool free = true;
      for (auto time = static_cast<size_t>(buffer.lower); free && time < kTimes; ++time) {
        free = (before[time] & (shape[time] << offset)) == 0;
        bin.taken[time] |= shape[time] << offset;
      }
      if (free && Place(left.subspan(1), bins)) return true;
      bin.taken = before;
    }
  }
  return false;
}

}  // namespace

bool FitsByBruteForce(const Buffers& buffers, uint64_t arena) {
  std::vector<Bin> bins{{arena}};
  Buffers temporaries;
  for (const MW_ProgramBuffer& buffer : buffers) {
    if (buffer.kind == MW_BufferKind_TEMPORARY) temporaries.push_back(buffer);
    if (buffer.kind != MW_BufferKind_OUTPUT) continue;
    Bin& bin = bins.emplace_back(Bin{buffer.size});
    for (int64_t time = 0; time < kTimes; ++time) {
      const bool donor_lives = buffer.donor_is_set && time < buffers[buffer.donor].upper;
      if (donor_lives || time >= buffer.lower) bin.taken.at(static_cast<size_t>(time)) = UINT64_MAX;
    }
  }
  return Place(temporaries, bins);
}

}  // namespace memweir::test

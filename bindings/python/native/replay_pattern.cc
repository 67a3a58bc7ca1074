#include "replay_pattern.h"

#include <cstring>

namespace memweir::python {
namespace {

constexpr size_t kWordBytes = sizeof(uint64_t);

// The multiplier is odd, so no two serial numbers give the same word at an offset.
uint64_t WordAt(size_t offset, uint64_t serial) {
  return ((serial + 1) * 0x9E3779B97F4A7C15U) + offset;
}

}  // namespace

void WritePattern(std::span<std::byte> memory, uint64_t serial, uint64_t start) {
  size_t offset = 0;
  for (; offset + kWordBytes <= memory.size(); offset += kWordBytes) {
    const uint64_t word = WordAt(start + offset, serial);
    std::memcpy(&memory[offset], &word, kWordBytes);
  }
  if (offset < memory.size()) {
    const uint64_t word = WordAt(start + offset, serial);
    std::memcpy(&memory[offset], &word, memory.size() - offset);
  }
}

std::optional<size_t> FindDamage(std::span<const std::byte> memory, uint64_t serial,
                                 uint64_t start) {
  size_t offset = 0;
  for (; offset + kWordBytes <= memory.size(); offset += kWordBytes) {
    const uint64_t word = WordAt(start + offset, serial);
    if (std::memcmp(&memory[offset], &word, kWordBytes) != 0) {
      return offset;
    }
  }
  const uint64_t word = WordAt(start + offset, serial);
  if (offset < memory.size() && std::memcmp(&memory[offset], &word, memory.size() - offset) != 0) {
    return offset;
  }
  return std::nullopt;
}

}  // namespace memweir::python

// The bytes that a verifying replay writes. They differ for each allocation and each place in it,
// so two buffers that share a physical byte, or one mapped over itself, cannot both read back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace memweir::python {

// `memory` lies at `start` in its buffer, which is a multiple of 8.
void WritePattern(std::span<std::byte> memory, uint64_t serial, uint64_t start);

// The offset in `memory` of the first word that is not what WritePattern wrote, if there is one.
std::optional<size_t> FindDamage(std::span<const std::byte> memory, uint64_t serial,
                                 uint64_t start);

}  // namespace memweir::python

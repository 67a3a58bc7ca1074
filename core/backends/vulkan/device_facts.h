#pragma once

#include "core/backends/vulkan/context.h"

namespace memweir::vulkan {

// Blocks of different purposes never mix, which is also what honours bufferImageGranularity.
enum class Purpose : uint8_t {
  kBuffers,
  kAddressedBuffers,
  kCallersLinear,
  kCallersOptimal,
  kBound
};

// What a device allows, asked once.
struct DeviceFacts {
  explicit DeviceFacts(Context& context);

  // A kind is a purpose and a memory type, numbered so that the default request's is 0.
  [[nodiscard]] MemoryKind KindOf(Purpose purpose, uint32_t type) const {
    return static_cast<MemoryKind>((static_cast<uint32_t>(purpose) * VK_MAX_MEMORY_TYPES) +
                                   (type ^ default_type));
  }
  [[nodiscard]] uint32_t TypeOf(MemoryKind kind) const {
    return (kind % VK_MAX_MEMORY_TYPES) ^ default_type;
  }
  static Purpose PurposeOf(MemoryKind kind) {
    return static_cast<Purpose>(kind / VK_MAX_MEMORY_TYPES);
  }
  [[nodiscard]] uint32_t HeapOf(MemoryKind kind) const {
    return memory.memoryTypes[TypeOf(kind)].heapIndex;
  }

  [[nodiscard]] ProviderTraits Traits() const;

  VkPhysicalDeviceMemoryProperties memory{};
  // Of our buffers, without and with a device address.
  std::array<VkMemoryRequirements, 2> buffers{};
  uint32_t default_type = 0;
  uint32_t most_allocations = 0;
  Bytes largest_allocation = 0;
  Bytes largest_buffer = 0;
  Bytes import_alignment = 0;
};

}  // namespace memweir::vulkan

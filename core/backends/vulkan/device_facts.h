#pragma once

#include "core/backends/vulkan/context.h"
#include "core/provider/region_driver.h"

namespace memweir::vulkan {

// Blocks of different purposes never mix, which is also what honours bufferImageGranularity.
enum class Purpose : uint8_t {
  kBuffers,
  kAddressedBuffers,
  kCallersLinear,
  kCallersOptimal,
  kBound
};
inline constexpr uint32_t kPurposes = 5;
inline constexpr uint32_t kPriorities = 3;

// What a device allows, asked once.
struct DeviceFacts {
  explicit DeviceFacts(Context& context);

  // A kind is a priority, a purpose and a memory type, numbered so that the default request's is 0.
  [[nodiscard]] MemoryKind KindOf(Priority priority, Purpose purpose, uint32_t type) const {
    const uint32_t types = memory.memoryTypeCount;
    const uint32_t level = has_priorities ? static_cast<uint32_t>(priority) : 0;
    const uint32_t group = (level * kPurposes) + static_cast<uint32_t>(purpose);
    return static_cast<MemoryKind>((group * types) + ((type + types - default_type) % types));
  }
  [[nodiscard]] uint32_t TypeOf(MemoryKind kind) const {
    return (kind + default_type) % memory.memoryTypeCount;
  }
  [[nodiscard]] Purpose PurposeOf(MemoryKind kind) const {
    return static_cast<Purpose>(kind / memory.memoryTypeCount % kPurposes);
  }
  [[nodiscard]] Priority PriorityOf(MemoryKind kind) const {
    return static_cast<Priority>(kind / memory.memoryTypeCount / kPurposes);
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
  Bytes import_alignment = 0;  // It is 0 if our buffers cannot lie in imported memory.
  bool can_share = false;
  bool is_lent = false;
  bool has_priorities = false;
  bool has_memory_of_its_own = false;
  std::vector<DriverHeapFacts> heaps;
};

}  // namespace memweir::vulkan

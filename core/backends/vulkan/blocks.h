#pragma once

#include <memory>

#include "core/backends/vulkan/context.h"
#include "core/os/descriptor.h"
#include "core/provider/region_driver.h"

namespace memweir::vulkan {

inline constexpr auto kHostMemory = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
inline constexpr auto kOpaqueDescriptor = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;

// How to make one VkDeviceMemory.
struct BlockRecipe {
  Bytes size = 0;
  uint32_t type = 0;
  VkMemoryPropertyFlags flags = 0;
  bool with_buffer = false;  // One VkBuffer over all of it.
  bool device_address = false;
  Priority priority = Priority::kDefault;
  Dedication dedication;
  Address imported = 0;  // Host memory to take instead of allocating.
  bool shareable = false;
  os::Descriptor* received = nullptr;  // With `shareable`: another process's block to take instead.
};

// A buffer that can serve every use, so that any request can share it.
Status CreateBuffer(Context& context, Bytes size, bool device_address,
                    VkExternalMemoryHandleTypeFlags external, VkBuffer& buffer,
                    VkMemoryRequirements& requirements) noexcept;

// Whether the driver lets such a buffer lie in external memory that has all these features.
bool AllowsUnderBuffers(const Context& context, VkExternalMemoryHandleTypeFlagBits type,
                        VkExternalMemoryFeatureFlags features) noexcept;

// On failure nothing is left. Host-visible memory is mapped once, whole, and stays so.
Status CreateBlock(Context& context, const BlockRecipe& recipe, uint32_t most_allocations,
                   NativeBlock& block) noexcept;
void DestroyBlock(Context& context, const NativeBlock& block) noexcept;

// A block over memory that is not the pool's. It has been made once its handle is set.
template <class Base>
struct ImportedBlock : Base {
  explicit ImportedBlock(std::shared_ptr<Context> owner) : context(std::move(owner)) {}
  ~ImportedBlock() override {
    if (this->block.handle != 0) DestroyBlock(*context, this->block.native);
  }

  std::shared_ptr<Context> context;
};

inline constexpr const char* kAllocationCountLimit = "maxMemoryAllocationCount";

}  // namespace memweir::vulkan

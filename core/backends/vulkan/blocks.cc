#include "core/backends/vulkan/blocks.h"

#include "core/os/virtual_memory.h"

namespace memweir::vulkan {
namespace {

constexpr VkBufferUsageFlags kEveryUse =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
    VK_BUFFER_USAGE_INDEX_BUFFER_BIT | VK_BUFFER_USAGE_VERTEX_BUFFER_BIT |
    VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;

Status Allocate(Context& context, const BlockRecipe& recipe, Bytes size, NativeBlock& block) {
  VkMemoryAllocateInfo info{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                            .allocationSize = size,
                            .memoryTypeIndex = recipe.type};
  const auto chain = [&](auto& extension) {
    extension.pNext = std::exchange(info.pNext, &extension);
  };
  VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                  .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryDedicatedAllocateInfo dedicated{.sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                          .image = AsHandle<VkImage>(recipe.dedication.image),
                                          .buffer = AsHandle<VkBuffer>(recipe.dedication.buffer)};
  VkImportMemoryHostPointerInfoEXT import{
      .sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
      .handleType = kHostMemory,
      .pHostPointer = os::AsPointer(recipe.imported)};
  VkExportMemoryAllocateInfo exported{.sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                      .handleTypes = kOpaqueDescriptor};
  VkImportMemoryFdInfoKHR received{.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                   .handleType = kOpaqueDescriptor};
  if (recipe.received != nullptr) {
    received.fd = recipe.received->get();
    chain(received);
  } else if (recipe.shareable) {
    chain(exported);
  }
  // The default is 0.5.
  VkMemoryPriorityAllocateInfoEXT priority{
      .sType = VK_STRUCTURE_TYPE_MEMORY_PRIORITY_ALLOCATE_INFO_EXT,
      .priority = recipe.priority == Priority::kHigh ? 1.0F : 0.0F};
  if (recipe.priority != Priority::kDefault) chain(priority);
  if (recipe.device_address) chain(flags);
  if (recipe.imported != 0) chain(import);
  if (recipe.dedication.size != 0) {
    chain(dedicated);
    info.allocationSize = recipe.dedication.size;
  }
  VkDeviceMemory memory = VK_NULL_HANDLE;
  const Status status = context.Check(
      context.vk.vkAllocateMemory(context.device(), &info, context.allocator(), &memory),
      "vkAllocateMemory failed");
  if (!status.ok()) return status;
  block.memory = AsNumber(memory);
  if (recipe.received != nullptr) recipe.received->Disown();  // The driver has taken it over.
  return status;
}

// External memory is never dedicated to the buffer that spans it.
bool RequiresDedication(const Context& context, VkBuffer buffer) {
  const VkBufferMemoryRequirementsInfo2 info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_REQUIREMENTS_INFO_2, .buffer = buffer};
  VkMemoryDedicatedRequirements dedicated{.sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_REQUIREMENTS};
  VkMemoryRequirements2 requirements{.sType = VK_STRUCTURE_TYPE_MEMORY_REQUIREMENTS_2,
                                     .pNext = &dedicated};
  context.vk.vkGetBufferMemoryRequirements2(context.device(), &info, &requirements);
  return dedicated.requiresDedicatedAllocation == VK_TRUE;
}

Status Build(Context& context, const BlockRecipe& recipe, NativeBlock& block) {
  const Functions& vk = context.vk;
  VkBuffer buffer = VK_NULL_HANDLE;
  VkMemoryRequirements requirements{.size = recipe.size};
  if (recipe.with_buffer) {
    VkExternalMemoryHandleTypeFlags external = 0;
    if (recipe.imported != 0) external = kHostMemory;
    if (recipe.shareable) external = kOpaqueDescriptor;
    const Status status =
        CreateBuffer(context, recipe.size, recipe.device_address, external, buffer, requirements);
    if (!status.ok()) return status;
    block.object = AsNumber(buffer);
    if ((requirements.memoryTypeBits >> recipe.type & 1U) == 0 ||
        (recipe.imported != 0 && requirements.size > recipe.size) ||
        (external != 0 && RequiresDedication(context, buffer))) {
      return recipe.shareable
                 ? Status::Failed("it cannot share memory of that type", Code::kFailedPrecondition)
                 : Status::Failed("the memory does not suit its VkBuffer");
    }
  }
  Status status = Allocate(context, recipe, std::max(recipe.size, requirements.size), block);
  auto* memory = AsHandle<VkDeviceMemory>(block.memory);
  if (status.ok() && recipe.with_buffer) {
    status = context.Check(vk.vkBindBufferMemory(context.device(), buffer, memory, 0),
                           "vkBindBufferMemory failed");
  }
  if (!status.ok()) return status;
  if (recipe.with_buffer && recipe.device_address) {
    const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = buffer};
    block.device_address = vk.vkGetBufferDeviceAddress(context.device(), &info);
  }
  if ((recipe.flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) == 0 || recipe.imported != 0) return {};
  void* pointer = nullptr;
  status = context.Check(vk.vkMapMemory(context.device(), memory, 0, VK_WHOLE_SIZE, 0, &pointer),
                         "vkMapMemory failed");
  block.host = reinterpret_cast<Address>(pointer);
  block.coherent = (recipe.flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) != 0;
  return status;
}

}  // namespace

Status CreateBuffer(Context& context, Bytes size, bool device_address,
                    VkExternalMemoryHandleTypeFlags external, VkBuffer& buffer,
                    VkMemoryRequirements& requirements) noexcept {
  const VkExternalMemoryBufferCreateInfo external_info{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = external};
  VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                          .pNext = external != 0 ? &external_info : nullptr,
                          .size = size,
                          .usage = kEveryUse};
  if (device_address) info.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  const Status status = context.Check(
      context.vk.vkCreateBuffer(context.device(), &info, context.allocator(), &buffer),
      "vkCreateBuffer failed");
  if (status.ok())
    context.vk.vkGetBufferMemoryRequirements(context.device(), buffer, &requirements);
  return status;
}

bool AllowsUnderBuffers(const Context& context, VkExternalMemoryHandleTypeFlagBits type,
                        VkExternalMemoryFeatureFlags features) noexcept {
  const VkPhysicalDeviceExternalBufferInfo info{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
      .usage = kEveryUse,
      .handleType = type};
  VkExternalBufferProperties answer{.sType = VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  context.vk.vkGetPhysicalDeviceExternalBufferProperties(context.physical_device(), &info, &answer);
  const VkExternalMemoryProperties& support = answer.externalMemoryProperties;
  return (support.externalMemoryFeatures & features) == features &&
         (support.externalMemoryFeatures & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) == 0 &&
         (support.compatibleHandleTypes & type) != 0;
}

Status CreateBlock(Context& context, const BlockRecipe& recipe, uint32_t most_allocations,
                   NativeBlock& block) noexcept {
  block = {.memory_type = recipe.type};
  const Status status = context.allocations++ < most_allocations
                            ? Build(context, recipe, block)
                            : Status::AtLimit(kAllocationCountLimit);
  if (!status.ok()) DestroyBlock(context, block);
  return status;
}

void DestroyBlock(Context& context, const NativeBlock& block) noexcept {
  const Functions& vk = context.vk;
  if (block.object != 0) {
    vk.vkDestroyBuffer(context.device(), AsHandle<VkBuffer>(block.object), context.allocator());
  }
  if (block.memory != 0) {
    vk.vkFreeMemory(context.device(), AsHandle<VkDeviceMemory>(block.memory), context.allocator());
  }
  --context.allocations;
}

}  // namespace memweir::vulkan

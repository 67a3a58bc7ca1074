#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <bit>
#include <cstdint>

// Every Vulkan function that we call. All are looked up at run time.
namespace memweir::vulkan {

// To make an instance and a device of our own.
#define MW_VULKAN_SETUP(X)                    \
  X(vkDestroyInstance)                        \
  X(vkEnumeratePhysicalDevices)               \
  X(vkGetPhysicalDeviceProperties)            \
  X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkEnumerateDeviceExtensionProperties)     \
  X(vkCreateDevice)                           \
  X(vkDestroyDevice)                          \
  X(vkGetDeviceQueue)

#define MW_VULKAN_PHYSICAL(X)       \
  X(vkGetDeviceProcAddr)            \
  X(vkGetPhysicalDeviceProperties2) \
  X(vkGetPhysicalDeviceMemoryProperties2)

#define MW_VULKAN_MEMORY(X)         \
  X(vkAllocateMemory)               \
  X(vkFreeMemory)                   \
  X(vkMapMemory)                    \
  X(vkFlushMappedMemoryRanges)      \
  X(vkInvalidateMappedMemoryRanges) \
  X(vkCreateBuffer)                 \
  X(vkDestroyBuffer)                \
  X(vkGetBufferMemoryRequirements)  \
  X(vkBindBufferMemory)

// Only create infos need these, so a table that lacks them serves all else.
#define MW_VULKAN_OBJECTS(X)        \
  X(vkGetBufferMemoryRequirements2) \
  X(vkCreateImage)                  \
  X(vkDestroyImage)                 \
  X(vkGetImageMemoryRequirements2)  \
  X(vkBindImageMemory)

#define MW_VULKAN_TIMELINE(X)   \
  X(vkCreateSemaphore)          \
  X(vkDestroySemaphore)         \
  X(vkGetSemaphoreCounterValue) \
  X(vkWaitSemaphores)

#define MW_VULKAN_QUEUE(X)    \
  X(vkCreateCommandPool)      \
  X(vkDestroyCommandPool)     \
  X(vkAllocateCommandBuffers) \
  X(vkBeginCommandBuffer)     \
  X(vkEndCommandBuffer)       \
  X(vkCmdPipelineBarrier)     \
  X(vkCmdCopyBuffer)          \
  X(vkCreateFence)            \
  X(vkDestroyFence)           \
  X(vkWaitForFences)          \
  X(vkQueueSubmit)

struct Functions {
#define MW_MEMBER(name) PFN_##name name = nullptr;
  MW_VULKAN_SETUP(MW_MEMBER)
  MW_VULKAN_PHYSICAL(MW_MEMBER)
  MW_VULKAN_MEMORY(MW_MEMBER)
  MW_VULKAN_OBJECTS(MW_MEMBER)
  MW_VULKAN_TIMELINE(MW_MEMBER)
  MW_VULKAN_QUEUE(MW_MEMBER)
  MW_MEMBER(vkGetPhysicalDeviceFeatures2)
  MW_MEMBER(vkGetPhysicalDeviceExternalBufferProperties)
  MW_MEMBER(vkGetBufferDeviceAddress)
  MW_MEMBER(vkGetMemoryHostPointerPropertiesEXT)
  MW_MEMBER(vkGetMemoryFdKHR)
#undef MW_MEMBER
};

// Outside this folder a Vulkan handle is a number.
template <class Handle>
Handle AsHandle(uint64_t number) {
  return std::bit_cast<Handle>(number);
}
template <class Handle>
uint64_t AsNumber(Handle handle) {
  return reinterpret_cast<uint64_t>(handle);
}

}  // namespace memweir::vulkan

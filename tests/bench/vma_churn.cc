// Vulkan Memory Allocator with its default, thread-safe settings, on a real driver. Like Memweir,
// it calls the device's functions without going through the loader.
#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#include <vk_mem_alloc.h>

#include <stdexcept>
#include <utility>

#include "tests/bench/churn.h"

namespace memweir::bench {
namespace {

class VmaChurn final : public Contender {
 public:
  VmaChurn(const Churn& churn, const MW_Vulkan& vulkan) : churn_(churn) {
    const VmaVulkanFunctions loader{.vkGetInstanceProcAddr = vkGetInstanceProcAddr,
                                    .vkGetDeviceProcAddr = vkGetDeviceProcAddr};
    const VmaAllocatorCreateInfo info{
        .physicalDevice = static_cast<VkPhysicalDevice>(vulkan.physical_device),
        .device = static_cast<VkDevice>(vulkan.device),
        .pVulkanFunctions = &loader,
        .instance = static_cast<VkInstance>(vulkan.instance),
        .vulkanApiVersion = VK_API_VERSION_1_1};
    Check(vmaCreateAllocator(&info, &allocator_));
    for (const uint32_t size : churn.first_sizes) buffers_.push_back(Create(size));
  }
  VmaChurn(const VmaChurn&) = delete;
  VmaChurn& operator=(const VmaChurn&) = delete;
  ~VmaChurn() override {
    for (const Buffer& buffer : buffers_) Destroy(buffer);
    vmaDestroyAllocator(allocator_);
  }

  void RunPass() override {
    for (const auto [slot, size] : churn_.pass) {
      Destroy(std::exchange(buffers_[slot], {}));
      buffers_[slot] = Create(size);
    }
  }

 private:
  struct Buffer {
    VkBuffer handle = VK_NULL_HANDLE;
    VmaAllocation allocation = nullptr;
  };

  static void Check(VkResult result) {
    if (result != VK_SUCCESS) throw std::runtime_error("a call to VMA failed");
  }

  Buffer Create(uint64_t size) {
    const VkBufferCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = size,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    const VmaAllocationCreateInfo automatic{.usage = VMA_MEMORY_USAGE_AUTO};
    Buffer buffer;
    Check(vmaCreateBuffer(allocator_, &info, &automatic, &buffer.handle, &buffer.allocation,
                          nullptr));
    return buffer;
  }

  void Destroy(const Buffer& buffer) {
    vmaDestroyBuffer(allocator_, buffer.handle, buffer.allocation);
  }

  const Churn& churn_;
  VmaAllocator allocator_ = nullptr;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::unique_ptr<Contender> MakeVmaChurn(const Churn& churn, const MW_Vulkan& vulkan) {
  return std::make_unique<VmaChurn>(churn, vulkan);
}

}  // namespace memweir::bench

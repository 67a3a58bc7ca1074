// The plain Vulkan half of the examples: runs one compute shader over three buffers.
#pragma once

#include <vulkan/vulkan_core.h>

#include <array>
#include <cstdint>
#include <string>

inline constexpr uint32_t kFramesInFlight = 3;

class ComputeQueue {
 public:
  using Bindings = std::array<VkDescriptorBufferInfo, 3>;

  ComputeQueue(VkDevice device, VkQueue queue, uint32_t family, const std::string& shader_path);
  ComputeQueue(const ComputeQueue&) = delete;
  ComputeQueue& operator=(const ComputeQueue&) = delete;
  ~ComputeQueue();

  // Does not wait. The timeline reaches `frame` when the work has finished. The frame that was
  // kFramesInFlight earlier must have finished.
  void Submit(const Bindings& bindings, uint32_t items, VkSemaphore timeline, uint64_t frame);
  void Wait(VkSemaphore timeline, uint64_t frame) const;

 private:
  void CreatePipeline(const std::string& shader_path);
  void CreateFrames(uint32_t family);

  VkDevice device_;
  VkQueue queue_;
  VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  VkPipeline pipeline_ = VK_NULL_HANDLE;
  VkDescriptorPool descriptor_pool_ = VK_NULL_HANDLE;
  VkCommandPool command_pool_ = VK_NULL_HANDLE;
  std::array<VkDescriptorSet, kFramesInFlight> sets_{};
  std::array<VkCommandBuffer, kFramesInFlight> commands_{};
};

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/provider/provider.h"

// What the rest of the core sees of Vulkan: no type of Vulkan's own.
namespace memweir {

// As MW_Vulkan.
struct VulkanHandles {
  void (*get_instance_proc_addr)() = nullptr;
  const void* allocation_callbacks = nullptr;
  void* instance = nullptr;
  void* physical_device = nullptr;
  void* device = nullptr;
  void* queue = nullptr;
  uint32_t queue_family = 0;
  bool timeline_semaphore = false;
  bool buffer_device_address = false;
  bool memory_budget = false;
  bool external_memory_host = false;
  bool memory_priority = false;
  bool external_memory_fd = false;
};

struct VulkanDeviceEntry {
  std::string name;
  std::string unavailable;  // The reason, or empty.
};

// Both throw, with the reason, if there is no loader or no device.
std::vector<VulkanDeviceEntry> ListVulkanDevices();
// Without a device in `handles` it creates one, and fills them in.
std::unique_ptr<Provider> MakeVulkanProvider(uint32_t ordinal, VulkanHandles& handles);

}  // namespace memweir

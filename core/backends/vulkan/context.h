#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "core/backends/vulkan/functions.h"
#include "core/backends/vulkan/vulkan_backend.h"

namespace memweir::vulkan {

// An instance and a device, ours or the caller's, and their functions. Whatever may outlive the
// provider, such as a stream's semaphore, shares in owning it.
class Context : Immovable {
 public:
  // Loads Vulkan, and creates an instance unless the caller lends one.
  explicit Context(const VulkanHandles& lent);
  ~Context();

  [[nodiscard]] std::vector<VulkanDeviceEntry> ListDevices() const;
  // Creates a device unless the caller lends one, and loads its functions.
  void OpenDevice(uint32_t ordinal);

  // `failure` is static text. It also notes a lost device.
  Status Check(VkResult result, const char* failure) noexcept;
  [[nodiscard]] Status health() const noexcept;
  // Throws unless the device has all of MW_VULKAN_OBJECTS.
  void RequireObjectFunctions() const;

  [[nodiscard]] const VulkanHandles& handles() const { return handles_; }
  [[nodiscard]] bool owns_device() const { return owned_; }
  [[nodiscard]] VkDevice device() const { return static_cast<VkDevice>(handles_.device); }
  [[nodiscard]] VkPhysicalDevice physical_device() const {
    return static_cast<VkPhysicalDevice>(handles_.physical_device);
  }
  [[nodiscard]] const VkAllocationCallbacks* allocator() const {
    return allocator_ ? &*allocator_ : nullptr;
  }

  Functions vk;
  // Vulkan does not report passing its limit on these, so they are counted.
  std::atomic<uint32_t> allocations{0};

 private:
  [[nodiscard]] VkInstance instance() const { return static_cast<VkInstance>(handles_.instance); }
  [[nodiscard]] PFN_vkVoidFunction InstanceFunction(const char* name) const;
  [[nodiscard]] std::vector<VkPhysicalDevice> PhysicalDevices() const;
  void CreateInstance();
  void CreateDevice(uint32_t ordinal);
  std::vector<const char*> ChooseExtensions();
  void LoadDeviceFunctions();

  VulkanHandles handles_;
  std::optional<VkAllocationCallbacks> allocator_;
  bool owned_;
  const char* missing_object_function_ = nullptr;
  uint32_t version_ = VK_API_VERSION_1_1;
  std::atomic<bool> lost_{false};
};

}  // namespace memweir::vulkan

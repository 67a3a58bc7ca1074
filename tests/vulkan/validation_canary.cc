// Breaks a rule of Vulkan, and succeeds only if the validation layer stops the process for it.
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

int main() {
  constexpr int kSkipped = 77;
  if (std::getenv("VK_INSTANCE_LAYERS") == nullptr) return kSkipped;

  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
  VkInstance instance = VK_NULL_HANDLE;
  VkPhysicalDevice physical_device = VK_NULL_HANDLE;
  uint32_t count = 1;
  if (vkCreateInstance(&info, nullptr, &instance) != VK_SUCCESS ||
      vkEnumeratePhysicalDevices(instance, &count, &physical_device) < 0 || count == 0) {
    std::cerr << "There is no Vulkan device.\n";
    return EXIT_FAILURE;
  }

  std::signal(SIGTRAP, [](int) { _exit(EXIT_SUCCESS); });
  constexpr VkImageUsageFlags kIllegalUsage = 0;
  VkImageFormatProperties properties;
  vkGetPhysicalDeviceImageFormatProperties(physical_device, VK_FORMAT_R8_UNORM, VK_IMAGE_TYPE_2D,
                                           VK_IMAGE_TILING_OPTIMAL, kIllegalUsage, 0, &properties);
  std::cerr << "The validation layer let a broken rule pass.\n";
  return EXIT_FAILURE;
}

// Compiled instead of the rest of this folder where the Vulkan headers are missing.
#include "core/backends/vulkan/vulkan_backend.h"

namespace memweir {
namespace {

constexpr const char* kAbsent =
    "this library was built without the Vulkan headers (Debian and Ubuntu: libvulkan-dev)";

}  // namespace

std::vector<VulkanDeviceEntry> ListVulkanDevices() { throw Error(Code::kUnavailable, kAbsent); }

std::unique_ptr<Provider> MakeVulkanProvider(uint32_t /*ordinal*/, VulkanHandles& /*handles*/) {
  throw Error(Code::kUnavailable, kAbsent);
}

}  // namespace memweir

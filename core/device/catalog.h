#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/backends/vulkan/vulkan_backend.h"
#include "core/device/settings.h"

namespace memweir {

struct CatalogEntry {
  std::string name;
  std::string description;
  std::string unavailable;  // The reason, or empty.
};

// The devices that this library knows. It loads their drivers.
std::vector<CatalogEntry> ListDevices();

// The N of "cuda:N" or "vulkan:N".
std::optional<uint32_t> OrdinalOf(std::string_view name);

// Throws for an unknown name, and lists the known ones.
void CheckDeviceName(std::string_view name);

// `vulkan` holds what the caller lends to a Vulkan device, and receives all that the device uses.
std::unique_ptr<Provider> MakeProvider(std::string_view name, const Settings& settings,
                                       VulkanHandles& vulkan);

}  // namespace memweir

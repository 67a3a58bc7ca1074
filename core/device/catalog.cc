#include "core/device/catalog.h"

#include <charconv>
#include <optional>

#include "core/backends/host/host_provider.h"
#include "core/backends/sim/sim_provider.h"

namespace memweir {
namespace {

constexpr std::string_view kVulkanPrefix = "vulkan:";

}  // namespace

// Only one spelling of each, or one device could have two shared pools.
std::optional<uint32_t> VulkanOrdinal(std::string_view name) {
  if (!name.starts_with(kVulkanPrefix)) return std::nullopt;
  const std::string_view digits = name.substr(kVulkanPrefix.size());
  uint32_t ordinal = 0;
  std::from_chars(digits.begin(), digits.end(), ordinal);
  return std::to_string(ordinal) == digits ? std::optional(ordinal) : std::nullopt;
}

std::vector<CatalogEntry> ListDevices() {
  std::vector<CatalogEntry> entries = {
      {"host", "This machine's memory", ""},
      {"sim", "A simulated GPU with virtual memory: addresses, but no storage", ""},
      {"sim-blocks", "A simulated GPU without virtual memory", ""},
  };
  try {
    size_t ordinal = 0;
    for (const VulkanDeviceEntry& device : ListVulkanDevices()) {
      entries.push_back({std::string(kVulkanPrefix) + std::to_string(ordinal++), device.name,
                         device.unavailable});
    }
  } catch (const Error& error) {
    entries.push_back({"vulkan:0", "A Vulkan device", error.what()});
  }
  return entries;
}

void CheckDeviceName(std::string_view name) {
  if (name == "host" || name == "sim" || name == "sim-blocks" || VulkanOrdinal(name)) return;
  throw Error(Code::kNotFound,
              "unknown device " + Quote(name) +
                  "; the devices are host, sim, sim-blocks, vulkan:0, vulkan:1, ...");
}

std::unique_ptr<Provider> MakeProvider(std::string_view name, const Settings& settings,
                                       VulkanHandles& vulkan) {
  if (const std::optional<uint32_t> ordinal = VulkanOrdinal(name)) {
    return MakeVulkanProvider(*ordinal, vulkan);
  }
  if (name == "host") return std::make_unique<HostProvider>(settings[Settings::kHugePages] != 0);
  return std::make_unique<SimProvider>(SimConfig{.virtual_memory = name == "sim",
                                                 .capacity = settings[Settings::kCapacity],
                                                 .granularity = settings[Settings::kGranularity],
                                                 .outside = settings[Settings::kOutside]});
}

}  // namespace memweir

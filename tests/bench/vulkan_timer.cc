// Times getting and freeing a usable buffer on the first Vulkan device.
//
// Output: JSON, with the nanoseconds per pair in each round, for each "workload allocator".
#include <vulkan/vulkan_core.h>

#include <cstdlib>
#include <iostream>
#include <map>

#include "tests/bench/churn.h"
#include "tests/bench/rounds.h"
#include "tests/support/api.h"

namespace memweir::bench {
namespace {

void Run(const MW_Vulkan& vulkan) {
  const std::map<std::string, Churn> churns = {
      {"few", MakeChurn({.live = 1'000, .sizes = 32})},
      {"varied", MakeChurn({.live = 1'000})},
      {"many", MakeChurn({.live = 100'000, .changing = 1'000, .sizes = 32})},
      {"scattered", MakeChurn({.live = 100'000, .sizes = 32})}};
  const MW_Properties own{.struct_size = MW_Properties_STRUCT_SIZE, .own_object = true};
  const MW_Properties written{.struct_size = MW_Properties_STRUCT_SIZE,
                              .visibility = MW_Visibility_HOST_TO_DEVICE};
  std::vector<Entry> entries;
  entries.emplace_back("few written", MakeMemweirChurn(churns.at("few"), vulkan, written));
  for (const auto& [name, churn] : churns) {
    if (name != "varied") {
      entries.emplace_back(name + " shared", MakeMemweirChurn(churn, vulkan, std::nullopt));
    }
    if (name != "scattered") {
      entries.emplace_back(name + " own", MakeMemweirChurn(churn, vulkan, own));
    }
#ifdef MEMWEIR_HAVE_VMA
    entries.emplace_back(name + " vma", MakeVmaChurn(churn, vulkan));
#endif
  }
  TimeRounds(entries, Churn::kPairsPerPass);

  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(static_cast<VkPhysicalDevice>(vulkan.physical_device), &properties);
  std::cout << R"({"device": ")" << properties.deviceName << "\", ";
  PrintTimes(entries);
  std::cout << "}\n";
}

}  // namespace
}  // namespace memweir::bench

int main() {
  try {
    // This pool stays empty. It only makes the VkDevice that all contenders share.
    MW_Device* device = MW_CALL(Device_Open, .name = "vulkan:0", .is_private = true).device;
    memweir::bench::Run(*MW_CALL(Device_Info, .device = device).vulkan);
    MW_CALL(Device_Close, .device = device);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "vulkan_timer: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

#include "core/device/catalog.h"

#include <array>

#include "core/backends/host/host_provider.h"
#include "core/backends/sim/sim_provider.h"

namespace memweir {
namespace {

std::unique_ptr<Provider> MakeHost(const Settings& settings) {
  return std::make_unique<HostProvider>(settings[Settings::kHugePages] != 0);
}

template <bool kVirtualMemory>
std::unique_ptr<Provider> MakeSim(const Settings& settings) {
  return std::make_unique<SimProvider>(SimConfig{.virtual_memory = kVirtualMemory,
                                                 .capacity = settings[Settings::kCapacity],
                                                 .granularity = settings[Settings::kGranularity],
                                                 .outside = settings[Settings::kOutside]});
}

constexpr std::array<CatalogEntry, 3> kCatalog = {{
    {"host", "This machine's memory", MakeHost},
    {"sim", "A simulated GPU with virtual memory: addresses, but no storage", MakeSim<true>},
    {"sim-blocks", "A simulated GPU without virtual memory", MakeSim<false>},
}};

}  // namespace

std::span<const CatalogEntry> Catalog() { return kCatalog; }

const CatalogEntry& FindInCatalog(std::string_view name) {
  std::string known;
  for (const CatalogEntry& entry : kCatalog) {
    if (name == entry.name) return entry;
    known += (known.empty() ? "" : ", ") + std::string(entry.name);
  }
  throw Error(Code::kNotFound, "unknown device " + Quote(name) + "; the devices are " + known);
}

}  // namespace memweir

#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "core/device/settings.h"
#include "core/provider/provider.h"

namespace memweir {

struct CatalogEntry {
  const char* name;
  const char* description;
  std::unique_ptr<Provider> (*make_provider)(const Settings& settings);
};

// The devices that this library knows.
std::span<const CatalogEntry> Catalog();

// Throws for an unknown name, and lists the known ones.
const CatalogEntry& FindInCatalog(std::string_view name);

}  // namespace memweir

#pragma once

#include <optional>

#include "capi/entry.h"
#include "core/pool/regions/contents.h"

namespace memweir::capi {

// Both throw for a struct that is too short or holds an unknown value. Null is fine.
std::optional<Properties> ToProperties(const MW_Properties* properties);
void CheckRegion(const MW_Region* region);

void FillRegion(const BufferInfo& info, MW_Region& region);

}  // namespace memweir::capi

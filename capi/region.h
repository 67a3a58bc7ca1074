#pragma once

#include <optional>

#include "capi/entry.h"
#include "core/pool/regions/contents.h"

namespace memweir::capi {

// Both throw for a struct that is too short or holds an unknown value. Null is fine.
std::optional<Properties> ToProperties(const MW_Properties* properties);
inline void CheckRegion(const MW_Region* region) {
  MW_CHECK_STRUCT(MW_Region, region, memory_type);
}

// `own_object`, if it is not 0, starts `own_offset` before the place.
inline void FillRegion(BlockOffset place, uint64_t own_object, Bytes own_offset,
                       MW_Region& region) {
  static constexpr NativeBlock kNone;
  const NativeBlock& block = place.block != nullptr ? place.block->native : kNone;
  const Bytes offset = place.block != nullptr ? place.offset : 0;
  region.block = block.memory;
  region.block_offset = offset;
  region.object = own_object != 0 ? own_object : block.object;
  region.object_offset = block.object != 0 ? offset : 0;
  if (own_object != 0) region.object_offset = own_offset;
  region.device_address = block.device_address != 0 ? block.device_address + offset : 0;
  region.memory_type = block.memory_type;
}

}  // namespace memweir::capi

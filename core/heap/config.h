#pragma once

#include <chrono>
#include <string>

#include "core/backing/block_backing.h"
#include "core/os/table_memory.h"

namespace memweir {

enum class PoolMode : uint8_t { kAuto, kPages, kBlocks, kAsync };

inline constexpr std::chrono::milliseconds kDefaultParkTimeout{2000};

// A GPU may have this much work queued, and finishes it without the caller's help.
inline constexpr std::chrono::seconds kLongestGpuWait{60};

// The settings of a device, which all of its heaps share.
struct DeviceConfig {
  std::string name;
  PoolMode mode = PoolMode::kAuto;
  Bytes budget = kNoLimit;
  Bytes overflow = 0;
  bool warn_overflow = true;
  std::chrono::milliseconds park_timeout = kDefaultParkTimeout;
  bool track_failures = true;
  uint64_t first_generation = 0;
  int64_t ordinal = 0;
  BlockLimits blocks;
  Bytes nearest_multiple = 0;
  std::pmr::memory_resource* bookkeeping = os::TableMemory();
};

}  // namespace memweir

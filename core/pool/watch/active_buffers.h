#pragma once

#include <algorithm>
#include <vector>

#include "core/pool/pool_state.h"

namespace memweir {

// Those that are live, and those freed but in flight. Neither crops nor empty ones.
inline std::vector<RangeId> ActiveBuffers(const PoolState& state) {
  std::vector<RangeId> active;
  state.streams.ForEach([&](const Stream& stream) {
    for (const Stream::Wait& wait : stream.waits) active.push_back(wait.range);
  });
  std::ranges::sort(active);
  active.erase(std::ranges::unique(active).begin(), active.end());
  for (RangeId id = 1; id < state.placement.record_count(); ++id) {
    if (state.placement[id].generation != Range::kNoBuffer) active.push_back(id);
  }
  std::erase_if(active, [&](RangeId id) {
    return state.placement[id].arena == kCrop || state.placement[id].size == 0;
  });
  return active;
}

}  // namespace memweir

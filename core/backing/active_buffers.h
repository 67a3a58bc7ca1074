#pragma once

#include <algorithm>
#include <vector>

#include "core/backing/backing_context.h"

namespace memweir {

// Visits the live buffers, and those freed but in flight or on loan: these perhaps several times.
// It leaves out crops.
template <class Visitor>
void ForEachLiveOrPending(const BackingContext& context, const Visitor& visit) {
  context.streams.ForEach([&](const Stream& stream) {
    for (const Stream::Wait& wait : stream.waits) visit(wait.range);
  });
  for (const auto& [id, leases] : context.buffers.lent) visit(id);
  context.buffers.ForEachLive([&](RangeId id) {
    if (context.buffers.placement[id].origin.arena != kCrop) visit(id);
  });
}

// Returns each of them once.
inline std::vector<RangeId> LiveAndPendingBuffers(const BackingContext& context) {
  std::vector<RangeId> buffers;
  ForEachLiveOrPending(context, [&](RangeId id) { buffers.push_back(id); });
  std::ranges::sort(buffers);
  buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
  return buffers;
}

// Returns those of them that have bytes among the active ones.
inline std::vector<RangeId> ActiveBuffers(const BackingContext& context) {
  std::vector<RangeId> active = LiveAndPendingBuffers(context);
  std::erase_if(active, [&](RangeId id) {
    return context.buffers.placement[id].size == 0 || context.buffers.IsAsleep(id);
  });
  return active;
}

// Returns those of them that have addresses in one heap.
inline std::vector<RangeId> BuffersOfHeap(const BackingContext& context, HeapId heap) {
  std::vector<RangeId> buffers = LiveAndPendingBuffers(context);
  std::erase_if(buffers, [&](RangeId id) {
    const Origin origin = context.buffers.placement[id].origin;
    return origin.heap != heap || origin.arena > kStitched;
  });
  return buffers;
}

}  // namespace memweir

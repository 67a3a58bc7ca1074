#include "core/device/plain_calls.h"

#include <mutex>

namespace memweir {
namespace {

// Runs `call` with the lanes recalled, and lends them again if it has served.
template <class Call>
[[gnu::noinline]] auto WithRecall(Handle handle, Access::Kind kind, Key stream, bool no_callbacks,
                                  const Call& call) noexcept {
  DeviceSlot& slot = device_slots[SlotOf(handle)];
  decltype(call(*slot.pool, slot.crowd)) result{};
  const bool gathered = slot.crowd.gathered();
  if (!gathered && slot.PlainDevice() == 0) return result;
  const bool met_another = !gathered || slot.mutex.held();
  try {
    Access pool(handle, kind, Access::Shelves::kKept);
    pool.RunNoCallbacks(no_callbacks);
    if (slot.references == 0 || !pool->can_use_lanes()) {
      slot.crowd.Reset();
    } else {
      slot.crowd.NoteCall(met_another, pool->state().counters.num_allocs);
    }
    if (!pool->takes_plain_calls() || (stream != 0 && !pool->NoteIfQuiet(stream))) return result;
    result = call(*pool, slot.crowd);
    if (result && slot.references != 0) slot.crowd.Lend(*pool);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the general way reports it.
  }
  return result;
}

}  // namespace

Grant AllocateInCrowd(Handle device, Bytes size, Handle stream, bool cached_only) noexcept {
  if (!NullOrBeside(stream, device)) return {};
  DeviceSlot& slot = device_slots[SlotOf(device)];
  const size_t lane = Crowd::OwnLane();
  const bool small = size <= Lanes::kLargestRequest;
  if (small && slot.crowd.lent(lane)) {
    const std::scoped_lock lock(Crowd::LockOf(lane));
    if (slot.crowd.lent(lane) && slot.key == KeyOf(device)) {
      const Grant grant = slot.pool->lanes().TryAllocate(lane, size, KeyOf(stream));
      if (grant) return grant;
    }
  }
  return WithRecall(
      device, Access::kDevice, KeyOf(stream), cached_only, [&](Pool& pool, Crowd& crowd) {
        if (!small || !crowd.gathered())
          return pool.TryAllocate(size, static_cast<uint32_t>(stream));
        const Grant grant = pool.AllocateInLane(lane, size, KeyOf(stream), cached_only);
        if (!grant && !cached_only) crowd.Disperse();
        return grant;
      });
}

bool FreeInCrowd(Handle buffer, Handle stream) noexcept {
  if (!NullOrBeside(stream, buffer)) return false;
  DeviceSlot& slot = device_slots[SlotOf(buffer)];
  if (const size_t lane = LaneOf(KeyOf(buffer)); lane < Lanes::kCount && slot.crowd.lent(lane)) {
    const std::scoped_lock lock(Crowd::LockOf(lane));
    if (slot.crowd.lent(lane) && slot.pool->lanes().TryFree(lane, KeyOf(buffer), KeyOf(stream))) {
      return true;
    }
  }
  return WithRecall(buffer, Access::kBuffer, KeyOf(stream), false,
                    [&](Pool& pool, Crowd& /*crowd*/) {
                      return pool.TryFree(KeyOf(buffer), static_cast<uint32_t>(stream));
                    });
}

}  // namespace memweir

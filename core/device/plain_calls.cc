#include "core/device/plain_calls.h"

namespace memweir {
namespace {

// Runs `call` with the lanes recalled, and lends them again if it has served.
template <class Call>
auto WithRecall(Handle handle, Access::Kind kind, Access::Purpose purpose, Key stream,
                bool no_callbacks, const Call& call) noexcept {
  DeviceSlot& slot = device_slots[SlotOf(handle)];
  decltype(call(*slot.pool, slot.crowd)) result{};
  const bool gathered = slot.crowd.gathered();
  if (!gathered && slot.PlainDevice() == 0) return result;
  const bool met_another = !gathered || slot.mutex.held();
  try {
    Access pool(handle, kind, purpose);
    pool.RunNoCallbacks(no_callbacks);
    if (slot.references == 0 || !pool->can_use_lanes()) {
      slot.crowd.Reset();
    } else {
      slot.crowd.NoteCall(met_another, pool->state().counters.num_allocs);
    }
    if (!pool->takes_plain_calls()) return result;
    if (stream != 0 && !pool->NoteIfQuiet(stream)) {
      slot.crowd.NotePoorLending();
      return result;
    }
    result = call(*pool, slot.crowd);
    if (result && slot.references != 0) slot.crowd.Lend(*pool);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the general way reports it.
  }
  return result;
}

}  // namespace

Grant AllocateWithRecall(Handle device, Bytes size, Key stream, bool cached_only) noexcept {
  const bool small = size <= Lanes::kLargestRequest;
  const auto allocate = [&](Pool& pool, Crowd& crowd) {
    if (!small || !crowd.gathered()) return pool.TryAllocate(size, static_cast<uint32_t>(stream));
    const Grant grant = pool.AllocateInLane(Crowd::OwnLane(), size, stream, cached_only);
    if (!grant && !cached_only) crowd.Disperse();
    return grant;
  };
  const auto purpose = small ? Access::Purpose::kLaneCall : Access::Purpose::kAllocateOrFree;
  return WithRecall(device, Access::kDevice, purpose, stream, cached_only, allocate);
}

bool FreeWithRecall(Handle buffer, Key stream) noexcept {
  const auto free = [&](Pool& pool, Crowd& /*crowd*/) {
    return pool.TryFree(KeyOf(buffer), static_cast<uint32_t>(stream));
  };
  return WithRecall(buffer, Access::kBuffer, Access::Purpose::kLaneCall, stream, false, free);
}

}  // namespace memweir

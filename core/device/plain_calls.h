// The short way for plain calls: a buffer by handle, with no option but a stream that has no work
// pending. Each function either does the whole call or changes nothing, and then the general way
// does it or explains why it cannot be done.
#pragma once

#include "core/device/registry.h"
#include "core/pool/plain_path.h"

namespace memweir {

// Whether a call's second handle is null, or could be of the same device as its first.
inline bool NullOrBeside(Handle other, Handle first) {
  return other == 0 || (SlotOf(other ^ first) == 0 && KeyOf(other) != 0);
}

// False if other threads may be about: the call is then for AllocateInCrowd or FreeInCrowd.
[[gnu::always_inline]] inline bool LockAlone(DeviceSlot& slot) noexcept {
  return !Rarely(slot.PlainDevice() == 0) && !Rarely(!slot.mutex.try_lock());
}

// These three are for a locked slot.
[[gnu::always_inline]] inline bool IsNullOrQuiet(DeviceSlot& slot, Handle stream) noexcept {
  if (stream == slot.quiet_stream || stream == 0) return true;
  if (SlotOf(stream ^ slot.PlainDevice()) != 0 || !slot.pool->NoteIfQuiet(KeyOf(stream))) {
    return false;
  }
  slot.quiet_stream = stream;
  return true;
}

[[gnu::always_inline]] inline Grant AllocateAlone(DeviceSlot& slot, Handle device, Bytes size,
                                                  Handle stream) noexcept {
  if (Rarely(device != slot.PlainDevice()) || Rarely(device == 0) ||
      Rarely(!IsNullOrQuiet(slot, stream))) {
    return {};
  }
  return slot.pool->TryAllocate(size, static_cast<uint32_t>(stream));
}

[[gnu::always_inline]] inline bool FreeAlone(DeviceSlot& slot, Handle buffer,
                                             Handle stream) noexcept {
  if (Rarely(slot.PlainDevice() == 0) || Rarely(!IsNullOrQuiet(slot, stream))) return false;
  return slot.pool->TryFree(KeyOf(buffer), static_cast<uint32_t>(stream));
}

// Runs `call` on the lanes, if this one is lent or soon will be.
template <class Call>
[[gnu::always_inline]] inline auto InLane(DeviceSlot& slot, size_t lane,
                                          const Call& call) noexcept {
  decltype(call(slot.pool->lanes())) result{};
  if (Rarely(!slot.crowd.lent(lane)) && !slot.crowd.AwaitLending(lane, slot.mutex)) return result;
  os::Mutex& lock = Crowd::LockOf(lane);
  lock.lock();
  if (!Rarely(!slot.crowd.lent(lane))) result = call(slot.pool->lanes());
  lock.unlock();
  return result;
}

// These recall the lanes, and lend them again once they have served.
Grant AllocateWithRecall(Handle device, Bytes size, Key stream, bool cached_only) noexcept;
bool FreeWithRecall(Handle buffer, Key stream) noexcept;

// The key is 0 if it refuses.
[[gnu::always_inline]] inline Grant AllocateInCrowd(Handle device, Bytes size, Handle stream,
                                                    bool cached_only) noexcept {
  if (Rarely(!NullOrBeside(stream, device))) return {};
  DeviceSlot& slot = device_slots[SlotOf(device)];
  if (size <= Lanes::kLargestRequest && slot.crowd.gathered()) {
    const size_t lane = Crowd::OwnLane();
    const Grant grant = InLane(slot, lane, [&](Lanes& lanes) {
      return slot.key == KeyOf(device) ? lanes.TryAllocate(lane, size, KeyOf(stream)) : Grant();
    });
    if (!Rarely(!grant)) return grant;
  }
  return AllocateWithRecall(device, size, KeyOf(stream), cached_only);
}

[[gnu::always_inline]] inline bool FreeInCrowd(Handle buffer, Handle stream) noexcept {
  if (Rarely(!NullOrBeside(stream, buffer))) return false;
  const size_t lane = LaneOf(KeyOf(buffer));
  const bool freed =
      lane < Lanes::kCount &&
      InLane(
          device_slots[SlotOf(buffer)], lane,
          [&](Lanes& lanes) { return lanes.TryFree(lane, KeyOf(buffer), KeyOf(stream)); });
  return !Rarely(!freed) || FreeWithRecall(buffer, KeyOf(stream));
}

}  // namespace memweir

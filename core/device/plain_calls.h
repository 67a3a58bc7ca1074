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

// False if other threads may be about: the call is then for the last two functions.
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

// The key is 0 if it refuses.
Grant AllocateInCrowd(Handle device, Bytes size, Handle stream, bool cached_only) noexcept;
bool FreeInCrowd(Handle buffer, Handle stream) noexcept;

}  // namespace memweir

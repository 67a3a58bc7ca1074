// Recognises plain calls, and sends them the short way.
#include "core/device/plain_calls.h"

#include "capi/entry.h"

namespace memweir::capi {
namespace {

// A field that is appended to one of these structs must be tested here too.
bool IsPlain(const MW_Device_Allocate_Args* args) {
  return !Rarely(args == nullptr) &&
         !Rarely(args->struct_size < MW_STRUCT_SIZE(MW_Device_Allocate_Args, capture_group)) &&
         !Rarely((Unwrap(args->account) | Unwrap(args->tag) | Unwrap(args->properties) |
                  Unwrap(args->region) | args->native_stream | (args->alignment & ~kQuantum) |
                  ((args->size - 1) / kLargestSize)) != 0);
}

bool IsPlain(const MW_Buffer_Free_Args* args) {
  return !Rarely(args == nullptr) &&
         !Rarely(args->struct_size < MW_STRUCT_SIZE(MW_Buffer_Free_Args, native_stream)) &&
         !Rarely((args->point | args->native_stream | uint64_t{args->after_all_work}) != 0) &&
         !Rarely(args->buffer == nullptr);
}

void Deliver(Grant grant, MW_Device_Allocate_Args& args) {
  args.buffer = Wrap<MW_Buffer>(HandleBeside(Unwrap(args.device), grant.key));
  args.address = grant.address;
}

[[gnu::noinline, gnu::flatten]] MW_Error* CallInCrowd(MW_Device_Allocate_Args* args) noexcept {
  const Grant grant =
      AllocateInCrowd(Unwrap(args->device), args->size, Unwrap(args->stream), args->cached_only);
  if (!grant) return CallGenerally(args);
  Deliver(grant, *args);
  return nullptr;
}

[[gnu::noinline, gnu::flatten]] MW_Error* CallInCrowd(MW_Buffer_Free_Args* args) noexcept {
  return FreeInCrowd(Unwrap(args->buffer), Unwrap(args->stream)) ? nullptr : CallGenerally(args);
}

// These are apart from the entry points, so that a call that goes another way saves no registers.
[[gnu::noinline, gnu::flatten]] MW_Error* CallAlone(MW_Device_Allocate_Args* args,
                                                    DeviceSlot& slot) noexcept {
  const Grant grant = AllocateAlone(slot, Unwrap(args->device), args->size, Unwrap(args->stream));
  if (!grant) {
    slot.mutex.unlock();
    return CallGenerally(args);
  }
  Deliver(grant, *args);
  slot.mutex.unlock();
  return nullptr;
}

[[gnu::noinline, gnu::flatten]] MW_Error* CallAlone(MW_Buffer_Free_Args* args,
                                                    DeviceSlot& slot) noexcept {
  const bool freed = FreeAlone(slot, Unwrap(args->buffer), Unwrap(args->stream));
  slot.mutex.unlock();
  return freed ? nullptr : CallGenerally(args);
}

}  // namespace

template <>
[[gnu::flatten]] MW_Error* EntryPoint(MW_Device_Allocate_Args* args) noexcept {
  if (!IsPlain(args)) return CallGenerally(args);
  DeviceSlot& slot = device_slots[SlotOf(Unwrap(args->device))];
  return LockAlone(slot) ? CallAlone(args, slot) : CallInCrowd(args);
}

template <>
[[gnu::flatten]] MW_Error* EntryPoint(MW_Buffer_Free_Args* args) noexcept {
  if (!IsPlain(args)) return CallGenerally(args);
  DeviceSlot& slot = device_slots[SlotOf(Unwrap(args->buffer))];
  return LockAlone(slot) ? CallAlone(args, slot) : CallInCrowd(args);
}

}  // namespace memweir::capi

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/base/error.h"
#include "core/device/registry.h"
#include "core/os/thread_storage.h"
#include "memweir/memweir.h"

struct MW_Error : memweir::Immovable {
  explicit MW_Error(memweir::Error cause);

  memweir::Error error;
  std::vector<MW_Holder> holders;  // Their text lies in `error`.
  std::vector<const MW_Holder*> holder_pointers;
};

// What every entry point shares: check the struct, unwrap handles, call the core, translate errors.
namespace memweir::capi {

// The error for the exception being handled.
MW_Error* TranslateException() noexcept;
// This error takes no memory to give out.
MW_Error* NoBookkeeping() noexcept;
[[noreturn]] void ThrowBadStruct(const char* name, const size_t* struct_size, size_t least);
[[noreturn]] void ThrowNull(const char* field);

// For the optional structs that an argument struct points to. `last` is as in MW_FOR_EACH_FUNCTION.
#define MW_CHECK_STRUCT(type, pointer, last) CheckStruct(pointer, MW_STRUCT_SIZE(type, last), #type)
#define MW_COPY_STRUCT(type, pointer, last) CopyStruct(pointer, MW_STRUCT_SIZE(type, last), #type)

// Reads a field that was appended after its struct was first published. An older caller gets zero.
#define MW_LATER_FIELD(args, field) \
  (MW_HAS_FIELD(args, field) ? (args).field : decltype((args).field){})
#define MW_HAS_FIELD(args, field) \
  ((args).struct_size >= MW_STRUCT_SIZE(std::remove_cvref_t<decltype(args)>, field))

// Writes such a field, unless the caller's struct ends before it.
#define MW_SET_LATER_FIELD(args, field, value) \
  (MW_HAS_FIELD(args, field) ? void((args).field = (value)) : void())

template <class Struct>
void CheckStruct(const Struct* given, size_t least, const char* name) {
  if (given != nullptr && given->struct_size < least)
    ThrowBadStruct(name, &given->struct_size, least);
}

// Fields beyond the caller's size are zero in the copy.
template <class Struct>
std::optional<Struct> CopyStruct(const Struct* given, size_t least, const char* name) {
  CheckStruct(given, least, name);
  if (given == nullptr) return std::nullopt;
  Struct copy{};
  const size_t size = std::min(given->struct_size, sizeof copy);
  std::memcpy(&copy, given, size);
  copy.struct_size = size;
  copy.extension_start = nullptr;
  return copy;
}

template <class T>
T* Required(T* pointer, const char* field) {
  if (pointer == nullptr) ThrowNull(field);
  return pointer;
}

inline std::string_view OptionalText(const char* text) {
  return text != nullptr ? text : std::string_view();
}

static_assert(sizeof(void*) == sizeof(Handle), "handles need 64-bit pointers");

inline Handle Unwrap(const void* opaque) { return reinterpret_cast<Handle>(opaque); }

template <class Opaque>
Opaque* Wrap(Handle handle) {
  return reinterpret_cast<Opaque*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

// Runs a user's release callback when it is destroyed, unless the call that made it failed.
class UserContext : Immovable {
 public:
  UserContext(void* context, MW_ReleaseCallback* release) : context_(context), release_(release) {}
  ~UserContext() {
    if (taken_ && release_ != nullptr) release_(context_);
  }

  void Take() { taken_ = true; }
  [[nodiscard]] void* get() const { return context_; }

 private:
  void* context_;
  MW_ReleaseCallback* release_;
  bool taken_ = false;
};

MW_Holder ToHolder(const HolderTotal& total);

// Each function, in the table's order, with the last field of its first published struct. A field
// that is appended later may be touched only if the caller's struct_size reaches its end.
#define MW_FOR_EACH_FUNCTION(X)                                 \
  X(Error_Destroy, error)                                       \
  X(Error_Message, message_size)                                \
  X(Error_GetCode, code)                                        \
  X(Error_OutOfMemory, num_holders)                             \
  X(Size_Parse, bytes)                                          \
  X(Device_List, user_context)                                  \
  X(Device_Open, bookkeeping)                                   \
  X(Device_Close, device)                                       \
  X(Device_Destroy, live_bytes)                                 \
  X(Device_Info, bookkeeping)                                   \
  X(Device_Conform, conformed_alignment)                        \
  X(Device_SetBudget, budget_bytes)                             \
  X(Device_Trim, released_bytes)                                \
  X(Device_Allocate, capture_group)                             \
  X(Device_MapFile, address)                                    \
  X(Device_Adopt, buffer)                                       \
  X(Device_AnnounceCapture, ended)                              \
  X(Device_Holders, user_context)                               \
  X(Device_Stats, wrapped_allocs)                               \
  X(Device_ResetPeakStats, device)                              \
  X(Device_MemoryStats, bytes_in_use)                           \
  X(Device_Accounting, released_bytes_high)                     \
  X(Device_Counts, region_bytes)                                \
  X(Device_DriverStats, dropped_log_records)                    \
  X(Device_FailureReport, json_capacity)                        \
  X(Device_LastOutOfMemory, error)                              \
  X(Device_AddFailureHandler, hook)                             \
  X(Device_AddLogSink, hook)                                    \
  X(Device_Record, release)                                     \
  X(Device_Snapshot, user_context)                              \
  X(Buffer_Free, native_stream)                                 \
  X(Buffer_Retain, buffer)                                      \
  X(Buffer_Crop, crop)                                          \
  X(Buffer_Map, pointer)                                        \
  X(Buffer_Unmap, buffer)                                       \
  X(Buffer_Sync, invalidate)                                    \
  X(Buffer_Upload, size)                                        \
  X(Buffer_Download, size)                                      \
  X(Buffer_Clear, buffer)                                       \
  X(Buffer_RecordUse, wait)                                     \
  X(Buffer_Info, device)                                        \
  X(Stream_Create, native)                                      \
  X(Stream_Destroy, work_finished)                              \
  X(Stream_Submit, submitted)                                   \
  X(Stream_Advance, point)                                      \
  X(Stream_Query, native)                                       \
  X(Account_Create, reclaim_context)                            \
  X(Account_Close, account)                                     \
  X(Account_SetLimit, limit_bytes)                              \
  X(Account_Stats, num_oom)                                     \
  X(Measurement_Start, measurement)                             \
  X(Measurement_Read, num_oom)                                  \
  X(Hook_Remove, hook)                                          \
  X(Executable_Compile, executable)                             \
  X(Executable_Destroy, executable)                             \
  X(Executable_Info, buffer_capacity)                           \
  X(Executable_Allocation, donated)                             \
  X(Executable_GetCompiledMemoryStats, host_temp_size_in_bytes) \
  X(Executable_Load, native_stream)                             \
  X(Heap_Create, shareable)                                     \
  X(Heap_Close, heap)                                           \
  X(Heap_Stats, shareable)                                      \
  X(Device_Heaps, user_context)                                 \
  X(Device_DefaultConfig, nearest_multiple)                     \
  X(Device_DriverHeaps, user_context)                           \
  X(Defragmentation_Begin, num_moves)                           \
  X(Defragmentation_End, released_bytes)                        \
  X(Heap_Sleep, parking)                                        \
  X(Heap_Wake, parking)                                         \
  X(Buffer_Resize, parking)                                     \
  X(Device_Residency, imported_bytes)                           \
  X(Buffer_Share, token_size)                                   \
  X(Device_OpenShared, size)

template <class Args>
struct Function;

// This declares the bodies. They throw, and may rely on the struct's first published fields.
// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression): a field may be a pointer.
#define MW_DECLARE(name, last)                                                   \
  void name(MW_##name##_Args& args);                                             \
  template <>                                                                    \
  struct Function<MW_##name##_Args> {                                            \
    static constexpr auto kBody = name;                                          \
    static constexpr size_t kLeastSize = MW_STRUCT_SIZE(MW_##name##_Args, last); \
    static constexpr const char* kStructName = "MW_" #name "_Args";              \
  };
MW_FOR_EACH_FUNCTION(MW_DECLARE)
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression)
#undef MW_DECLARE

// Checks the struct, runs the body, and turns what is thrown into an error.
template <class Args>
[[gnu::flatten]] MW_Error* EntryPoint(Args* args) noexcept {
  using Called = Function<Args>;
  if (Rarely(!os::ThreadStorage::Prepare())) return NoBookkeeping();
  try {
    if (Rarely(args == nullptr) || Rarely(args->struct_size < Called::kLeastSize)) {
      ThrowBadStruct(Called::kStructName, args != nullptr ? &args->struct_size : nullptr,
                     Called::kLeastSize);
    }
    Called::kBody(*args);
    return nullptr;
  } catch (...) {
    return TranslateException();
  }
}

// These are compiled beside their bodies, so that each is one function.
extern template MW_Error* EntryPoint(MW_Device_Allocate_Args* args) noexcept;
extern template MW_Error* EntryPoint(MW_Buffer_Free_Args* args) noexcept;

}  // namespace memweir::capi

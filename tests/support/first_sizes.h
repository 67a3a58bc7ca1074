#pragma once

#include <memweir/memweir.h>

#include <map>
#include <string_view>

namespace memweir::test {

// The least struct_size that a function accepts: a caller of an older release has a shorter struct,
// and PJRT lets two of them end early. `size` is today's.
inline size_t LeastSize(std::string_view function, size_t size) {
#define MW_ENDED_AT(name, last)                         \
  {                                                     \
    "MW_" #name, MW_STRUCT_SIZE(MW_##name##_Args, last) \
  }
  // NOLINTBEGIN(bugprone-sizeof-expression): a field may be a pointer.
  static const std::map<std::string_view, size_t> kSizes = {
      MW_ENDED_AT(Account_Create, reclaim_context),
      MW_ENDED_AT(Buffer_Crop, crop),
      MW_ENDED_AT(Buffer_Info, device),
      MW_ENDED_AT(Device_Allocate, capture_group),
      MW_ENDED_AT(Device_Conform, conformed_alignment),
      MW_ENDED_AT(Device_MemoryStats, bytes_in_use),
      MW_ENDED_AT(Device_SetBudget, budget_bytes),
      MW_ENDED_AT(Device_Stats, wrapped_allocs),
      MW_ENDED_AT(Error_OutOfMemory, num_holders),
      MW_ENDED_AT(Executable_GetCompiledMemoryStats, host_temp_size_in_bytes),
      MW_ENDED_AT(Executable_Load, native_stream),
      MW_ENDED_AT(Stream_Create, native),
  };
  // NOLINTEND(bugprone-sizeof-expression)
#undef MW_ENDED_AT
  const auto found = kSizes.find(function);
  return found != kSizes.end() ? found->second : size;
}

}  // namespace memweir::test

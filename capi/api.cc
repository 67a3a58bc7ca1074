#include "capi/entry.h"

namespace memweir::capi {
namespace {

template <class Args>
MW_Error* Call(void (*body)(Args&), Args* args, size_t least, const char* name) noexcept {
  try {
    if (args == nullptr || args->struct_size < least) [[unlikely]] {
      ThrowBadStruct(name, args != nullptr ? &args->struct_size : nullptr, least);
    }
    body(*args);
    return nullptr;
  } catch (...) {
    return TranslateException();
  }
}

#define MW_ENTRY(name, last)                                                              \
  .MW_##name = [](MW_##name##_Args* args) noexcept {                                      \
    return Call(name, args, MW_STRUCT_SIZE(MW_##name##_Args, last), "MW_" #name "_Args"); \
  },

// NOLINTBEGIN(bugprone-sizeof-expression): a last field may well be a pointer.
constexpr MW_Api kApi = {.struct_size = MW_Api_STRUCT_SIZE,
                         .version = {.struct_size = MW_Api_Version_STRUCT_SIZE,
                                     .major_version = MW_API_MAJOR,
                                     .minor_version = MW_API_MINOR},
                         .release = MEMWEIR_RELEASE,
                         MW_FOR_EACH_FUNCTION(MW_ENTRY)};
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace
}  // namespace memweir::capi

extern "C" [[gnu::visibility("default")]] const MW_Api* MW_GetApi() { return &memweir::capi::kApi; }

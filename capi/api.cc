#include "capi/entry.h"

namespace memweir::capi {
namespace {

#define MW_ENTRY(name, last) .MW_##name = EntryPoint<MW_##name##_Args>,

constexpr MW_Api kApi = {.struct_size = MW_Api_STRUCT_SIZE,
                         .version = {.struct_size = MW_Api_Version_STRUCT_SIZE,
                                     .major_version = MW_API_MAJOR,
                                     .minor_version = MW_API_MINOR},
                         .release = MEMWEIR_RELEASE,
                         MW_FOR_EACH_FUNCTION(MW_ENTRY)};

}  // namespace
}  // namespace memweir::capi

extern "C" [[gnu::visibility("default")]] const MW_Api* MW_GetApi() { return &memweir::capi::kApi; }

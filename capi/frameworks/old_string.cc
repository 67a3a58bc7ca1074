// In this file alone, std::string is the one from before C++11.
#undef _GLIBCXX_USE_CXX11_ABI
#define _GLIBCXX_USE_CXX11_ABI 0  // NOLINT(bugprone-reserved-identifier,readability-*)

#include <string>

#include "capi/frameworks/libtorch.h"

namespace memweir::frameworks {

void ConstructWithOldString(void* constructor, void* error, SourceLocation where,
                            const char* message) {
  reinterpret_cast<void (*)(void*, SourceLocation, std::string)>(constructor)(error, where,
                                                                              message);
}

}  // namespace memweir::frameworks

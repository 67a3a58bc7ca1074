#include "capi/frameworks/libtorch.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <stdexcept>
#include <string>
#include <typeinfo>

namespace memweir::frameworks {
namespace {

// An object starts with a pointer into its vtable, past the offset to its top and its type.
constexpr size_t kVtableHeader = 2;

// Far more than a c10::Error, which is about 130 bytes.
constexpr size_t kErrorSize = 1024;

// A symbol of a library that is already loaded, or of those that it needs.
void* Find(const char* library, const char* symbol) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (loaded == nullptr) return nullptr;
  void* found = dlsym(loaded, symbol);
  dlclose(loaded);
  return found;
}

void* FindInC10(const char* symbol) { return Find("libc10_cuda.so", symbol); }

void**& VtableOf(void* object) { return *static_cast<void***>(object); }

// Builds a c10::Error, to which OutOfMemoryError adds nothing but its type.
bool ConstructError(void* error, const char* message) {
  const SourceLocation where = {.function = "MW_Torch_Allocate", .file = "memweir", .line = 0};
#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI
  if (void* constructor = FindInC10("_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_"
                                    "stringIcSt11char_traitsIcESaIcEEE")) {
    reinterpret_cast<void (*)(void*, SourceLocation, std::string)>(constructor)(error, where,
                                                                                message);
    return true;
  }
#endif
  void* constructor = FindInC10("_ZN3c105ErrorC1ENS_14SourceLocationESs");
  if (constructor != nullptr) ConstructWithOldString(constructor, error, where, message);
  return constructor != nullptr;
}

size_t SizeOfSymbol(void* symbol) {
  Dl_info info{};
  void* entry = nullptr;
  const bool found = dladdr1(symbol, &info, &entry, RTLD_DL_SYMENT) != 0 && entry != nullptr;
  return found && info.dli_saddr == symbol ? static_cast<const ElfW(Sym)*>(entry)->st_size : 0;
}

}  // namespace

void ThrowTorchOutOfMemory(const char* message) {
  auto* type = static_cast<std::type_info*>(FindInC10("_ZTIN3c1016OutOfMemoryErrorE"));
  auto* vtable = static_cast<void**>(FindInC10("_ZTVN3c1016OutOfMemoryErrorE"));
  if (type != nullptr && vtable != nullptr) {
    void* error = abi::__cxa_allocate_exception(kErrorSize);
    bool constructed = false;
    try {
      constructed = ConstructError(error, message);
    } catch (...) {
      abi::__cxa_free_exception(error);
      throw;
    }
    if (constructed) {
      VtableOf(error) = vtable + kVtableHeader;
      abi::__cxa_throw(error, type,
                       [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
    }
    abi::__cxa_free_exception(error);
  }
  throw std::runtime_error(message);
}

// Gives that one object a copy of its class's vtable with one entry changed, as a subclass would.
// A real subclass would have to be compiled against each release.
bool OverrideCacheInfo(CacheInfo* replacement) {
  auto* current =
      static_cast<std::atomic<void*>*>(FindInC10("_ZN3c104cuda20CUDACachingAllocator9allocatorE"));
  auto* vtable = static_cast<void**>(Find(
      "libtorch_cuda.so", "_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE"));
  void* original =
      Find("libtorch_cuda.so",
           "_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator9cacheInfoEaPm");
  if (current == nullptr || vtable == nullptr || original == nullptr) return false;

  void* allocator = current->load();
  if (allocator == nullptr || VtableOf(allocator) != vtable + kVtableHeader) return false;
  const std::span entries(vtable, SizeOfSymbol(static_cast<void*>(vtable)) / sizeof(void*));
  if (std::ranges::count(entries, original) != 1) return false;

  auto* copy = new void*[entries.size()];  // It must outlast the allocator.
  std::ranges::replace_copy(entries, copy, original, reinterpret_cast<void*>(replacement));
  VtableOf(allocator) = copy + kVtableHeader;
  return true;
}

}  // namespace memweir::frameworks

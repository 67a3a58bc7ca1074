#pragma once

#include <dlfcn.h>

#include "core/os/virtual_memory.h"

namespace memweir::os {

// The host program's AddressSanitizer, which knows nothing of memory that we divide ourselves. It
// is found at run time, so the library need not be built with it.
class AddressSanitizer {
 public:
  // Null if the process has none. It is looked up as the library loads, when no lock of ours is
  // held.
  static const AddressSanitizer* OfThisProcess() {
    return kFound.forbid_ != nullptr && kFound.allow_ != nullptr ? &kFound : nullptr;
  }

  void Forbid(Extent memory) const noexcept { forbid_(AsPointer(memory.address), memory.size); }
  void Allow(Extent memory) const noexcept { allow_(AsPointer(memory.address), memory.size); }

 private:
  using Mark = void (*)(const volatile void*, size_t);

  AddressSanitizer() noexcept = default;
  static Mark Find(const char* name) noexcept {
    void* function = dlsym(RTLD_DEFAULT, name);
    if (function == nullptr) dlerror();  // NOLINT(concurrency-mt-unsafe): or the host would see it.
    return reinterpret_cast<Mark>(function);
  }

  static const AddressSanitizer kFound;
  Mark forbid_ = Find("__asan_poison_memory_region");
  Mark allow_ = Find("__asan_unpoison_memory_region");
};

inline const AddressSanitizer AddressSanitizer::kFound;

}  // namespace memweir::os

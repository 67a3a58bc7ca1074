// mimalloc, loaded privately: linked, it could replace the malloc that the other contenders use.
#include <dlfcn.h>

#include <stdexcept>

#include "tests/bench/contender.h"

namespace memweir::bench {
namespace {

template <typename Function>
Function* Load(const char* name) {
  void* library = dlopen(MEMWEIR_MIMALLOC_PATH, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(symbol);
}

class Mimalloc final : public Contender {
 public:
  explicit Mimalloc(const Trace& trace) : trace_(trace), buffers_(trace.slots) {}

  void RunPass() override {
    for (const Event& event : trace_.events) {
      void*& buffer = buffers_[event.slot];
      if (event.is_free) {
        free_(buffer);
      } else {
        buffer = allocate_(event.size, kAlignment);
        if (buffer == nullptr) throw std::runtime_error("mimalloc ran out of memory");
      }
    }
  }

 private:
  using Allocate = void*(size_t size, size_t alignment);
  using Free = void(void* memory);

  const Trace& trace_;
  std::vector<void*> buffers_;
  Allocate* allocate_ = Load<Allocate>("mi_malloc_aligned");
  Free* free_ = Load<Free>("mi_free");
};

}  // namespace

std::unique_ptr<Contender> MakeMimalloc(const Trace& trace) {
  return std::make_unique<Mimalloc>(trace);
}

}  // namespace memweir::bench

// mimalloc, loaded privately: linked, it could replace the malloc that the other contenders use.
#include <dlfcn.h>

#include <stdexcept>

#include "tests/bench/replayer.h"

namespace memweir::bench {
namespace {

template <typename Function>
Function* Load(const char* name) {
  void* library = dlopen(MEMWEIR_MIMALLOC_PATH, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(symbol);
}

class Mimalloc {
 public:
  explicit Mimalloc(const Trace& trace) : buffers_(trace.slots) {}

  void Allocate(const Event& event) {
    buffers_[event.slot] = allocate_(event.size, kAlignment);
    if (buffers_[event.slot] == nullptr) throw std::runtime_error("mimalloc ran out of memory");
  }
  void Free(const Event& event) { free_(buffers_[event.slot]); }

 private:
  std::vector<void*> buffers_;
  void* (*allocate_)(size_t, size_t) = Load<void*(size_t, size_t)>("mi_malloc_aligned");
  void (*free_)(void*) = Load<void(void*)>("mi_free");
};

}  // namespace

std::unique_ptr<Replayer> MakeMimalloc(const Trace& trace) {
  return std::make_unique<ReplayerOf<Mimalloc>>(trace);
}

}  // namespace memweir::bench

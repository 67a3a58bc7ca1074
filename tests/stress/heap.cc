#include "tests/stress/heap.h"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <span>
#include <string_view>

namespace memweir::stress::heap {
namespace {

struct Code {
  uintptr_t start = 0;
  uintptr_t size = 0;

  [[nodiscard]] bool Holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - start < size;
  }
};

constinit Code library;
constinit Code cxx_runtime;
constinit std::atomic<int64_t> live{0};
constinit std::atomic<int64_t> peak{0};

struct Plan {
  uint64_t skip = 0;
  uint64_t count = 0;
  uint64_t refusals = 0;
  int spared = 0;
};
constinit thread_local Plan plan;

int NoteCode(dl_phdr_info* object, size_t /*size*/, void* /*context*/) {
  const std::string_view path = object->dlpi_name;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    const Code code{object->dlpi_addr + segment.p_vaddr, segment.p_memsz};
    if (name.starts_with("libmemweir.so")) library = code;
    if (name.starts_with("libstdc++.so")) cxx_runtime = code;
  }
  return 0;
}

[[gnu::constructor]] void FindLibraries() { dl_iterate_phdr(NoteCode, nullptr); }

// The C++ runtime allocates for whoever called it.
bool IsLibrarys(const void* caller) {
  if (!cxx_runtime.Holds(caller)) return library.Holds(caller);
  std::array<void*, 10> frames{};
  backtrace(frames.data(), frames.size());
  const auto* frame = std::ranges::find(frames, caller);
  while (frame != frames.end() && cxx_runtime.Holds(*frame)) ++frame;
  return frame != frames.end() && library.Holds(*frame);
}

bool IsRefused() {
  if (plan.count == 0 || plan.spared != 0) return false;
  if (plan.skip != 0) {
    --plan.skip;
    return false;
  }
  --plan.count;
  ++plan.refusals;
  return true;
}

// It lies just before the memory.
struct alignas(16) Header {
  void* start;
  int64_t librarys_bytes;
};

void* TryAllocate(const void* caller, size_t size, std::align_val_t alignment = {}) noexcept {
  const bool librarys = IsLibrarys(caller);
  if (librarys && IsRefused()) return nullptr;
  const size_t lead = std::max(sizeof(Header), static_cast<size_t>(alignment));
  void* start = nullptr;
  if (size > PTRDIFF_MAX || posix_memalign(&start, lead, lead + size) != 0) return nullptr;
  void* memory = static_cast<char*>(start) + lead;
  static_cast<Header*>(memory)[-1] = {start, librarys ? static_cast<int64_t>(size) : 0};
  if (librarys) {
    const int64_t now = live += static_cast<int64_t>(size);
    if (now > peak) peak = now;
  }
  return memory;
}

void* OrThrow(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void Release(void* memory) noexcept {
  if (memory == nullptr) return;
  const Header header = static_cast<Header*>(memory)[-1];
  if (header.librarys_bytes != 0) live -= header.librarys_bytes;
  std::free(header.start);
}

}  // namespace

void Refuse(uint64_t skip, uint64_t count) {
  plan.skip = skip;
  plan.count = count;
}

uint64_t Refusals() { return plan.refusals; }

Spared::Spared() { ++plan.spared; }
Spared::~Spared() { --plan.spared; }

void* AllocateForLibrary(void* /*context*/, size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return TryAllocate(reinterpret_cast<const void*>(library.start), size);
}
void FreeForLibrary(void* /*context*/, void* memory) { Release(memory); }

int64_t LiveBytes() { return live; }
int64_t TakePeak() { return peak.exchange(live); }

}  // namespace memweir::stress::heap

// Every form, since a sanitizer would supply the others.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TRY_ALLOCATE(...) \
  memweir::stress::heap::TryAllocate(__builtin_return_address(0), __VA_ARGS__)
#define DEFINE_NEW(name)                                                                 \
  void* name(size_t size) { return memweir::stress::heap::OrThrow(TRY_ALLOCATE(size)); } \
  void* name(size_t size, std::align_val_t alignment) {                                  \
    return memweir::stress::heap::OrThrow(TRY_ALLOCATE(size, alignment));                \
  }                                                                                      \
  void* name(size_t size, const std::nothrow_t&) noexcept { return TRY_ALLOCATE(size); } \
  void* name(size_t size, std::align_val_t alignment, const std::nothrow_t&) noexcept {  \
    return TRY_ALLOCATE(size, alignment);                                                \
  }
#define RELEASE \
  noexcept { memweir::stress::heap::Release(memory); }
#define DEFINE_DELETE(name)                                          \
  void name(void* memory) RELEASE void name(void* memory, size_t)    \
      RELEASE void name(void* memory, std::align_val_t)              \
          RELEASE void name(void* memory, size_t, std::align_val_t)  \
              RELEASE void name(void* memory, const std::nothrow_t&) \
                  RELEASE void name(void* memory, std::align_val_t, const std::nothrow_t&) RELEASE
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_NEW(operator new)
DEFINE_NEW(operator new[])
DEFINE_DELETE(operator delete)
DEFINE_DELETE(operator delete[])

#include "tests/support/heap_counter.h"

#include <cerrno>
#include <cstddef>

namespace {
thread_local uint64_t heap_allocations = 0;
}  // namespace

uint64_t memweir::test::HeapAllocations() { return heap_allocations; }

// glibc lets a program replace these, and keeps its own under other names. Every operator new
// ends in one of them.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's names.
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  ++heap_allocations;
  return __libc_malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  ++heap_allocations;
  return __libc_calloc(count, size);
}

void* realloc(void* memory, size_t size) noexcept {
  ++heap_allocations;
  return __libc_realloc(memory, size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++heap_allocations;
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

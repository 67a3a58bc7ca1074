#pragma once

#include <cstdint>

namespace memweir::test {

// How often this thread has asked the heap for memory, from any library in the process. Linking
// this replaces malloc, so it cannot be used under a sanitizer.
uint64_t HeapAllocations();

}  // namespace memweir::test

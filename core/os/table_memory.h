#pragma once

#include <memory_resource>

namespace memweir::os {

// For a table that is read at random and grows by a quarter at a time. A large one gets huge pages:
// without them nearly every access misses the TLB. Small ones come from the heap.
// All start on a cache line.
std::pmr::memory_resource* TableMemory() noexcept;

}  // namespace memweir::os

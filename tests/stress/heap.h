// Watches the heap allocations that libmemweir makes, and fails them on request. Linking it
// replaces operator new. The program's own allocations, and a driver's, are left alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/scope.h"

namespace memweir::stress::heap {

// After `skip` more allocations on this thread, the next `count` fail. A count of 0 ends that.
void Refuse(uint64_t skip, uint64_t count);
// How many have failed on this thread.
uint64_t Refusals();

// While one lasts, this thread's allocations succeed and are not counted off.
class Spared : Immovable {
 public:
  Spared();
  ~Spared();
};

// For MW_HostAllocator. Without one, a large table of records is mapped, and so not seen here.
void* AllocateForLibrary(void* context, size_t size);
void FreeForLibrary(void* context, void* memory);

int64_t LiveBytes();
// The most that was live since the last call.
int64_t TakePeak();

}  // namespace memweir::stress::heap

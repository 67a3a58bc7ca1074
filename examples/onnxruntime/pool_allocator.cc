#include "pool_allocator.h"

#include <cinttypes>
#include <cstdlib>
#include <new>

#include "find_memweir.h"

namespace {

const PoolAllocator& PoolOf(const OrtAllocator* base) {
  return *reinterpret_cast<const PoolAllocator*>(base);
}

// It fails as the runtime's own arena does, by throwing, which fails that run alone. ONNX Runtime
// 1.24 does not check for a null pointer, and would crash.
void* Allocate(OrtAllocator* base, size_t size) {
  const PoolAllocator& pool = PoolOf(base);
  if (size == 0) return nullptr;
  MW_Device_Allocate_Args args{.struct_size = MW_Device_Allocate_Args_STRUCT_SIZE,
                               .device = pool.device,
                               .size = size,
                               .tag = "onnxruntime"};
  if (failed(pool.api, pool.api->MW_Device_Allocate(&args))) throw std::bad_alloc();
  return reinterpret_cast<void*>(args.address);
}

void Free(OrtAllocator* base, void* memory) {
  const PoolAllocator& pool = PoolOf(base);
  if (memory == nullptr) return;
  MW_Buffer_Free_Args args{.struct_size = MW_Buffer_Free_Args_STRUCT_SIZE,
                           .device = pool.device,
                           .address = reinterpret_cast<uintptr_t>(memory)};
  // Only a bug fails here, and to go on would leak without end.
  if (failed(pool.api, pool.api->MW_Buffer_Free(&args))) std::abort();
}

const OrtMemoryInfo* Info(const OrtAllocator* base) { return PoolOf(base).info; }

}  // namespace

bool open_pool(PoolAllocator* pool, const char* library, const OrtMemoryInfo* info) {
  const MW_Api* api = load_api(library);
  if (api == nullptr) return false;
  MW_Device_Open_Args opening{.struct_size = MW_Device_Open_Args_STRUCT_SIZE, .name = "host"};
  if (failed(api, api->MW_Device_Open(&opening))) return false;
  *pool = {.base = {.version = ORT_API_VERSION, .Alloc = Allocate, .Free = Free, .Info = Info},
           .info = info,
           .api = api,
           .device = opening.device};
  return true;
}

bool trim_pool(const PoolAllocator* pool) {
  MW_Device_Trim_Args args{.struct_size = MW_Device_Trim_Args_STRUCT_SIZE, .device = pool->device};
  return !failed(pool->api, pool->api->MW_Device_Trim(&args));
}

bool close_pool(const PoolAllocator* pool) {
  MW_Device_Stats_Args stats{.struct_size = MW_Device_Stats_Args_STRUCT_SIZE,
                             .device = pool->device};
  if (failed(pool->api, pool->api->MW_Device_Stats(&stats))) return false;
  printf("num_allocs=%" PRIu64 " peak_requested_bytes=%" PRIu64 " peak_reserved_bytes=%" PRIu64
         " requested_bytes=%" PRIu64 "\n",
         stats.num_allocs, stats.peak_requested_bytes, stats.peak_reserved_bytes,
         stats.requested_bytes);
  MW_Device_Close_Args closing{.struct_size = MW_Device_Close_Args_STRUCT_SIZE,
                               .device = pool->device};
  return !failed(pool->api, pool->api->MW_Device_Close(&closing));
}

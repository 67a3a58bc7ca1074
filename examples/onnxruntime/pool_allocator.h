/* Memweir's shared "host" device as an allocator of ONNX Runtime. */
#pragma once

#include <memweir/memweir.h>
#include <onnxruntime_c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct PoolAllocator {
  OrtAllocator base; /* What RegisterAllocator takes. */
  const OrtMemoryInfo* info;
  const MW_Api* api;
  MW_Device* device;
} PoolAllocator;

/* `info` is borrowed, and must say OrtDeviceAllocator: the other kind is kept for the runtime's own
 * arena. Each of these returns false after saying why. */
bool open_pool(PoolAllocator* pool, const char* library, const OrtMemoryInfo* info);
bool trim_pool(const PoolAllocator* pool);
/* Prints the pool's figures too. The sessions that used it must have ended. */
bool close_pool(const PoolAllocator* pool);

#ifdef __cplusplus
}
#endif

// The two things that PyTorch's hooks do not offer, and that take its own C++ types. Nothing is
// linked: each is found in the loaded libraries by its mangled name, which spells its signature, so
// a release that has changed one simply does not have it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace memweir::frameworks {

// Throws a c10::OutOfMemoryError, which Python sees as torch.OutOfMemoryError and on which cuDNN
// tries a smaller workspace. Without that type, a std::runtime_error.
[[noreturn]] void ThrowTorchOutOfMemory(const char* message);

// CUDAAllocator::cacheInfo, by which cuDNN's benchmark mode sizes its workspace.
using CacheInfo = void(void* allocator, int8_t device, size_t* largest_block);

// Overrides it in the current allocator, if that is a CUDAPluggableAllocator, whose own one throws.
bool OverrideCacheInfo(CacheInfo* replacement);

// c10::SourceLocation.
struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

// Calls an error's constructor that takes the std::string of PyTorch's wheels before 2.7.
void ConstructWithOldString(void* constructor, void* error, SourceLocation where,
                            const char* message);

}  // namespace memweir::frameworks

// The hooks as PyTorch holds them: found by name, and cast to the types of its own header.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace memweir::test {

class PluggableAllocator {
  void* library_;

  template <class Signature>
  std::function<Signature> Find(const std::string& name) const {
    void* hook = dlsym(library_, ("MW_Torch_" + name).c_str());
    if (hook == nullptr) throw std::runtime_error("MW_Torch_" + name + " is not exported");
    return reinterpret_cast<Signature*>(hook);
  }

  template <class Signature>
  using Hook = const std::function<Signature>;

 public:
  using MempoolId = std::pair<unsigned long long, unsigned long long>;
  using Allocate = void*(size_t, int, CUstream);
  using Free = void(void*, size_t, int, CUstream);
  using Begin = void(int, MempoolId, std::function<bool(CUstream)>);

  explicit PluggableAllocator(void* library) : library_(library) {}

  Hook<Allocate> allocate = Find<Allocate>("Allocate");
  Hook<Free> free = Find<Free>("Free");
  Hook<void(void*, CUstream)> record_stream = Find<void(void*, CUstream)>("RecordStream");
  Hook<void()> reset = Find<void()>("EmptyCache");
  Hook<void(double, int)> memory_fraction = Find<void(double, int)>("SetMemoryFraction");
  Hook<Begin> begin_allocate_to_pool = Find<Begin>("BeginCapture");
  Hook<void(int, MempoolId)> end_allocate_to_pool = Find<void(int, MempoolId)>("EndCapture");
  Hook<Allocate> allocate_segment = Find<Allocate>("AllocateSegment");
  Hook<Free> free_segment = Find<Free>("FreeSegment");
};

// As the CUDA runtime does on each thread.
inline void UseGpu(CUdevice gpu) {
  CUcontext context = nullptr;
  if (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, gpu) != CUDA_SUCCESS ||
      cuCtxSetCurrent(context) != CUDA_SUCCESS) {
    throw std::runtime_error("the driver has no context for GPU " + std::to_string(gpu));
  }
}

}  // namespace memweir::test

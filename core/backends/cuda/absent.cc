// Compiled instead of the rest of this folder where the CUDA headers are missing.
#include "core/backends/cuda/cuda_backend.h"

namespace memweir {
namespace {

[[noreturn]] void ThrowAbsent() {
  throw Error(Code::kUnavailable,
              "this library was built without the CUDA headers (the CUDA Toolkit, or pip install "
              "nvidia-cuda-runtime)");
}

}  // namespace

std::vector<std::string> ListCudaDevices() { ThrowAbsent(); }
std::unique_ptr<Provider> MakeCudaProvider(const CudaConfig& /*config*/) { ThrowAbsent(); }
std::unique_ptr<Provider> MakeCudaPinnedProvider() { ThrowAbsent(); }

}  // namespace memweir

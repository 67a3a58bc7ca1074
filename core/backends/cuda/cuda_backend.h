#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/provider/provider.h"

// What the rest of the core sees of CUDA: no type of CUDA's own. Each function throws, with the
// reason, if there is no usable driver or no such device. None creates a context.
namespace memweir {

struct CudaConfig {
  uint32_t ordinal = 0;
  bool async = false;
  bool peer_access = true;
};

// Their names, by ordinal.
std::vector<std::string> ListCudaDevices();
std::unique_ptr<Provider> MakeCudaProvider(const CudaConfig& config);
std::unique_ptr<Provider> MakeCudaPinnedProvider();

}  // namespace memweir

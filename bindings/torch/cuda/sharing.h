// Tensors that torch.multiprocessing sends between processes. PyTorch itself orders the work on
// them with an event, and keeps a sent tensor until the receiver has dropped it.
#pragma once

#include <memory>
#include <string>

#include "bindings/torch/cuda/gpu.h"

namespace memweir::shim {

// Returns the handle that PyTorch passes to the other process.
std::string HandleOf(MW_Buffer* buffer);
bool IsOurHandle(const std::string& handle);
// Returns the buffer's address here. The buffer is freed with the last copy of the pointer.
std::shared_ptr<void> OpenHandle(Gpu& gpu, const std::string& handle);

// Frees the sent tensors that their receivers have dropped since. PyTorch leaves that to a miss.
void CollectSentTensors();

}  // namespace memweir::shim

#include "bindings/torch/cuda/sharing.h"

#include <array>
#include <atomic>
#include <string_view>

namespace memweir::shim {
namespace {

// The first byte of one of PyTorch's own handles is a small version number.
constexpr std::string_view kHandleMark = "memweir:";

std::atomic<bool> any_tensor_sent{false};

}  // namespace

std::string HandleOf(MW_Buffer* buffer) {
  std::array<char, MW_MAX_TOKEN_SIZE> token{};
  const auto shared = MW_CALL(Buffer_Share, .buffer = buffer, .token = token.data(),
                              .token_capacity = token.size(), .any_heap = true, .unordered = true);
  any_tensor_sent = true;
  return std::string(kHandleMark).append(token.data(), shared.token_size);
}

bool IsOurHandle(const std::string& handle) { return handle.starts_with(kHandleMark); }

std::shared_ptr<void> OpenHandle(Gpu& gpu, const std::string& handle) {
  const std::string_view token = std::string_view(handle).substr(kHandleMark.size());
  const auto opened = MW_CALL(Device_OpenShared, .device = gpu.device(), .token = token.data(),
                              .token_size = token.size(), .tag = "received");
  return {reinterpret_cast<void*>(opened.address),
          [&gpu, buffer = opened.buffer](void* /*address*/) { gpu.FreeReceived(buffer); }};
}

void CollectSentTensors() {
  if (!any_tensor_sent.load(std::memory_order_relaxed)) return;
  auto* callbacks = c10::FreeCudaMemoryCallbacksRegistry();
  for (const std::string& name : callbacks->Keys()) callbacks->Create(name)->Execute();
}

}  // namespace memweir::shim

#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <type_traits>

#include "capi/frameworks/captures.h"
#include "capi/frameworks/torch_hooks.h"
#include "memweir/memweir.h"

namespace memweir::frameworks {

// An account in one GPU's shared pool. It never ends, since tensors outlive static objects.
class GpuAccount {
 public:
  GpuAccount(int ordinal, const char* name);

  [[nodiscard]] MW_Device* device() const { return device_; }
  [[nodiscard]] MW_Account* account() const { return account_; }
  [[nodiscard]] Captures& captures() { return captures_; }

  // PyTorch's "allocated" leaves out frees that are in flight, and its peaks have a reset of their
  // own, so the account's figures will not do.
  void CountAllocation(uint64_t size) noexcept {
    total_bytes_.fetch_add(size, std::memory_order_relaxed);
    RaisePeak(live_bytes_.fetch_add(size, std::memory_order_relaxed) + size);
  }
  void CountFree(uint64_t size) noexcept { live_bytes_.fetch_sub(size, std::memory_order_relaxed); }

  void SetMemoryFraction(double fraction);
  // About the largest request that would succeed now.
  [[nodiscard]] uint64_t Room() const;
  [[nodiscard]] TorchFigures Figures();
  void ResetPeaks();

 private:
  void RaisePeak(uint64_t live) noexcept {
    uint64_t peak = peak_live_bytes_.load(std::memory_order_relaxed);
    while (peak < live && !peak_live_bytes_.compare_exchange_weak(peak, live)) {
    }
  }

  MW_Device* device_;
  MW_Account* account_ = nullptr;
  Captures captures_;
  std::atomic<uint64_t> live_bytes_{0};
  std::atomic<uint64_t> peak_live_bytes_{0};
  std::atomic<uint64_t> total_bytes_{0};
  std::atomic<double> memory_fraction_{1};
  std::mutex measurement_mutex_;
  MW_Measurement* measurement_ = nullptr;
};

// The accounts of one name, each opened when its GPU is first used.
class GpuAccounts {
 public:
  static constexpr int kMaxGpus = 128;  // PyTorch's device index is a signed byte.

  constexpr explicit GpuAccounts(const char* name) noexcept : name_(name) {}

  // Null if it is not open.
  [[nodiscard]] GpuAccount* Find(int ordinal) const noexcept {
    if (ordinal < 0 || ordinal >= kMaxGpus) return nullptr;
    return accounts_[static_cast<size_t>(ordinal)].load(std::memory_order_acquire);
  }

  GpuAccount& Get(int ordinal) {
    GpuAccount* account = Find(ordinal);
    return account != nullptr ? *account : Open(ordinal);
  }

  // One more than the highest ordinal that is open.
  [[nodiscard]] int end() const noexcept { return end_.load(std::memory_order_acquire); }

 private:
  GpuAccount& Open(int ordinal);

  const char* name_;
  std::mutex opening_;
  std::atomic<int> end_{0};
  std::array<std::atomic<GpuAccount*>, kMaxGpus> accounts_{};
};
static_assert(std::is_trivially_destructible_v<GpuAccounts>, "it is used during exit");

}  // namespace memweir::frameworks

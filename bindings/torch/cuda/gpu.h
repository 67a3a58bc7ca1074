#pragma once

#include <atomic>
#include <mutex>

#include "bindings/torch/cuda/scopes.h"
#include "bindings/torch/cuda/tensor_table.h"
#include "capi/frameworks/calls.h"

namespace memweir::shim {

// PyTorch's account in one GPU's shared pool, which is opened at its first use. Nothing here ever
// ends, since tensors outlive static objects.
class Gpu {
 public:
  Gpu(DeviceIndex index, CUDAAllocator& native) : index_(index), native_(native), table_(index) {}

  [[nodiscard]] DeviceIndex index() const { return index_; }
  [[nodiscard]] bool is_open() const { return account_.load(std::memory_order_acquire) != nullptr; }
  MW_Device* device() {
    if (!is_open()) [[unlikely]] {
      Open();
    }
    return device_;
  }
  TensorTable& table() { return table_; }
  Scopes& scopes() { return scopes_; }

  struct Request {
    size_t size;
    cudaStream_t stream;
    MW_Heap* heap = nullptr;
    uint64_t capture_group = 0;
  };
  // These two throw a CallFailed.
  void* AllocateTensor(const Request& request);
  // As with cudaMalloc, no work touches the memory. The stream is only asked if it is capturing.
  void* AllocateSegment(const Request& request);
  // Returns false for a pointer that is no tensor of this GPU's.
  bool FreeTensor(void* pointer);
  // As with cudaFree, the memory is not reused before all work so far has finished.
  void FreeSegment(void* pointer) noexcept;
  // Waits for the GPU first, as closing one of CUDA's own handles does, so that the sender has the
  // memory back at once.
  void FreeReceived(MW_Buffer* buffer) noexcept;
  static void RecordUse(const Tensor& tensor, cudaStream_t stream);
  // Throws if the heap can serve no request now.
  void RequireUsable(MW_Heap* heap);

  // Returns a stream that stands for this GPU's default one in the pool of another GPU.
  cudaStream_t ProxyOfDefaultStream();
  // Whether the GPUs that can reach this one may use its memory, once CUDA has been told so.
  bool AllowsPeers();

  void SetMemoryFraction(double fraction);
  [[nodiscard]] double memory_fraction();
  [[nodiscard]] uint64_t Room();
  // Waits for the GPU, and gives the cache back. It does neither during a capture.
  void EmptyCache();
  void UpdateFigures();
  void ReadStats(DeviceStats& stats);
  [[nodiscard]] TraceEntry NewEntry(TraceEntry::Action action, size_t address, size_t size,
                                    cudaStream_t stream, Context context) const;

  // A thread's entries carry the innermost of these.
  static void PushCompileContext(const std::string& text);
  static void PopCompileContext() noexcept;

 private:
  void Open();
  [[nodiscard]] PoolFigures ReadPool() const;
  void* Keep(const MW_Device_Allocate_Args& granted, cudaStream_t stream, bool missed);
  void ReportToProfiler(void* pointer, int64_t change);
  void Synchronize() const;
  void Reclaim(bool synchronize) noexcept;

  DeviceIndex index_;
  CUDAAllocator& native_;
  TensorTable table_;
  Scopes scopes_;
  std::mutex opening_;
  MW_Device* device_ = nullptr;
  std::atomic<MW_Account*> account_{nullptr};
  std::atomic<double> memory_fraction_{1};
  cudaStream_t proxy_ = nullptr;
};

}  // namespace memweir::shim

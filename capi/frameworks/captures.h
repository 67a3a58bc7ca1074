#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "capi/frameworks/torch_hooks.h"
#include "memweir/memweir.h"

namespace memweir::frameworks {

// The graph captures that PyTorch has under way on one GPU. The pool itself keeps a graph's memory
// until the graph is destroyed, so PyTorch's release of a mempool needs no hook.
class Captures {
 public:
  explicit Captures(MW_Device* device) : device_(device) {}

  void Begin(MempoolId pool, StreamFilter filter);
  // Ends the latest for this mempool, if there is one.
  void End(MempoolId pool) noexcept;

  // The capture_group of an allocation on this stream, or 0.
  uint64_t GroupOf(CUstream_st* stream) { return count() == 0 ? 0 : AskFilters(stream); }
  [[nodiscard]] size_t count() const { return count_.load(std::memory_order_acquire); }

 private:
  struct Capture {
    MempoolId pool;
    StreamFilter filter;
  };

  uint64_t AskFilters(CUstream_st* stream);

  MW_Device* device_;
  std::atomic<size_t> count_{0};
  std::mutex mutex_;  // Held while a filter runs, which may point into a graph that is ending.
  std::vector<Capture> captures_;  // The latest first.
};

}  // namespace memweir::frameworks

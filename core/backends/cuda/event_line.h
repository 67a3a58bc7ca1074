#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "core/backends/cuda/context.h"
#include "core/os/mutex.h"

namespace memweir::cuda {

// The events that stand for a timeline's points, in one context. A point that no event marks is
// reached only with a later one; a call that fails is never taken for progress.
class EventLine : Immovable {
 public:
  explicit EventLine(std::shared_ptr<Context> context);
  ~EventLine();

  Context& context() { return *context_; }
  [[nodiscard]] bool Covers(uint64_t point) noexcept;

  void MarkStream(uint64_t point, CUstream stream) noexcept;
  // All work in the context, of streams that are gone too.
  void MarkContext(uint64_t point) noexcept;

  uint64_t Wait(uint64_t point, std::chrono::nanoseconds timeout) noexcept;
  // The waiter is not capturing, and has a context current if it needs one.
  Result MakeWait(CUstream waiter, uint64_t point) noexcept;

 private:
  struct Mark {
    uint64_t point;
    CUevent event;
  };

  template <class Record>
  Result Append(uint64_t point, const Record& record) noexcept;
  Result Poll() noexcept;
  void SynchronizeContext(uint64_t point) noexcept;

  std::shared_ptr<Context> context_;
  os::Mutex mutex_;
  std::vector<Mark> marks_;  // Oldest first. Neither of these two ever grows its storage.
  std::vector<CUevent> spare_;
  uint64_t reached_ = 0;
  uint64_t unmarked_ = 0;  // A point of the context's, which this driver has no event for.
};

}  // namespace memweir::cuda

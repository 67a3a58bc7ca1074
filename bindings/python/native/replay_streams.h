// The streams of a replay: a pretend GPU that runs a fixed number of events behind the host.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "library.h"

namespace memweir::python {

class LaggingStreams {
 public:
  LaggingStreams(MW_Device* device, uint32_t count, uint64_t lag);

  [[nodiscard]] MW_Stream* Get(uint32_t index) const { return streams_[index].handle.get(); }

  // Puts one event's work on a stream, and finishes the work of the event `lag` before it.
  void Submit(uint32_t index) {
    if (lag_ != 0) {
      SubmitAndAdvance(index);
    }
  }

  void CatchUp();

 private:
  struct Destroy {
    void operator()(MW_Stream* stream) const noexcept;
  };
  struct Stream {
    std::unique_ptr<MW_Stream, Destroy> handle;
    std::atomic<uint64_t>* reached;  // The library frees it, after the last wait callback.
  };
  struct Work {
    uint32_t stream;
    uint64_t point;
  };

  void SubmitAndAdvance(uint32_t index);
  void FinishOldest();

  uint64_t lag_;
  std::vector<Stream> streams_;
  std::deque<Work> unfinished_;  // Oldest first.
};

}  // namespace memweir::python

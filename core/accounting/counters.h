#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/base/bytes.h"
#include "core/base/rarely.h"

namespace memweir {

class Gauge {
 public:
  Bytes current = 0;

  void Add(Bytes bytes) {
    current += bytes;
    if (Rarely(current > stretch_peak_)) stretch_peak_ = current;
  }
  void Subtract(Bytes bytes) { current -= bytes; }

  [[nodiscard]] Bytes peak() const { return std::max(earlier_peak_, stretch_peak_); }
  void ResetPeak() { earlier_peak_ = stretch_peak_ = current; }
  // Returns the peak since the last such call.
  Bytes CloseStretch() {
    earlier_peak_ = peak();
    return std::exchange(stretch_peak_, current);
  }

 private:
  Bytes stretch_peak_ = 0;
  Bytes earlier_peak_ = 0;
};

// The figures that a device, a heap and an account each keep of their buffers. They change only
// under the device's lock, which is what makes peaks exact.
struct BufferFigures {
  Gauge active;
  Gauge requested;
  uint64_t num_allocs = 0;
  uint64_t num_frees = 0;
  uint64_t num_oom = 0;

  [[nodiscard]] uint64_t live_buffers() const { return num_allocs - num_frees; }

  [[gnu::always_inline]] void CountAllocation(Bytes asked, Bytes size) {
    ++num_allocs;
    requested.Add(asked);
    active.Add(size);
  }
  // The buffer's bytes stay active until no work uses them.
  [[gnu::always_inline]] void CountFree(Bytes asked) {
    ++num_frees;
    requested.Subtract(asked);
  }
  // Both changes wrap round for a decrease.
  void CountResize(uint64_t asked, uint64_t size) {
    requested.Add(asked);
    active.Add(size);
  }
};

// The figures of something that holds memory: a device or a heap.
struct MemoryFigures : BufferFigures {
  Gauge reserved;
  Gauge overflow;    // This part of the reserved bytes is the host's memory.
  Bytes asleep = 0;  // These bytes would be active, but are in no other figure while they sleep.

  [[nodiscard]] Bytes on_device() const { return reserved.current - overflow.current; }
  [[nodiscard]] Bytes cached() const { return reserved.current - active.current; }

  void ResetPeaks() {
    active.ResetPeak();
    requested.ResetPeak();
    reserved.ResetPeak();
    overflow.ResetPeak();
  }
};

// A device's figures.
struct Counters : MemoryFigures {
  Bytes largest_allocation = 0;
  Bytes wrapped = 0;
  Bytes imported = 0;  // This part of the wrapped bytes is other processes' memory.
  Bytes pending = 0;   // These pooled bytes are freed but still active.
  Bytes unreleasable = 0;
  uint64_t pending_buffers = 0;
  uint64_t unplaced_buffers = 0;  // These are empty or wrapped, and live or pending.
  uint64_t sleeping_buffers = 0;  // These are live.
  Bytes live_overflow = 0;
  uint64_t wrapped_allocs = 0;
  uint64_t num_parks = 0;

  // This is what the device's budget limits.
  [[nodiscard]] Bytes held() const { return on_device() - wrapped; }
  [[nodiscard]] Bytes pooled() const { return active.current - wrapped; }

  [[nodiscard]] uint64_t regions() const {
    return live_buffers() + pending_buffers - unplaced_buffers - sleeping_buffers;
  }
};

}  // namespace memweir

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
  // How much can be added without any peak changing.
  [[nodiscard]] Bytes room() const { return stretch_peak_ - current; }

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

// A device's figures. They change only under its pool's lock, which is what makes peaks exact.
struct Counters {
  Gauge active;
  Gauge requested;
  Gauge reserved;
  Bytes largest_allocation = 0;
  Bytes recently_needed = 0;  // The most that pooled() has been since the last idle-only trim.
  Bytes wrapped = 0;
  Bytes pending = 0;  // Pooled bytes that are freed but still active.
  Bytes unreleasable = 0;
  uint64_t pending_buffers = 0;
  uint64_t unplaced_buffers = 0;  // Empty and wrapped ones, live or pending.
  uint64_t wrapped_allocs = 0;
  uint64_t num_allocs = 0;
  uint64_t num_frees = 0;
  uint64_t num_oom = 0;
  uint64_t num_parks = 0;

  [[nodiscard]] Bytes cached() const { return reserved.current - active.current; }
  // Reserved and active bytes, less wrapped ones.
  [[nodiscard]] Bytes held() const { return reserved.current - wrapped; }
  [[nodiscard]] Bytes pooled() const { return active.current - wrapped; }

  [[nodiscard]] uint64_t regions() const {
    return num_allocs - num_frees + pending_buffers - unplaced_buffers;
  }

  void CountBegun(Bytes asked, Bytes size) {
    ++num_allocs;
    requested.Add(asked);
    active.Add(size);
    if (Rarely(size > largest_allocation)) largest_allocation = size;
    if (Rarely(pooled() > recently_needed)) recently_needed = pooled();
  }
  // Its bytes stay active for now.
  void CountEnded(Bytes asked) {
    ++num_frees;
    requested.Subtract(asked);
  }

  // Memory whose release failed stays charged, and is never given out again.
  void AddUnreleasable(Bytes bytes) {
    unreleasable += bytes;
    reserved.Add(bytes);
    active.Add(bytes);
  }

  void ResetPeaks() {
    active.ResetPeak();
    requested.ResetPeak();
    reserved.ResetPeak();
    largest_allocation = 0;
  }
};

}  // namespace memweir

#pragma once

#include <algorithm>
#include <memory>

#include "core/base/bytes.h"
#include "core/os/process.h"

namespace memweir {

using StackId = uint32_t;  // 0: none.

// It has no initialisers, so that a new ring touches no memory.
struct Event {
  enum class Kind : uint8_t {
    kAllocated,
    kFreeRequested,
    kFreeCompleted,
    kFreed,  // Both of those at once.
    kReserved,
    kReleased,
    kMovedIn,  // These two come in runs that net to zero.
    kMovedOut,
    kUnreleasable,
    kFailed,
  };

  Address address;  // Of a wrapped buffer: its record's id. Of a failure: the device's free bytes.
  Bytes requested;
  Bytes size;  // Of a failure: how many like it came in a row.
  uint64_t time_us;
  uint32_t holder;
  uint32_t stream;
  StackId stack;
  Kind kind;
  bool wrapped;
  uint8_t cause;
};

// The latest events, under the pool's lock.
class Ring {
 public:
  static constexpr uint64_t kDefaultCapacity = 250'000;
  static constexpr uint64_t kLargestCapacity = 100'000'000;

  explicit Ring(size_t capacity)
      : events_(std::make_unique_for_overwrite<Storage>(capacity)),
        capacity_(capacity),
        newest_(capacity - 1) {}

  // The caller fills in all but the time.
  Event& Add() noexcept {
    newest_ = newest_ + 1 != capacity_ ? newest_ + 1 : 0;
    ++count_;
    if (--until_reading_ == 0) ReadClock();
    Event& event = events_[newest_];
    event.time_us = time_us_;
    return event;
  }
  void TimeNextEvent() noexcept { until_reading_ = 1; }

  [[nodiscard]] Event* newest() const { return count_ != 0 ? &events_[newest_] : nullptr; }
  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] uint64_t count() const { return count_; }
  [[nodiscard]] uint64_t dropped() const { return SaturatingSub(count_, capacity_); }

  // Oldest first.
  template <class Visitor>
  void ForEach(const Visitor& visit) const {
    for (uint64_t index = dropped(); index < count_; ++index) visit(events_[index % capacity_]);
  }

 private:
  using Storage = Event[];  // NOLINT(modernize-avoid-c-arrays)
  // Even the coarse clock costs a tenth of a warm request, so a burst reads it less often.
  static constexpr uint32_t kReadingsInBurst = 256;
  static constexpr uint32_t kEventsPerReadingInBurst = 16;

  [[gnu::noinline]] void ReadClock() noexcept {
    const uint64_t now = os::CoarseUnixMicroseconds();
    same_readings_ = now <= time_us_ ? same_readings_ + 1 : 0;
    time_us_ = std::max(time_us_, now);
    until_reading_ = same_readings_ < kReadingsInBurst ? 1 : kEventsPerReadingInBurst;
  }

  std::unique_ptr<Storage> events_;
  size_t capacity_;
  size_t newest_;
  uint64_t count_ = 0;
  uint64_t time_us_ = 0;
  uint32_t until_reading_ = 1;
  uint32_t same_readings_ = 0;
};

}  // namespace memweir

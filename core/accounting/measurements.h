#pragma once

#include "core/accounting/counters.h"
#include "core/base/slot_table.h"

namespace memweir {

struct Measurement {
  Key key = 0;
  Counters start;
  Bytes peak_requested = 0;
  Bytes peak_active = 0;
  Bytes peak_reserved = 0;
};

// Peaks over stretches of time that callers choose, under the pool's lock. The gauges follow only
// the latest stretch; whenever one starts, the peaks so far are handed to all that are open.
class Measurements {
 public:
  explicit Measurements(Counters& counters) : counters_(counters) {}

  Key Start();
  // Throws for a stale key.
  Measurement Read(Key key, bool end);
  // Must come before the device's own peaks are reset.
  void CloseStretch() noexcept;

 private:
  Counters& counters_;
  SlotTable<Measurement> open_;
};

}  // namespace memweir

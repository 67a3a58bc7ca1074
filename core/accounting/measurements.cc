#include "core/accounting/measurements.h"

namespace memweir {

void Measurements::CloseStretch() noexcept {
  const Bytes requested = counters_.requested.CloseStretch();
  const Bytes active = counters_.active.CloseStretch();
  const Bytes reserved = counters_.reserved.CloseStretch();
  open_.ForEach([&](Measurement& measurement) {
    measurement.peak_requested = std::max(measurement.peak_requested, requested);
    measurement.peak_active = std::max(measurement.peak_active, active);
    measurement.peak_reserved = std::max(measurement.peak_reserved, reserved);
  });
}

Key Measurements::Start() {
  CloseStretch();
  return open_.Add(std::make_shared<Measurement>(Measurement{.start = counters_}), "measurements")
      .key;
}

Measurement Measurements::Read(Key key, bool end) {
  const Measurement* measurement = open_.Find(key);
  if (measurement == nullptr) {
    throw Error(Code::kInvalidArgument,
                "the measurement handle is stale: it has ended, or was never made");
  }
  CloseStretch();
  const Measurement read = *measurement;
  if (end) open_.Remove(key);
  return read;
}

}  // namespace memweir

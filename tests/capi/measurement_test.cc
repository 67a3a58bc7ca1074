#include "tests/support/checks.h"

namespace memweir::test {
namespace {

MW_Measurement* Start(const Device& device) {
  return MW_CALL(Measurement_Start, .device = device).measurement;
}

TEST_CASE("A measurement has peaks of its own, and leaves the device's alone") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  device.Cycle(8 * kMiB);
  const Buffer earlier = device.Allocate(kMiB);

  MW_Measurement* measurement = Start(device);
  device.Cycle(3 * kMiB);
  const Buffer kept = device.Allocate(100);
  const auto read = MW_CALL(Measurement_Read, .measurement = measurement, .end = true);

  CHECK(read.start_requested_bytes == kMiB);
  CHECK(read.peak_requested_bytes == 4 * kMiB);
  CHECK(read.requested_bytes == kMiB + 100);
  CHECK(read.active_bytes == kMiB + 256);
  CHECK(read.peak_reserved_bytes >= read.start_reserved_bytes);
  CHECK(read.num_allocs == 2);
  CHECK(read.num_frees == 1);
  CHECK(device.Stats().peak_requested_bytes == 8 * kMiB);
  CheckError(MW_TRY(Measurement_Read, .measurement = measurement), MW_Error_Code_INVALID_ARGUMENT,
             "stale");
}

TEST_CASE("Measurements overlap, and outlast a reset of the device's peaks") {
  const Device device = Device::Private("sim");
  MW_Measurement* outer = Start(device);
  device.Cycle(5 * kMiB);
  MW_Measurement* inner = Start(device);
  device.Cycle(3 * kMiB);
  MW_CALL(Device_ResetPeakStats, .device = device);
  device.Cycle(kMiB);

  CHECK(MW_CALL(Measurement_Read, .measurement = inner).peak_active_bytes == 3 * kMiB);
  CHECK(MW_CALL(Measurement_Read, .measurement = outer).peak_active_bytes == 5 * kMiB);
  CHECK(device.Stats().peak_active_bytes == kMiB);
}

}  // namespace
}  // namespace memweir::test

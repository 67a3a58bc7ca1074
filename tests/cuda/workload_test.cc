#include "tests/cuda/workload.h"

#include <future>
#include <vector>

#include "tests/cuda/rig.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

TEST_CASE("Random work on streams of every kind never meets another's in the same bytes") {
  ON_DEVICES(CUDA_DEVICES);
  const std::string limit = GENERATE(as<std::string>{}, "none", "budget", "capacity");
  const uint32_t seed = GENERATE(range(1U, 4U));
  CAPTURE(limit, seed);
  const Device device =
      Device::Private(name, {limit == "budget" ? "budget=256MiB" : "budget=none", kNeverPark});
  const DriverSetting capacity(
      "capacity", limit == "capacity" ? DriverHas("device_bytes") + 256 * kMiB : 80 * kGiB);
  CHECK(RunWorkload(device, seed, 1000, /*captures=*/true) > 100);
  CheckIdentities(device);
  CheckAllComesBack(device);
}

TEST_CASE("Nor does the random work of several threads", "[threads]") {
  ON_DEVICES(CUDA_DEVICES);
  const Device device = Device::Private(name, {"budget=768MiB", "park_timeout_ms=1"});
  std::vector<std::future<int>> threads;
  for (uint32_t seed = 1; seed <= 3; ++seed) {
    threads.push_back(std::async(std::launch::async, RunWorkload, std::cref(device), seed, 500,
                                 /*captures=*/false));
  }
  for (auto& thread : threads) CHECK(thread.get() > 50);
  CheckAllComesBack(device);
}

TEST_CASE("Announced captures survive whatever another thread does meanwhile", "[threads]") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {"idle_release_ms=1", kNeverPark});
  auto pressure = std::async(std::launch::async, [&] {
    Lane lane(device, Way::kNative);
    for (uint64_t i = 0; i < 100; ++i) {
      lane.CycleBusy((1 + i % 5) * 3 * kMiB);
      lane.Finish();
      device.Trim();
    }
  });
  Lane lane(device, way);
  int invalidated = 0;
  do {
    MW_CALL(Device_AnnounceCapture, .device = device);
    Capture capture(lane);
    lane.CycleBusy(5 * kMiB);
    if (capture.End()) {
      capture.Launch(lane);
    } else {
      ++invalidated;
    }
    MW_CALL(Device_AnnounceCapture, .device = device, .ended = true);
    StandInFinishStream(lane.handle());
  } while (pressure.wait_for(std::chrono::microseconds(200)) != std::future_status::ready);
  pressure.get();
  CHECK(invalidated == 0);
  CHECK(Eventually([&] {
    device.Trim();
    return device.Stats().reserved_bytes == 0;
  }));
}

}  // namespace
}  // namespace memweir::test

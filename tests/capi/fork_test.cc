#include <atomic>
#include <future>

#include "tests/support/checks.h"
#include "tests/support/child_process.h"

namespace memweir::test {
namespace {

// These are [plain] because a sanitizer's own allocator can be left locked by a fork.

TEST_CASE("A child's writes and trims do not reach its parent's buffers", "[plain]") {
  const Device device =
      Device::Private("host", {GENERATE(as<std::string>{}, "mode=pages", "mode=blocks")});
  Buffer buffer = device.Allocate(8 * kMiB);
  buffer.Fill(1);
  CHECK(HoldsInChild([&] {
    const bool inherited = buffer.IsFilledWith(1);
    buffer.Fill(2);
    buffer.Free();
    return inherited && device.Trim() > 0;
  }));
  CHECK(buffer.IsFilledWith(1));
}

TEST_CASE("A child forked while other threads allocate can use the pool", "[plain]") {
  ON_DRIVERLESS_DEVICES();
  const Device device = Device::Shared(name);
  std::atomic<bool> done = false;
  const auto churn = [&] {
    for (uint64_t i = 0; !done; ++i) {
      Device::Shared(name).Cycle((1 + i % 7) * 700 * kKiB);
      if (i % 16 == 0) device.Trim();
    }
  };
  auto first = std::async(std::launch::async, churn);
  auto second = std::async(std::launch::async, churn);

  const auto use_pool = [&] {
    const Buffer buffer = Device::Shared(name).Allocate(10 * kMiB);
    if (name == "host") buffer.Fill(3);
    device.Trim();
    const auto stats = device.Stats();
    return stats.active_bytes >= 10 * kMiB && stats.active_bytes <= stats.reserved_bytes;
  };
  int children = 0;
  while (children < 50 && HoldsInChild(use_pool)) ++children;
  done = true;
  first.get();
  second.get();
  CHECK(children == 50);
  CheckAllComesBack(device);
}

TEST_CASE("A child can close a device whose idle-release thread it did not inherit", "[plain]") {
  Device device = Device::Private("host", {"idle_release_ms=1"});
  device.Cycle(kMiB);
  CHECK(HoldsInChild([&] {
    const bool served = device.TryAllocate(kMiB).ok();
    device.Close();
    return served;
  }));
}

}  // namespace
}  // namespace memweir::test

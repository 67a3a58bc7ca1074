#include <random>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

TEST_CASE("A budget can be used to the last byte, and no further") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=64MiB"});
  CHECK(device.Info().budget_bytes == 64 * kMiB);
  CheckOutOfMemory(device.TryAllocate(64 * kMiB + 1), MW_OomCause_BUDGET);

  Buffer all = device.Allocate(64 * kMiB);
  CheckOutOfMemory(device.TryAllocate(1), MW_OomCause_BUDGET);
  all.Free();
  CHECK(device.TryAllocate(1).message() == "");
  CHECK(device.Stats().peak_reserved_bytes == 64 * kMiB);
  CHECK(device.Stats().num_oom == 2);
}

TEST_CASE("With pages, holes under a full budget serve one large request") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name, {"budget=400MiB"});
  std::vector<Buffer> buffers = device.AllocateMany(100, 4 * kMiB);
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i].Free();
  CHECK(device.TryAllocate(160 * kMiB).message() == "");
  CHECK(device.Stats().peak_reserved_bytes == 400 * kMiB);
}

TEST_CASE("Lowering the budget gives cache back, but takes no live buffer") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=1GiB"});
  Buffer live = device.Allocate(32 * kMiB);
  device.Cycle(200 * kMiB);

  device.SetBudget(64 * kMiB);
  CHECK(device.Info().budget_bytes == 64 * kMiB);
  CHECK(device.Stats().reserved_bytes <= 64 * kMiB);

  device.SetBudget(0);
  CHECK(device.Stats().reserved_bytes == 32 * kMiB);
  CHECK(live.Info().size == 32 * kMiB);
  CheckOutOfMemory(device.TryAllocate(4 * kMiB), MW_OomCause_BUDGET);

  device.SetBudget(MW_NO_LIMIT);
  CHECK(device.TryAllocate(200 * kMiB).ok());
  live.Free();
  CheckAllComesBack(device);
}

TEST_CASE("Requests of random shape never take the pool past its budget, and all comes back") {
  ON_EVERY_DEVICE();
  constexpr uint64_t kBudget = 101 * kMiB + 12345;
  const Device device = Device::Private(name);
  device.SetBudget(kBudget);
  std::mt19937_64 random(14);
  std::vector<Buffer> slots(64);
  uint64_t refused = 0;
  for (int i = 0; i < 10'000; ++i) {
    const uint64_t largest = uint64_t{1} << (8 + random() % 18);
    auto args = MW_ARGS(Device_Allocate, .device = device, .size = 1 + random() % largest,
                        .alignment = uint64_t{1} << (random() % 17));
    const Error error(MW_GetApi()->MW_Device_Allocate(&args));
    if (error.code() == MW_Error_Code_RESOURCE_EXHAUSTED) ++refused;
    slots[random() % slots.size()] = Buffer(args.buffer);
  }

  const auto stats = device.Stats();
  CHECK((name == kCudaAsync ? stats.peak_active_bytes : stats.peak_reserved_bytes) <= kBudget);
  CHECK(refused > 0);
  CHECK(stats.num_oom == refused);
  CHECK(stats.num_allocs == 10'000 - refused);
  uint64_t requested = 0;
  uint64_t active = 0;
  for (const Buffer& buffer : slots) {
    if (static_cast<MW_Buffer*>(buffer) == nullptr) continue;
    requested += buffer.Info().size;
    active += buffer.Info().active_bytes;
  }
  CHECK(stats.requested_bytes == requested);
  CHECK(stats.active_bytes == active);
  CheckIdentities(device);
  slots.clear();
  CheckAllComesBack(device);
}

TEST_CASE("A budget that was lowered below the live buffers is enforced as they are freed") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name);
  Buffer buffer = device.Allocate(256 * kMiB);
  device.SetBudget(100 * kMiB);
  buffer.Free();
  CHECK(device.Stats().reserved_bytes <= 100 * kMiB);
  CheckOutOfMemory(device.TryAllocate(200 * kMiB), MW_OomCause_BUDGET);
}

}  // namespace
}  // namespace memweir::test

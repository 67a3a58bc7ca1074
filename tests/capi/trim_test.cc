#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

// A granule of the host or a simulated device, and the block that small buffers share elsewhere.
constexpr uint64_t kSmallBlock = 2 * kMiB;

uint64_t TrimIdle(const Device& device) {
  return MW_CALL(Device_Trim, .device = device, .idle_only = true).released_bytes;
}

TEST_CASE("Freed memory stays cached until a trim, which says what it released") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  device.Cycle(100 * kMiB);
  const uint64_t cached = device.Stats().cached_bytes;
  CHECK(cached >= 100 * kMiB);
  CHECK(device.Trim() == cached);
  CHECK(device.Stats().reserved_bytes == 0);
  CHECK(device.Trim() == 0);
}

TEST_CASE("After a high peak, one small live buffer keeps one small block") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device =
      Device::Private(name, {GENERATE(as<std::string>{}, "budget=1000MiB", "budget=none")});
  std::vector<Buffer> large = device.AllocateMany(25, 16 * kMiB);
  const Buffer survivor = device.Allocate(kKiB);
  std::vector<Buffer> small = device.AllocateMany(800, 512 * kKiB);
  large.clear();
  small.clear();
  device.Trim();
  CHECK(device.Counts().blocks == 1);
  CHECK(device.Stats().reserved_bytes == kSmallBlock);
}

TEST_CASE("A tiny buffer made at the height of a large pool keeps one granule") {
  ON_SIMULATED_DEVICES();
  const Device device = Device::Private(name, {"capacity=8GiB"});
  device.Cycle(6000 * kMiB);
  std::vector<Buffer> buffers = device.AllocateMany(HasPages(name) ? 600 : 6000, kMiB);
  const Buffer survivor = device.Allocate(kKiB);
  buffers.clear();
  device.Trim();
  CHECK(device.Stats().reserved_bytes == device.Info().granularity_bytes);
}

TEST_CASE("A trim to a size stops once it is reached") {
  ON_EVERY_DEVICE_BUT(kCudaAsync);  // The driver keeps at least that much, not at most.
  const Device device = Device::Private(name, {"budget=1GiB"});
  device.AllocateMany(25, 16 * kMiB).clear();
  const uint64_t reserved = device.Stats().reserved_bytes;
  CHECK(device.Trim(reserved) == 0);

  const uint64_t released = device.Trim(200 * kMiB);
  CHECK(device.Stats().reserved_bytes == reserved - released);
  CHECK(device.Stats().reserved_bytes <= 200 * kMiB);
  CHECK(device.Stats().reserved_bytes > 150 * kMiB);
}

TEST_CASE("A trim leaves live bytes as they were") {
  const Device device = Device::Private("host", {"budget=64MiB"});
  std::vector<Buffer> buffers = device.AllocateMany(3, 7 * kMiB);
  for (const Buffer& buffer : buffers) buffer.Fill(5);
  buffers[0].Free();
  buffers[2].Free();
  CHECK(device.Trim() > 0);
  CHECK(buffers[1].IsFilledWith(5));
}

TEST_CASE("A trim leaves memory that unfinished work may touch") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=64MiB"});
  const Stream stream = device.CreateStream();
  device.CycleBusy(32 * kMiB, stream);
  CHECK(device.Trim() == 0);
  CHECK(device.Ledger().outstanding_bytes == 32 * kMiB);
  stream.Advance();
  CHECK(device.Trim() == 32 * kMiB);
}

TEST_CASE("An idle trim keeps what was used since the last one") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=1GiB"});
  device.AllocateMany(8, 16 * kMiB).clear();
  CHECK(TrimIdle(device) == 0);

  device.Cycle(16 * kMiB);
  CHECK(TrimIdle(device) >= 96 * kMiB);
  const uint64_t kept = device.Stats().reserved_bytes;
  CHECK(kept >= 16 * kMiB);
  CHECK(TrimIdle(device) == kept);
}

TEST_CASE("The idle-release thread gives the cache back, and nothing that is live", "[threads]") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"idle_release_ms=1", "budget=1GiB"});
  const Buffer live = device.Allocate(16 * kMiB);
  const uint64_t needed = device.Stats().reserved_bytes;
  device.Cycle(100 * kMiB);
  CHECK(Eventually([&] { return device.Stats().reserved_bytes == needed; }));
  CHECK(device.Stats().active_bytes == 16 * kMiB);
}

TEST_CASE("Closing a device does not wait out the idle-release interval", "[threads]") {
  Device device = Device::Private("host", {"idle_release_ms=86400000"});
  device.Cycle(kMiB);
  CHECK(device.Stats().cached_bytes >= kMiB);
  device.Close();
}

}  // namespace
}  // namespace memweir::test

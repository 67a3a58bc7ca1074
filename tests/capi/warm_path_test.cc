#include <array>
#include <cstdint>

#include "tests/support/checks.h"
#include "tests/support/heap_counter.h"

namespace memweir::test {
namespace {

TEST_CASE("The heap counter sees the library's allocations", "[plain]") {
  const uint64_t before = HeapAllocations();
  const auto opened = MW_CALL(Device_Open, .name = "sim", .is_private = true);
  const uint64_t after = HeapAllocations();
  const Device device(opened.device);
  CHECK(after > before);
}

TEST_CASE("A warm allocate and free touch neither the heap nor the driver", "[plain]") {
  ON_DEVICES_WITH_OUR_CACHE();
  const std::string way =
      GENERATE(as<std::string>{}, "plain", "by address", "busy stream", "two streams", "account");
  CAPTURE(way);
  const Device device = Device::Private(name);
  const Stream stream = device.CreateStream();
  const Stream other = device.CreateStream();
  const Account account = device.CreateAccount("model", {.limit = kGiB});
  const bool on_stream = way == "busy stream" || way == "two streams";
  Request request;
  if (on_stream) request.stream = stream;
  if (way == "account") request = {.account = account, .tag = "a tag too long for a short string"};

  const auto run_round = [&] {
    constexpr std::array<uint64_t, 6> kSizes{24, 0, 70 * kKiB, 3 * kMiB, kMiB, 45 * kMiB};
    std::array<Buffer, kSizes.size()> buffers;
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = device.Allocate(kSizes[i], request);
    // Work on the stand-in takes from the heap, and the pool counts a CUDA stream as busy anyway.
    if (!IsCuda(name)) {
      stream.Submit();
      other.Submit();
    }
    for (Buffer& buffer : buffers) {
      if (way == "two streams") buffer.RecordUse(other);
      if (way == "by address" && buffer.Address() != 0) {
        const uint64_t address = buffer.Address();
        buffer.Release();
        MW_CALL(Buffer_Free, .device = device, .address = address);
      } else {
        buffer.Free();
      }
    }
    stream.Advance();
    other.Advance();
  };
  for (int i = 0; i < 10; ++i) run_round();

  const uint64_t driver_calls = device.DriverStats().memory_calls;
  const uint64_t before = HeapAllocations();
  for (int i = 0; i < 1000; ++i) run_round();
  const uint64_t heap_allocations = HeapAllocations() - before;
  CHECK(heap_allocations == 0);
  CHECK(driver_calls > 0);
  CHECK(device.DriverStats().memory_calls == driver_calls);
}

TEST_CASE("Nor does a remembered stitch touch the heap", "[plain]") {
  const Device device = Device::Private("sim");
  std::vector<Buffer> buffers = device.AllocateMany(16, 8 * kMiB);
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i].Free();
  device.Cycle(48 * kMiB);
  REQUIRE(device.Stats().reserved_bytes == 128 * kMiB);

  const uint64_t before = HeapAllocations();
  device.Cycle(48 * kMiB);
  CHECK(HeapAllocations() == before);
}

}  // namespace
}  // namespace memweir::test

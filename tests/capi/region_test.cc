#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

constexpr MW_Properties kOwnObject{.struct_size = MW_Properties_STRUCT_SIZE, .own_object = true};

TEST_CASE("Each retain takes one more free, and changes no figure") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  for (const uint64_t size : {uint64_t{0}, uint64_t{1000}}) {
    const Buffer buffer = device.Allocate(size);
    const std::string before = device.State();
    buffer.Retain();
    buffer.Retain();
    buffer.Drop();
    buffer.Drop();
    CHECK(buffer.IsLive());
    CHECK(device.State() == before);
    buffer.Drop();
    CheckError(MW_TRY(Buffer_Retain, .buffer = buffer), MW_Error_Code_INVALID_ARGUMENT, "freed");
  }
  CheckAllComesBack(device);
}

TEST_CASE("A reclaim or a free by address drops one reference, like any other free") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(1000, {.properties = &kOwnObject});
  const uint64_t object = buffer.Region().object;
  buffer.Retain();
  buffer.Retain();
  MW_CALL(Buffer_Free, .device = device, .address = buffer.Address());
  MW_CALL(Buffer_Free, .buffer = buffer, .reclaim = true);
  CHECK(buffer.Region().object == object);
  MW_CALL(Buffer_Free, .buffer = buffer, .reclaim = true);
  CHECK_FALSE(buffer.IsLive());
  CHECK(device.Stats().num_frees == 1);
  CHECK(device.Stats().active_bytes == 0);
  CHECK(device.Stats().cached_bytes >= 1000);
  CheckAllComesBack(device);
}

TEST_CASE("The stream of an earlier free still holds the memory after the last") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=8MiB", kNeverPark});
  const Stream stream = device.CreateStream();
  const Buffer buffer = device.Allocate(8 * kMiB);
  buffer.Retain();
  stream.Submit();
  MW_CALL(Buffer_Free, .buffer = buffer, .stream = stream);
  buffer.Drop();
  CheckOutOfMemory(device.TryAllocate(8 * kMiB), MW_OomCause_IN_FLIGHT);
  stream.Advance();
  CHECK(device.TryAllocate(8 * kMiB).message() == "");
}

TEST_CASE("A freed region serves the next request of its size, with its object") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name);
  Buffer first = device.Allocate(5000, {.properties = &kOwnObject});
  const uint64_t address = first.Address();
  const uint64_t object = first.Region().object;
  const uint64_t calls = device.DriverStats().memory_calls;
  first.Free();
  const Buffer second = device.Allocate(5000, {.properties = &kOwnObject});
  CHECK(second.Address() == address);
  CHECK(second.Region().object == object);
  CHECK(device.DriverStats().memory_calls == calls);
}

TEST_CASE("Collecting merges cached regions, and gives back only blocks that are empty") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"min_block_size=8MiB", "max_block_size=8MiB"});
  std::vector<Buffer> buffers(16);
  for (Buffer& buffer : buffers) buffer = device.Allocate(kMiB, {.properties = &kOwnObject});
  REQUIRE(device.Counts().blocks == 2);
  const MW_Region live = buffers[0].Region();
  buffers.resize(1);

  CHECK(device.Trim(MW_NO_LIMIT) == 0);
  CHECK(MW_CALL(Device_MemoryStats, .device = device).largest_free_block_bytes ==
        int64_t{8 * kMiB});
  CHECK(device.Trim() == 8 * kMiB);
  CHECK(device.Trim() == 0);
  CHECK(device.Counts().blocks == 1);
  CHECK(buffers[0].Region().block == live.block);
  CHECK(buffers[0].Region().object == live.object);
}

TEST_CASE("The counters hold blocks, and regions that are live or in flight") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name);
  const Stream own = device.CreateStream();
  const Stream other = device.CreateStream();
  Buffer small = device.Allocate(1000);
  Buffer large = device.Allocate(3 * kMiB, {.stream = own});
  Buffer empty = device.Allocate(0);
  Buffer crop = small.Crop(0, 10);
  const auto check = [&](uint64_t regions, uint64_t bytes) {
    const auto counts = device.Counts();
    CHECK(counts.blocks > 0);
    CHECK(counts.block_bytes == device.Stats().reserved_bytes);
    CHECK(counts.regions == regions);
    CHECK(counts.region_bytes == bytes);
  };
  check(2, 3 * kMiB + 1024);

  large.RecordUse(other);
  own.Submit();
  other.Submit();
  large.Free();
  check(2, 3 * kMiB + 1024);
  own.Advance();
  other.Advance();
  check(1, 1024);

  empty.Free();
  small.Free();
  check(1, 1024);
  crop.Free();
  check(0, 0);
  CheckAllComesBack(device);
}

TEST_CASE("A dedicated buffer shares its block with nothing") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"mode=blocks"});
  std::vector<Buffer> buffers = device.AllocateMany(1, 256);
  Buffer first = device.Allocate(256, {.properties = &kDedicated});
  Buffer second = device.Allocate(256, {.properties = &kDedicated});
  buffers.push_back(device.Allocate(256));
  CHECK(device.Counts().blocks == 3);
  CHECK(first.Region().block_offset == 0);
  CHECK(second.Region().block_offset == 0);

  buffers.clear();
  second.Free();
  device.Trim();
  CHECK(device.Counts().blocks == 1);
  CHECK(device.Counts().block_bytes == device.Info().granularity_bytes);

  // Not even when there is no other room.
  device.SetBudget(device.Counts().block_bytes);
  CHECK(device.TryAllocate(256).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  first.Free();
  CHECK(device.TryAllocate(256).message() == "");
  CheckAllComesBack(device);
}

TEST_CASE("A pool of pages ignores the wish for a dedicated block") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name);
  const Buffer first = device.Allocate(256, {.properties = &kDedicated});
  const Buffer second = device.Allocate(256, {.properties = &kDedicated});
  CHECK(device.Counts().blocks == 1);
}

TEST_CASE("An allocation describes its region as a later query does") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const Device device = Device::Private(name);
  std::vector<Buffer> buffers;
  std::set<uint64_t> offsets;
  for (int i = 0; i < 3; ++i) {
    MW_Region given{.struct_size = MW_Region_STRUCT_SIZE};
    buffers.emplace_back(
        MW_CALL(Device_Allocate, .device = device, .size = 1000, .region = &given).buffer);
    const MW_Region asked = buffers.back().Region();
    CHECK(given.block != 0);
    CHECK(given.object != 0);
    CHECK(given.block == asked.block);
    CHECK(given.block_offset == asked.block_offset);
    CHECK(given.object == asked.object);
    CHECK(given.object_offset == asked.object_offset);
    offsets.insert(given.block_offset);
  }
  CHECK(offsets.size() == 3);
}

TEST_CASE("Properties that are malformed are refused") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const std::string before = device.State();
  const auto check_refused = [&](const MW_Properties& properties, const char* cause) {
    CheckError(device.TryAllocate(1, {.properties = &properties}), MW_Error_Code_INVALID_ARGUMENT,
               cause);
    CheckError(MW_TRY(Device_Conform, .device = device, .size = 1, .properties = &properties),
               MW_Error_Code_INVALID_ARGUMENT, cause);
  };
  constexpr size_t kSize = MW_Properties_STRUCT_SIZE;
  check_refused({}, "struct_size");
  check_refused({.struct_size = kSize, .visibility = static_cast<MW_Visibility>(7)}, "visibility");
  check_refused({.struct_size = kSize, .usage = static_cast<MW_Usage>(7)}, "usage");
  check_refused({.struct_size = kSize, .caching = static_cast<MW_Caching>(7)}, "caching");
  CHECK(device.State() == before);
}

TEST_CASE("A request is refused if its memory type bits allow no type that there is", "[vulkan]") {
  const Device device = Device::Private("vulkan:0");
  const MW_Properties properties{.struct_size = MW_Properties_STRUCT_SIZE,
                                 .memory_type_bits = 1U << 31};
  device.Cycle(1000);
  CHECK_THAT(device.TryAllocate(1000, {.properties = &properties}).message(),
             Mentions("memory type"));
  CheckAllComesBack(device);
}

}  // namespace
}  // namespace memweir::test

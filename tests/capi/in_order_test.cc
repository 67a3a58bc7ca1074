// Streams whose caller orders its own work, on the devices that do not.
#include <random>
#include <vector>

#include "tests/support/backend.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

constexpr uint64_t kTemporary = 16 * kMiB;
constexpr MW_Properties kNeverMapped{.struct_size = MW_Properties_STRUCT_SIZE,
                                     .visibility = MW_Visibility_DEVICE_ONLY};
constexpr MW_Properties kWrittenByCpu{.struct_size = MW_Properties_STRUCT_SIZE,
                                      .visibility = MW_Visibility_HOST_TO_DEVICE};
constexpr MW_Properties kWithObject{.struct_size = MW_Properties_STRUCT_SIZE, .own_object = true};
constexpr MW_Properties kAddressed{.struct_size = MW_Properties_STRUCT_SIZE,
                                   .device_address = true};

// Gives the address of a buffer that one more piece of work has used, and that is freed.
uint64_t UseOnce(const Device& device, const Stream& stream, uint64_t size,
                 const MW_Properties* properties = nullptr) {
  const Buffer buffer = device.Allocate(size, {.stream = stream, .properties = properties});
  stream.Submit();
  return buffer.Address();
}

TEST_CASE("An in_order stream reuses its frees at once, and any other does not") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const bool in_order = GENERATE(false, true);
  const MW_Properties* properties =
      GENERATE(as<const MW_Properties*>{}, nullptr, &kNeverMapped, &kWithObject, &kAddressed);
  const Device device = Device::Private(name);
  const Stream stream = in_order ? device.CreateInOrderStream() : device.CreateStream();
  for (int step = 0; step < 24; ++step) UseOnce(device, stream, kTemporary, properties);
  if (in_order) {
    CHECK(device.Stats().peak_reserved_bytes <= 2 * kTemporary);
  } else {
    CHECK(device.Stats().peak_reserved_bytes >= 24 * kTemporary);
  }
  CHECK(device.Stats().num_inflight_park_waits == 0);
  CHECK(device.Trim() == 0);
  CheckIdentities(device);
  stream.Advance();
  CheckAllComesBack(device);
}

TEST_CASE("An in_order stream's frees serve requests of other sizes") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  Backend backend;
  MW_Backend blocks_only = backend.Callbacks();
  blocks_only.allocate_region = nullptr;
  blocks_only.deallocate_region = nullptr;
  const Device device = name == kOwnBackend ? Device::Over(blocks_only) : Device::Private(name);
  const Stream stream = device.CreateInOrderStream();
  for (uint64_t step = 0; step < 24; ++step)
    UseOnce(device, stream, kTemporary - step * 512 * kKiB);
  CHECK(device.Stats().peak_reserved_bytes <= 2 * kTemporary);
  CHECK(device.Stats().active_bytes == 0);
  stream.Advance();
  CheckAllComesBack(device);
}

TEST_CASE("What an in_order stream has freed is nobody else's until its work has finished") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const MW_Properties* properties = GENERATE(as<const MW_Properties*>{}, nullptr, &kAddressed);
  const Device device = Device::Private(name, {"budget=32MiB", kNeverPark});
  const Stream stream = device.CreateInOrderStream();
  const Stream other = device.CreateInOrderStream();
  const auto refused = [&](MW_Stream* asker, const MW_Properties* wanted) {
    CheckOutOfMemory(device.TryAllocate(kAll, {.stream = asker, .properties = wanted}),
                     MW_OomCause_IN_FLIGHT);
  };
  const uint64_t address = UseOnce(device, stream, kAll, properties);
  refused(nullptr, properties);
  refused(other, properties);
  // No barrier holds the CPU back.
  refused(stream, &kWrittenByCpu);

  // Work that never touched the second buffer does not release the first one's bytes.
  Buffer second = device.Allocate(kAll, {.stream = stream, .properties = properties});
  CHECK(second.Address() == address);
  second.RecordUse(other);
  other.Submit();
  second.Free();
  refused(stream, properties);
  other.Advance();
  refused(other, properties);
  CHECK(device.TryAllocate(kAll, {.stream = stream, .properties = properties}).ok());

  stream.Advance();
  CHECK(device.TryAllocate(kAll, {.properties = &kWrittenByCpu}).ok());
  CheckAllComesBack(device);
}

TEST_CASE("A free at an early point keeps the work that the buffer inherited") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const Device device = Device::Private(name, {"budget=32MiB", kNeverPark});
  const Stream stream = device.CreateInOrderStream();
  stream.Submit();
  stream.Advance();
  UseOnce(device, stream, kAll);
  MW_CALL(Buffer_Free, .buffer = device.Allocate(kAll, {.stream = stream}).Release(), .point = 1);
  CheckOutOfMemory(device.TryAllocate(kAll), MW_OomCause_IN_FLIGHT);
  stream.Advance();
}

TEST_CASE("The CPU waits for the work that a buffer has inherited, and for no other") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const Device device = Device::Private(name, {"park_timeout_ms=2"});
  const Stream stream = device.CreateInOrderStream();
  const Buffer earlier = device.Allocate(kKiB, {.stream = stream});
  const uint64_t address = UseOnce(device, stream, kTemporary);
  const Buffer heir = device.Allocate(kTemporary, {.stream = stream});
  REQUIRE(heir.Address() == address);
  const auto late = MW_Error_Code_DEADLINE_EXCEEDED;
  CheckError(MW_TRY(Buffer_Map, .buffer = heir), late, "earlier work");
  CheckError(MW_TRY(Buffer_Upload, .buffer = heir, .data = "a", .size = 1), late, "earlier work");
  CHECK_NOTHROW(earlier.Upload("a"));
  CHECK_NOTHROW(device.Allocate(kKiB, {.stream = stream, .properties = &kWrittenByCpu}).Map());

  stream.Submit();
  stream.Advance(1);
  CHECK_NOTHROW(heir.Map());
  stream.Advance();
}

TEST_CASE("In a random job, bytes that work may use go only to that work's own stream") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const Device device = Device::Private(name);
  const std::array streams = {device.CreateInOrderStream(), device.CreateInOrderStream()};
  struct Use {
    uint64_t start, end, stream, point;
  };
  std::vector<Use> unfinished;
  std::vector<std::pair<Buffer, uint64_t>> live;
  const std::array<const MW_Properties*, 5> kinds = {nullptr, &kNeverMapped, &kWrittenByCpu,
                                                     &kWithObject, &kAddressed};
  std::mt19937_64 random(5);
  uint64_t reused = 0;
  uint64_t wrong = 0;
  for (int step = 0; step < 3000; ++step) {
    const uint64_t chosen = random() % 2;
    if (random() % 40 == 0) {
      const uint64_t point = (streams[chosen].Query().submitted * 9 / 10) + 1;
      streams[chosen].Advance(point);
      std::erase_if(unfinished,
                    [&](Use use) { return use.stream == chosen && use.point <= point; });
    } else if (live.size() < 4 || (live.size() < 24 && random() % 2 == 0)) {
      const MW_Properties* properties = kinds.at(random() % kinds.size());
      const uint64_t size = (64 * kKiB) << (random() % 7);
      Buffer buffer = device.Allocate(size, {.stream = streams[chosen], .properties = properties});
      const uint64_t start = buffer.Address();
      for (const Use use : unfinished) {
        if (use.end <= start || start + size <= use.start) continue;
        ++(use.stream == chosen && properties != &kWrittenByCpu ? reused : wrong);
      }
      live.emplace_back(std::move(buffer), chosen);
    } else {
      std::swap(live[random() % live.size()], live.back());
      const auto& [buffer, own] = live.back();
      const auto info = buffer.Info();
      if (random() % 4 == 0) buffer.RecordUse(streams[1 - own]);
      const uint64_t point = MW_CALL(Stream_Submit, .stream = streams[own]).submitted;
      unfinished.push_back({info.address, info.address + info.size, own, point});
      live.pop_back();
    }
  }
  CHECK(wrong == 0);
  CHECK(reused > 100);
  live.clear();
  for (const Stream& stream : streams) stream.Advance();
  CheckAllComesBack(device);
}

TEST_CASE("Memory that is the CPU's own ignores in_order") {
  const Device device = Device::Private("host", {"budget=32MiB", kNeverPark});
  const Stream stream = device.CreateInOrderStream();
  UseOnce(device, stream, kAll);
  CheckOutOfMemory(device.TryAllocate(kAll, {.stream = stream}), MW_OomCause_IN_FLIGHT);
  stream.Advance();
}

}  // namespace
}  // namespace memweir::test

#include <cstdint>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

Device RoomForOne(const std::string& name) {
  return Device::Private(name, {"budget=32MiB", kNeverPark});
}

// Whether a caller with no stream can have the memory, which needs all work on it to have finished.
bool HasRetired(const Device& device) {
  const Error error = device.TryAllocate(kAll);
  if (!error.ok()) CheckOutOfMemory(error, MW_OomCause_IN_FLIGHT);
  return error.ok();
}

// On CUDA the event that ends a free is recorded when the pool first wants the memory.
void MarkTheFree(const Device& device) {
  if (IsCuda(device.Info().name)) CHECK_FALSE(HasRetired(device));
}

TEST_CASE("A timeline counts submitted and finished work, and only rises") {
  ON_EVERY_DEVICE_BUT(CUDA_DEVICES);  // There the pool numbers the points.
  const Stream stream = Device::Private(name).CreateStream();
  CHECK(stream.Query().submitted == 0);
  CHECK(MW_CALL(Stream_Submit, .stream = stream).submitted == 1);
  CHECK(MW_CALL(Stream_Submit, .stream = stream, .point = 10).submitted == 10);
  CHECK(MW_CALL(Stream_Submit, .stream = stream, .point = 5).submitted == 10);
  CHECK(stream.Query().completed == 0);
  stream.Advance(7);
  stream.Advance(3);
  CHECK(stream.Query().completed == 7);
  stream.Advance();
  CHECK(stream.Query().completed == 10);
}

TEST_CASE("Device memory is reusable on the freeing stream at once") {
  ON_DEVICES_WITH_STREAM_ORDER();
  const Device device = RoomForOne(name);
  const Stream stream = device.CreateStream();
  const uint64_t address = device.CycleBusy(kAll, stream);
  const uint64_t calls = device.DriverStats().memory_calls;
  CHECK(device.Stats().active_bytes == 0);
  CHECK(device.Cycle(kAll, {.stream = stream}) == address);
  CHECK(device.DriverStats().memory_calls == calls);
  CHECK(device.DriverStats().stream_waits == 0);
}

TEST_CASE("Unordered memory must retire before any stream has it again, even the freeing one") {
  ON_DEVICES("host", "vulkan:0", kOwnBackend, kCudaPinned);
  const Device device = RoomForOne(name);
  const Stream stream = device.CreateStream();
  const Stream other = device.CreateStream();
  device.CycleBusy(kAll, stream);
  CHECK(device.Stats().requested_bytes == 0);
  CHECK(device.Stats().active_bytes == kAll);
  CheckOutOfMemory(device.TryAllocate(kAll, {.stream = stream}), MW_OomCause_IN_FLIGHT);
  CheckOutOfMemory(device.TryAllocate(kAll, {.stream = other}), MW_OomCause_IN_FLIGHT);

  stream.Advance();
  CHECK(device.Stats().active_bytes == 0);
  CHECK(device.TryAllocate(kAll, {.stream = stream}).ok());
}

TEST_CASE("A free waits for the work submitted before it, and for none after") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = RoomForOne(name);
  const Stream stream = device.CreateStream();
  stream.Submit();
  device.CycleBusy(kAll, stream);
  MarkTheFree(device);
  stream.Submit();
  stream.Advance(1);
  CHECK_FALSE(HasRetired(device));
  stream.Advance(2);
  CHECK(HasRetired(device));
}

TEST_CASE("Another stream takes retired memory without growth or a wait") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Stream abandoned = device.CreateStream();
  const Stream other = device.CreateStream();
  device.CycleBusy(60 * kMiB, abandoned);
  abandoned.Advance();
  const uint64_t reserved = device.Stats().reserved_bytes;
  device.Cycle(60 * kMiB, {.stream = other});
  CHECK(device.Stats().peak_reserved_bytes == reserved);
  CHECK(device.DriverStats().stream_waits == 0);
}

TEST_CASE("Another stream takes memory in flight by waiting for it on the device") {
  ON_DEVICES_WITH_STREAM_ORDER();
  const Device device = RoomForOne(name);
  const Stream first = device.CreateStream();
  const Stream second = device.CreateStream();
  device.CycleBusy(kAll, first);

  Buffer taken = device.Allocate(kAll, {.stream = second});
  CHECK(device.DriverStats().stream_waits == 1);
  CHECK(device.Stats().num_inflight_park_waits == 0);
  second.Submit();
  second.Advance();
  CHECK(second.IsBusy());
  taken.Free();
  CHECK_FALSE(HasRetired(device));

  first.Advance();
  CHECK_FALSE(second.IsBusy());
  CHECK(HasRetired(device));
}

TEST_CASE("Memory taken behind a wait is still in flight if its taker frees it unused") {
  ON_DEVICES_WITH_STREAM_ORDER();
  const Device device = RoomForOne(name);
  const Stream first = device.CreateStream();
  const Stream second = device.CreateStream();
  device.CycleBusy(kAll, first);
  device.Cycle(kAll, {.stream = second});
  CHECK_FALSE(HasRetired(device));
  first.Advance();
  CHECK(HasRetired(device));
}

TEST_CASE("A free at a named point retires there, before or after the work submitted so far") {
  ON_EVERY_DEVICE_BUT(CUDA_DEVICES);  // There the pool numbers the points.
  const uint64_t point = GENERATE(uint64_t{3}, uint64_t{8});
  CAPTURE(point);
  const Device device = RoomForOne(name);
  const Stream stream = device.CreateStream();
  const Buffer buffer = device.Allocate(kAll, {.stream = stream});
  MW_CALL(Stream_Submit, .stream = stream, .point = 5);
  MW_CALL(Buffer_Free, .buffer = buffer, .point = point);
  MW_CALL(Stream_Submit, .stream = stream, .point = 10);
  stream.Advance(point - 1);
  CHECK_FALSE(HasRetired(device));
  stream.Advance(point);
  CHECK(HasRetired(device));
}

TEST_CASE("A free waits for both streams, whichever finishes first") {
  ON_DEVICES_WITH_OUR_CACHE();
  const std::string way =
      GENERATE(as<std::string>{}, "freed there", "recorded", "recorded by address", "all work");
  const bool own_first = GENERATE(true, false);
  CAPTURE(way, own_first);
  const Device device = RoomForOne(name);
  const Stream own = device.CreateStream();
  const Stream other = device.CreateStream();
  const Buffer buffer = device.Allocate(kAll, {.stream = own});
  if (way == "recorded") buffer.RecordUse(other);
  if (way == "recorded by address") {
    MW_CALL(Buffer_RecordUse, .device = device, .address = buffer.Address(), .stream = other);
  }
  own.Submit();
  other.Submit();
  MW_CALL(Buffer_Free, .buffer = buffer,
          .stream = way == "freed there" ? static_cast<MW_Stream*>(other) : nullptr,
          .after_all_work = way == "all work");
  CHECK(device.Stats().active_bytes == kAll);

  (own_first ? own : other).Advance();
  CHECK_FALSE(HasRetired(device));
  (own_first ? other : own).Advance();
  CHECK(HasRetired(device));
}

TEST_CASE("A free after all work needs no stream, and ignores later work") {
  ON_EVERY_DEVICE();
  const Device device = RoomForOne(name);
  const Stream stream = device.CreateStream();
  const Buffer buffer = device.Allocate(kAll);
  stream.Submit();
  MW_CALL(Buffer_Free, .buffer = buffer, .after_all_work = true);
  MarkTheFree(device);
  stream.Submit();
  CHECK_FALSE(HasRetired(device));
  stream.Advance(1);
  CHECK(HasRetired(device));
}

TEST_CASE("A buffer that a stalled stream uses is not given back to its own stream unordered") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Stream own = device.CreateStream();
  const Stream stalled = device.CreateStream();
  Buffer buffer = device.Allocate(4096, {.stream = own});
  const uint64_t address = buffer.Address();
  buffer.RecordUse(stalled);
  stalled.Submit();
  buffer.Free();
  CHECK(device.Cycle(4096, {.stream = own}) != address);
}

TEST_CASE("A destroyed stream's work still protects its memory from the next stream") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = RoomForOne(name);
  const Stream destroyed = device.CreateStream();
  device.CycleBusy(kAll, destroyed);
  MW_CALL(Stream_Destroy, .stream = destroyed);
  CHECK_FALSE(MW_TRY(Stream_Submit, .stream = destroyed).ok());
  CHECK_FALSE(device.TryAllocate(0, {.stream = destroyed}).ok());
  CHECK(destroyed.IsBusy());

  const Stream next = device.CreateStream();
  const bool served = device.TryAllocate(kAll, {.stream = next}).ok();
  CHECK(served == (IsSimulated(name) || name.starts_with(kCudaPages)));
  CHECK(device.DriverStats().stream_waits == (served ? 1U : 0U));
  CHECK_FALSE(HasRetired(device));

  destroyed.Advance();
  CHECK(HasRetired(device));
  CHECK_FALSE(MW_TRY(Stream_Query, .stream = destroyed).ok());
}

TEST_CASE("A buffer outlasts the streams that used it") {
  ON_EVERY_DEVICE();
  const Device device = RoomForOne(name);
  Buffer buffer = device.Allocate(kAll, {.stream = device.CreateStream()});
  buffer.RecordUse(device.CreateStream());
  const Stream unrelated = device.CreateStream();
  unrelated.Submit();
  buffer.Free();
  CHECK(HasRetired(device));
}

TEST_CASE("A thousand short-lived streams strand nothing") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const auto use_one_stream = [&] {
    const Stream stream = device.CreateStream();
    device.CycleBusy(8 * kMiB, stream);
    device.CycleBusy(kKiB, stream);
  };
  use_one_stream();
  const uint64_t reserved = device.Stats().reserved_bytes;
  for (int i = 0; i < 1000; ++i) use_one_stream();
  CHECK(device.Stats().peak_reserved_bytes == reserved);
  CheckAllComesBack(device);
}

TEST_CASE("A stream's release callback runs once it is destroyed and has finished") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  int releases = 0;
  const Stream stream = device.CreateStream(CountCall, &releases);
  stream.Submit();
  MW_CALL(Stream_Destroy, .stream = stream);
  CHECK(releases == 0);
  MW_CALL(Stream_Destroy, .stream = stream, .work_finished = true);
  CHECK(releases == 1);
}

TEST_CASE("A stream's wait callback may query its own stream") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  MW_Stream* handle = nullptr;
  const auto one_further = [](void* context, uint64_t, uint64_t) {
    return MW_CALL(Stream_Query, .stream = *static_cast<MW_Stream**>(context)).completed + 1;
  };
  const Stream stream(MW_CALL(Stream_Create, .device = device, .wait = one_further,
                              .user_context = static_cast<void*>(&handle))
                          .stream);
  handle = stream;
  stream.Submit();
  CHECK(stream.Query().completed == 1);
}

TEST_CASE("A stream that always lags does not hold back what it has finished with") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=100MiB", kNeverPark});
  const Stream stream = device.CreateStream();
  device.CycleBusy(80 * kMiB, stream);
  for (int i = 0; i < 1000; ++i) {
    device.CycleBusy(2 * kMiB, stream);
    stream.Advance(stream.Query().submitted - 1);
  }
  CHECK(device.Trim() >= 40 * kMiB);
  CHECK(device.TryAllocate(40 * kMiB).message() == "");
}

TEST_CASE("Under a budget, a stream reuses part of a large block that it is still busy with") {
  ON_DEVICES_WITH_STREAM_ORDER();
  const Device device = Device::Private(name, {"budget=64MiB", kNeverPark});
  const Stream stream = device.CreateStream();
  device.CycleBusy(60 * kMiB, stream);
  CHECK(device.TryAllocate(30 * kMiB, {.stream = stream}).message() == "");
  CHECK(device.DriverStats().stream_waits == 0);
}

TEST_CASE("A stream that takes part of another's busy block finishes only after that one") {
  ON_DEVICES_WITH_STREAM_ORDER();
  const Device device = Device::Private(name, {"budget=64MiB", kNeverPark});
  const Stream busy = device.CreateStream();
  const Stream taker = device.CreateStream();
  device.CycleBusy(60 * kMiB, busy);
  const Buffer buffer = device.Allocate(30 * kMiB, {.stream = taker});
  taker.Submit();
  taker.Advance();
  CHECK(taker.IsBusy());
  busy.Advance();
  CHECK_FALSE(taker.IsBusy());
}

}  // namespace
}  // namespace memweir::test

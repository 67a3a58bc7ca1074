// Work here touches its buffers, so the stand-in also fails any case in which reuse is unordered.
#include <future>
#include <optional>

#include "tests/cuda/rig.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

Device RoomForOne(const std::string& name) {
  return Device::Private(name, {"budget=32MiB", kNeverPark});
}

TEST_CASE("A caller's busy stream has its memory again at once, and others after a device wait") {
  ON_DEVICES(CUDA_MODES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {kNeverPark});
  const DriverSetting capacity("capacity", DriverHas("device_bytes") + kAll);
  Lane first(device, way);
  Lane second(device, way);
  CHECK(first.CycleBusy(kAll) == first.CycleBusy(kAll));
  CHECK(device.DriverStats().stream_waits == 0);

  second.CycleBusy(kAll);
  second.Finish();
  CHECK(cuStreamQuery(second.handle()) == CUDA_ERROR_NOT_READY);
  CHECK(device.Stats().num_inflight_park_waits == 0);
  CHECK(device.Trim() == 0);
  first.Finish();
  CheckAllComesBack(device);
}

TEST_CASE("A request without a stream waits for a full GPU no longer than it may park") {
  ON_DEVICES(CUDA_MODES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {kNeverPark});
  const DriverSetting capacity("capacity", DriverHas("device_bytes") + 2 * kAll);
  Lane stalled(device, way);
  Buffer idle = device.Allocate(kAll);
  stalled.CycleBusy(kAll);
  StandInResetCalls();
  CheckOutOfMemory(device.TryAllocate(kAll), MW_OomCause_IN_FLIGHT);
  CHECK(StandInCalls("cuStreamQuery") < 1000);
  idle.Free();
  CHECK(device.TryAllocate(kAll).message() == "");
}

TEST_CASE("Buffers that two streams have finished with are reused before the pool grows") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane own(device, way);
  Lane other(device, way);
  for (int i = 0; i < 50; ++i) {
    Buffer buffer = own.Allocate(kAll);
    other.Use(buffer, /*wait=*/true);
    own.Free(buffer);
    other.Finish();
  }
  CHECK(device.Stats().peak_reserved_bytes <= 3 * kAll);
}

TEST_CASE("A side stream that is used once strands nothing") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane abandoned(device, way);
  Lane other(device, way);
  abandoned.CycleBusy(600 * kMiB);
  abandoned.Finish();
  const uint64_t reserved = device.Stats().reserved_bytes;
  other.CycleBusy(600 * kMiB);
  CHECK(device.Stats().peak_reserved_bytes == reserved);
}

TEST_CASE("A new stream with a destroyed stream's handle does not inherit its memory") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const bool tight = GENERATE(true, false);
  const bool freed_before = GENERATE(true, false);
  CAPTURE(tight, freed_before);
  const Device device = tight ? RoomForOne(name) : Device::Private(name);
  Lane destroyed(device, way);
  Buffer buffer = destroyed.Allocate(kAll);
  destroyed.Touch(buffer);
  if (freed_before) destroyed.Free(buffer);
  destroyed.Destroy();
  Lane next(device, way);
  REQUIRE(next.handle() == destroyed.handle());
  if (!freed_before) buffer.Free();

  const Error error = next.TryAllocate(kAll, buffer);
  // Only a wait on the device could serve it, and the CPU would not be held by that.
  if (tight && !error.ok() && name != kCudaPages && name != kCudaBlocks) {
    CheckOutOfMemory(error, MW_OomCause_IN_FLIGHT);
  } else {
    REQUIRE(error.message() == "");
    next.Touch(buffer);
    next.Free(buffer);
  }
  StandInFinishAll();
  CheckAllComesBack(device);
}

TEST_CASE("A buffer that a stalled second stream uses stays active until that has finished") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane own(device, way);
  Lane stalled(device, way);
  Buffer buffer = own.Allocate(kAll);
  const uint64_t address = buffer.Address();
  stalled.Use(buffer);
  own.Free(buffer);
  CHECK(device.Stats().active_bytes == kAll);
  CHECK(own.CycleBusy(kAll) != address);
  StandInFinishAll();
  CHECK(device.Stats().active_bytes == 0);
}

TEST_CASE("A recorded use can wait on the device for the buffer's own stream") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane producer(device, way);
  Lane consumer(device, way);
  const Buffer buffer = producer.Allocate(kMiB);
  producer.Touch(buffer);
  consumer.Use(buffer, /*wait=*/true);
  consumer.Finish();
  CHECK(cuStreamQuery(consumer.handle()) == CUDA_ERROR_NOT_READY);
  producer.Finish();
  CHECK(cuStreamQuery(consumer.handle()) == CUDA_SUCCESS);
}

TEST_CASE("A caller that runs ahead of a stalled CUDA stream never runs out") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {"budget=100MiB", kParkUntilWoken});
  Lane own(device, way);
  Lane stalled(device, way);
  const auto use_on_both = [&](int times) {
    for (int i = 0; i < times; ++i) {
      Buffer buffer = own.Allocate(10 * kMiB);
      stalled.Use(buffer, /*wait=*/true);
      own.Free(buffer);
    }
  };
  use_on_both(10);
  CHECK(device.Stats().active_bytes == 100 * kMiB);
  auto producer = std::async(std::launch::async, use_on_both, 90);
  while (producer.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    if (device.Stats().num_inflight_park_waits > 0) StandInFinishStream(stalled.handle());
  }
  producer.get();
  stalled.Finish();
  CHECK(device.Stats().num_oom == 0);
  CheckAllComesBack(device);
}

TEST_CASE("A thousand short-lived streams of the caller's leave no memory and few events") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  const uint64_t events = DriverHas("events");
  uint64_t reserved = 0;
  for (int i = 0; i < 1000; ++i) {
    Lane lane(device, way);
    lane.CycleBusy(8 * kMiB);
    lane.Destroy();
    if (i == 0) reserved = device.Stats().reserved_bytes;
  }
  CHECK(device.Stats().peak_reserved_bytes == reserved);
  CHECK(DriverHas("events") < events + 200);
  CheckAllComesBack(device);
}

TEST_CASE("A free after all work waits for streams that the pool has never seen") {
  ON_DEVICES(CUDA_DEVICES);
  const Device device = RoomForOne(name);
  Lane unseen(device, Way::kNative);
  const Buffer buffer = device.Allocate(kAll);
  unseen.Touch(buffer);
  MW_CALL(Buffer_Free, .buffer = buffer, .after_all_work = true);
  CheckOutOfMemory(device.TryAllocate(kAll), MW_OomCause_IN_FLIGHT);
  CHECK(device.Trim() == 0);
  unseen.Finish();
  CHECK(device.TryAllocate(kAll).message() == "");
}

TEST_CASE("The per-thread stream is another on each thread, even after the thread has ended") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane per_thread(device, way, CU_STREAM_PER_THREAD);
  const auto cycle = [&] {
    const Current current;
    return per_thread.CycleBusy(kAll);
  };
  const uint64_t first = std::async(std::launch::async, cycle).get();
  const uint64_t second = std::async(std::launch::async, cycle).get();
  const uint64_t own = cycle();
  CHECK(second != first);
  CHECK(own != first);
  CHECK(own != second);
  if (name != kCudaPinned) CHECK(cycle() == own);
  CHECK(device.Trim() == 0);
  StandInFinishAll();
  CheckAllComesBack(device);
}

TEST_CASE("The legacy stream is the pool's own GPU's, on a thread with no context too") {
  ON_DEVICES(CUDA_MODES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane legacy(device, way, CU_STREAM_LEGACY);
  Lane apart(device, way);
  Buffer buffer = legacy.Allocate(kAll);
  const uint64_t address = buffer.Address();
  {
    const Current current;
    legacy.Touch(buffer);
  }
  std::optional<Current> other_gpu;
  if (GENERATE(false, true)) other_gpu.emplace(1);
  CUcontext before = CurrentContext();
  legacy.Free(buffer);
  CHECK(apart.CycleBusy(kAll) != address);
  apart.Finish();
  device.Trim();
  CHECK(device.Stats().reserved_bytes >= kAll);
  legacy.Finish();
  CheckAllComesBack(device);
  CHECK(CurrentContext() == before);
}

TEST_CASE("A peer's stream can use a buffer, and holds it until it has finished") {
  ON_DEVICES(kCudaPages, kCudaAsync, kCudaPinned);
  IN_BOTH_WAYS();
  const Device device = RoomForOne(name);
  Lane own(device, way);
  Lane peer(device, way, CU_STREAM_NON_BLOCKING, /*gpu=*/1);
  Buffer buffer = own.Allocate(kAll);
  own.Touch(buffer);
  peer.Use(buffer, /*wait=*/true);
  own.Free(buffer);
  own.Finish();
  CheckOutOfMemory(device.TryAllocate(kAll), MW_OomCause_IN_FLIGHT);
  peer.Finish();
  peer.CycleBusy(kAll);
  CHECK(device.Trim() == 0);
  peer.Finish();
  CheckAllComesBack(device);
}

TEST_CASE("Closing a device under unfinished work takes no memory from it") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  driver_watch.AllowLeaks();
  const char* gauge = name == kCudaPinned ? "pinned_bytes" : "device_bytes";
  Device device = Device::Private(name, {"park_timeout_ms=1"});
  const uint64_t before = DriverHas(gauge);
  Lane lane(device, way);
  lane.CycleBusy(kAll);
  lane.Destroy();
  CHECK(MW_TRY(Device_Destroy, .device = device).code() == MW_Error_Code_DEADLINE_EXCEEDED);
  CHECK(DriverHas(gauge) >= before + kAll);
  if (GENERATE(true, false)) {
    device.Close();
  } else {
    lane.Finish();
    MW_CALL(Device_Destroy, .device = device);
    CHECK(DriverHas(gauge) == before);
  }
}

TEST_CASE("A warm call asks the driver only whether its stream captures, and who a raw one is") {
  ON_DEVICES(kCudaPages, kCudaBlocks);
  IN_BOTH_WAYS();
  const Current current;
  const Device device = Device::Private(name);
  std::optional<Lane> lane;
  if (GENERATE(true, false)) {
    lane.emplace(device, way);
  } else {
    lane.emplace(device, way, CU_STREAM_LEGACY);
  }
  const auto run_round = [&] {
    std::vector<Buffer> buffers;
    for (const uint64_t size : {uint64_t{24}, 70 * kKiB, 3 * kMiB, kMiB, 45 * kMiB}) {
      lane->Touch(buffers.emplace_back(lane->Allocate(size)));
      lane->CycleBusy(2 * size);
    }
    for (Buffer& buffer : buffers) lane->Free(buffer);
  };
  for (int i = 0; i < 10; ++i) run_round();
  StandInResetCalls();
  for (int i = 0; i < 10; ++i) run_round();
  INFO(StandInCalledFunctions());
  const uint64_t identity_calls = way == Way::kNative ? StandInCalls("cuStreamGetId") : 0;
  CHECK(StandInCalls(nullptr) == StandInCalls("cuStreamIsCapturing") + identity_calls);
  CHECK(StandInCalls(nullptr) <= uint64_t{2} * 200);
}

TEST_CASE("A stream is named once, and natively only to a CUDA device") {
  const DriverWatch watch;
  const Device device = Device::Private(kCudaPages);
  const Stream stream = device.CreateStream();
  const Buffer buffer = device.Allocate(1);
  const std::string before = device.State();
  constexpr uint64_t kLegacy = MW_CUDA_STREAM_LEGACY;
  constexpr MW_Error_Code kInvalid = MW_Error_Code_INVALID_ARGUMENT;
  CheckError(MW_TRY(Device_Allocate, .device = device, .size = 1, .stream = stream,
                    .native_stream = kLegacy),
             kInvalid, "both");
  CheckError(MW_TRY(Buffer_Free, .buffer = buffer, .stream = stream, .native_stream = kLegacy),
             kInvalid, "both");
  CheckError(MW_TRY(Buffer_RecordUse, .buffer = buffer), kInvalid, "stream");
  CheckError(MW_TRY(Device_Allocate, .device = Device::Private("sim"), .size = 1,
                    .native_stream = kLegacy),
             kInvalid, "CUDA");
  CHECK(device.State() == before);
}

}  // namespace
}  // namespace memweir::test

#include <future>
#include <optional>

#include "tests/cuda/rig.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

constexpr uint64_t kSize = 32 * kMiB;

void Announce(const Device& device, bool ended) {
  MW_CALL(Device_AnnounceCapture, .device = device, .ended = ended);
}

// Everything that makes the pool ask about its streams, or give memory back.
void Squeeze(const Device& device, Lane& lane) {
  lane.CycleBusy(3 * kSize);
  lane.Finish();
  device.Cycle(2 * kSize);
  device.Trim();
  device.SetBudget(0);
  (void)device.TryAllocate(kSize);
  device.SetBudget(MW_NO_LIMIT);
  (void)device.State();
  device.Allocate(kKiB).Upload("weights");
}

TEST_CASE("A graph's memory is its own until the graph, its executable and its launches are gone") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {kNeverPark});
  Lane capturing(device, way);
  Lane launching(device, way);
  Capture capture(capturing);
  const uint64_t address = capturing.CycleBusy(kSize);
  REQUIRE(capture.End());
  const auto is_held = [&] {
    const bool reused = capturing.CycleBusy(kSize) == address;
    capturing.Finish();
    device.Trim();
    return !reused && device.Stats().reserved_bytes >= kSize;
  };

  CHECK(is_held());
  capture.DestroyGraph();
  CHECK(is_held());
  capture.Launch(launching);
  capture.DestroyExecutable();
  CHECK(is_held());
  StandInFinishAll();
  CheckAllComesBack(device);
}

TEST_CASE("A capture reuses what it has freed") {
  ON_DEVICES(CUDA_MODES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {"budget=32MiB", kNeverPark});
  Lane lane(device, way);
  Capture capture(lane);
  const uint64_t address = lane.CycleBusy(kSize);
  for (int i = 0; i < 5; ++i) CHECK(lane.CycleBusy(kSize) == address);
  REQUIRE(capture.End());
  for (int i = 0; i < 2; ++i) capture.Launch(lane);
  StandInFinishAll();
}

TEST_CASE("A buffer that a capture touches in any way stays with the graph after its free") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const std::string how = GENERATE(as<std::string>{}, "allocated", "freed", "used");
  CAPTURE(how);
  const Device device = Device::Private(name, {kNeverPark});
  Lane capturing(device, way);
  Lane other(device, way);
  Buffer buffer;
  if (how == "freed") buffer = capturing.Allocate(kSize);
  if (how == "used") buffer = other.Allocate(kSize);
  {
    Capture capture(capturing);
    if (how == "allocated") buffer = capturing.Allocate(kSize);
    if (how == "used") CHECK(capturing.TryRecordUse(buffer).message() == "");
    const uint64_t address = buffer.Address();
    capturing.Touch(buffer);
    if (how == "freed") capturing.Free(buffer);
    REQUIRE(capture.End());
    if (how != "freed") (how == "used" ? other : capturing).Free(buffer);

    device.Trim();
    CHECK(other.CycleBusy(kSize) != address);
    CHECK(capturing.CycleBusy(kSize) != address);
    capture.Launch(capturing);
  }
  StandInFinishAll();
  CheckAllComesBack(device);
}

TEST_CASE("Captures share memory only if they are of one group") {
  ON_DEVICES(CUDA_MODES);
  IN_BOTH_WAYS();
  const uint64_t first_group = GENERATE(uint64_t{0}, uint64_t{7});
  const uint64_t second_group = GENERATE(uint64_t{0}, uint64_t{7}, uint64_t{8});
  CAPTURE(first_group, second_group);
  const Device device = Device::Private(name);
  Lane lane(device, way);
  std::optional<Capture> first(std::in_place, lane);
  const uint64_t address = lane.CycleBusy(kSize, first_group);
  REQUIRE(first->End());
  std::optional<Capture> second(std::in_place, lane);
  const bool shared = lane.CycleBusy(kSize, second_group) == address;
  REQUIRE(second->End());
  CHECK(shared == (first_group != 0 && first_group == second_group));

  first.reset();
  device.Trim();
  second->Launch(lane);
  second.reset();
  StandInFinishAll();
  CheckAllComesBack(device);
}

TEST_CASE("Two branches of a capture do not share memory") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane trunk(device, way);
  Lane branch(device, way);
  Capture capture(trunk);
  OrderAfter(branch, trunk);
  CHECK(trunk.CycleBusy(kSize) != branch.CycleBusy(kSize));
  OrderAfter(trunk, branch);
  CHECK(capture.End());
}

TEST_CASE("A capture never gets memory that earlier work still uses") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane capturing(device, way);
  Lane launching(device, way);
  const uint64_t busy = capturing.CycleBusy(kSize);
  Capture capture(capturing);
  CHECK(capturing.CycleBusy(kSize) != busy);
  REQUIRE(capture.End());
  capture.Launch(launching);
  StandInFinishAll();
}

TEST_CASE("A capture survives the free of a buffer marked for its stream, and pressure elsewhere") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const unsigned flags = GENERATE(CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT);
  const bool on_another_thread = GENERATE(true, false);
  CAPTURE(flags, on_another_thread);
  const Device device = Device::Private(name, {kNeverPark});
  Lane capturing(device, way, flags);
  Lane other(device, way);
  Buffer marked = other.Allocate(kSize);
  capturing.Use(marked);
  capturing.CycleBusy(kSize);
  {
    Capture capture(capturing);
    capturing.CycleBusy(kMiB);
    other.Free(marked);
    std::async(on_another_thread ? std::launch::async : std::launch::deferred, [&] {
      Squeeze(device, other);
    }).get();
    capturing.CycleBusy(2 * kSize);
    REQUIRE(capture.End());
    capture.Launch(capturing);
  }
  StandInFinishAll();
  CheckAllComesBack(device);
}

TEST_CASE("A capture that never calls the pool survives, if it is wrapped, blocking or announced") {
  ON_DEVICES(CUDA_DEVICES);
  const std::string seen = GENERATE(as<std::string>{}, "wrapped", "blocking", "announced");
  CAPTURE(seen);
  const Device device = Device::Private(name, {kNeverPark});
  const Lane capturing(device, seen == "wrapped" ? Way::kWrapped : Way::kNative,
                       seen == "blocking" ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
  Lane other(device, Way::kNative);
  other.CycleBusy(kSize);
  if (seen == "announced") {
    Announce(device, false);
    Announce(device, false);
    Announce(device, true);
  }
  Capture capture(capturing);
  StandInResetCalls();
  Squeeze(device, other);
  MW_CALL(Buffer_Free, .buffer = device.Allocate(kMiB).Release(), .after_all_work = true);
  device.Trim();
  for (const char* release : {"cuMemFree", "cuMemFreeHost", "cuMemUnmap", "cuMemPoolTrimTo"}) {
    CAPTURE(release);
    CHECK(StandInCalls(release) == 0);
  }
  CHECK(capture.End());
  if (seen == "announced") Announce(device, true);
  CheckAllComesBack(device);
}

TEST_CASE("One pool holds back for a capture that another pool of the GPU has seen") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device seeing = Device::Private(kCudaPages);
  const Device device = Device::Private(name, {kNeverPark});
  Lane capturing(seeing, way);
  Lane other(device, Way::kNative);
  Capture capture(capturing);
  capturing.CycleBusy(kSize);
  Squeeze(device, other);
  CHECK(capture.End());
}

TEST_CASE("A capture survives the calls that cannot be served while it lasts") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const unsigned flags = GENERATE(CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT);
  CAPTURE(flags);
  const Current current;
  const Device device = Device::Private(name, {kNeverPark});
  Lane capturing(device, way, flags);
  Lane outside(device, way);
  Lane legacy(device, way, CU_STREAM_LEGACY);
  Buffer earlier = outside.Allocate(kMiB);
  Buffer on_legacy = legacy.Allocate(kMiB);
  outside.Touch(earlier);
  legacy.Touch(on_legacy);
  Capture capture(capturing);
  const Buffer captured = capturing.Allocate(kMiB);

  CheckError(capturing.TryRecordUse(earlier, /*wait=*/true), MW_Error_Code_FAILED_PRECONDITION,
             "captur");
  (void)outside.TryRecordUse(captured, /*wait=*/true);
  legacy.Free(on_legacy);
  CHECK(legacy.TryAllocate(kSize, on_legacy).message() == "");
  {
    const Owned wrapper(MW_CALL(Stream_Create, .device = device,
                                .native = reinterpret_cast<uint64_t>(capturing.handle()))
                            .stream);
    MW_CALL(Stream_Query, .stream = wrapper);
  }
  CHECK(capture.End());
  StandInFinishAll();
}

TEST_CASE("A capture survives the end of another pool") {
  ON_DEVICES(CUDA_DEVICES);
  const bool destroyed = GENERATE(true, false);
  CAPTURE(destroyed);
  driver_watch.AllowLeaks();
  const Device seeing = Device::Private(kCudaPages);
  const Lane capturing(seeing, Way::kWrapped);
  Device ending = Device::Private(name, {kNeverPark});
  ending.Allocate(kSize).Upload("weights");
  Capture capture(capturing);
  if (destroyed) MW_TRY(Device_Destroy, .device = ending);
  ending = {};
  CHECK(capture.End());
}

TEST_CASE("A request that a capture cannot have fails without harm to it") {
  ON_DEVICES(kCudaPages, kCudaBlocks, kCudaPinned);  // Async mode has no budget for freed memory.
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {"budget=32MiB", "park_timeout_ms=5"});
  Lane capturing(device, way);
  Lane busy(device, way);
  busy.CycleBusy(kSize);
  Capture capture(capturing);
  Buffer buffer;
  CHECK(capturing.TryAllocate(kSize, buffer).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  CHECK(capture.End());
}

TEST_CASE("A capture that its owner has invalidated leaves no memory behind") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane lane(device, way);
  Capture capture(lane);
  Buffer buffer = lane.Allocate(kSize);
  cuStreamSynchronize(lane.handle());
  CHECK_THAT(StandInTakeViolations(), Mentions("invalidates"));
  lane.Free(buffer);
  (void)lane.TryAllocate(kMiB, buffer);
  buffer = {};
  CHECK_FALSE(capture.End());
  CheckAllComesBack(device);
}

TEST_CASE("A capture that has ended holds only its own memory, even if its stream is gone") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane lane(device, way);
  if (way == Way::kNative) Announce(device, false);
  Capture capture(lane);
  lane.CycleBusy(kSize);
  REQUIRE(capture.End());
  if (way == Way::kNative) Announce(device, true);
  lane.Destroy();
  device.Cycle(10 * kSize);
  CHECK(device.Trim() >= 9 * kSize);
}

TEST_CASE("A graph can outlive the device that it was captured on") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  driver_watch.AllowLeaks();
  Device device = Device::Private(name, {"park_timeout_ms=1"});
  Lane capturing(device, way);
  const Lane launching(device, Way::kNative);
  Capture capture(capturing);
  capturing.CycleBusy(kSize);
  REQUIRE(capture.End());
  capturing.Destroy();
  CHECK_FALSE(MW_TRY(Device_Destroy, .device = device).ok());
  device.Close();
  capture.Launch(launching);
  StandInFinishAll();
}

TEST_CASE("The end of a capture that was never announced is refused") {
  const DriverWatch watch;
  CheckError(MW_TRY(Device_AnnounceCapture, .device = Device::Private(kCudaPages), .ended = true),
             MW_Error_Code_FAILED_PRECONDITION, "capture");
  CHECK(MW_TRY(Device_AnnounceCapture, .device = Device::Private("host"), .ended = true).ok());
}

TEST_CASE("A graph keeps only what it used of a block") {
  const DriverWatch watch;
  const Device device = Device::Private(kCudaBlocks);
  Lane lane(device, Way::kWrapped);
  const Buffer pin = device.Allocate(2 * kMiB);
  const uint64_t reserved = device.Stats().reserved_bytes;
  Capture capture(lane);
  lane.CycleBusy(2 * kMiB);
  REQUIRE(capture.End());

  device.Cycle(8 * kMiB);
  CHECK(device.Stats().reserved_bytes == reserved);
}

TEST_CASE("The end of an announcement does not end a capture that began before it") {
  const DriverWatch watch;
  const Device device = Device::Private(kCudaPages);
  Lane capturing(device, Way::kNative);
  Lane other(device, Way::kNative);
  other.CycleBusy(4 * kMiB);
  other.Finish();
  Capture capture(capturing);
  capturing.CycleBusy(kMiB);

  MW_CALL(Device_AnnounceCapture, .device = device);
  MW_CALL(Device_AnnounceCapture, .device = device, .ended = true);
  device.Trim();
  CHECK(capture.End());
}

}  // namespace
}  // namespace memweir::test

// Sharing, where it meets what is particular to CUDA.
#include "tests/cuda/rig.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

bool BecomesIdle(const Device& device) {
  return Eventually([&] { return device.Stats().active_bytes == 0; });
}

TEST_CASE("A buffer of any heap can be shared on request, even if it overflows") {
  const DriverWatch watch;
  const Device owner =
      Device::Private(kCudaPages, {"budget=4MiB", "overflow=8MiB", "warn_overflow=false"});
  const Device receiver = Device::Private(kCudaPages);
  Buffer buffer = owner.Allocate(8 * kMiB);
  REQUIRE(buffer.Info().overflow_bytes != 0);
  Mark(kCudaPages, buffer, 4);
  CHECK(HasMarks(kCudaPages, receiver.OpenShared(buffer.Share({.any_heap = true})), 4));
  CheckError(Device::Private("cuda:1").TryOpenShared(buffer.Share({.any_heap = true})),
             MW_Error_Code_FAILED_PRECONDITION, "calls cuda:0");
  buffer.Free();
  CHECK(BecomesIdle(owner));
}

TEST_CASE("A receiver holds the memory until its kernels have finished, on any stream") {
  const DriverWatch watch;
  const Device owner = Device::Private(kCudaPages);
  const Device receiver = Device::Private(kCudaPages);
  const Heap heap = owner.CreateShareableHeap();
  Buffer opened =
      receiver.OpenShared(owner.Allocate(kMiB, {.heap = heap}).Share({.keep_until_opened = true}));
  Lane lane(receiver, Way::kNative);
  Buffer crop = opened.Crop(0, 1);
  lane.Touch(opened);
  opened.Free();
  crop.Free();
  CHECK(receiver.Residency().imported_bytes == kMiB);
  CHECK(owner.Stats().active_bytes == kMiB);
  lane.Finish();
  CHECK(receiver.Residency().imported_bytes == 0);
  CHECK(BecomesIdle(owner));
}

TEST_CASE("Neither end disturbs a graph capture") {
  const DriverWatch watch;
  const Device owner = Device::Private(kCudaPages);
  const Device receiver = Device::Private(kCudaPages);
  Lane lane(receiver, Way::kWrapped);
  Buffer buffer = owner.Allocate(kMiB);
  lane.Touch(buffer);
  const std::string token = buffer.Share({.any_heap = true});
  Buffer earlier = receiver.OpenShared(
      buffer.Share({.keep_until_opened = true, .any_heap = true, .unordered = true}));
  earlier.Free();
  lane.Finish();

  Capture capture(lane);
  StandInResetCalls();
  Buffer opened = receiver.OpenShared(token);
  CHECK(receiver.Residency().imported_bytes == kMiB);
  CHECK(StandInCalls("cuMemUnmap") == 0);
  CHECK(capture.End());
  (void)receiver.Stats();
  CHECK(StandInCalls("cuMemUnmap") == 1);
  opened.Free();
  buffer.Free();
  CHECK(BecomesIdle(owner));
}

TEST_CASE("A token of a heap that is not shareable lets it sleep, and works again when it wakes") {
  const DriverWatch watch;
  const Device device = Device::Private(kCudaPages);
  const Heap heap = device.CreateHeap("weights");
  Buffer buffer = device.Allocate(kMiB, {.heap = heap});
  Mark(kCudaPages, buffer, 2);
  const std::string token = buffer.Share({.any_heap = true});
  heap.Sleep();
  CheckError(device.TryOpenShared(token), MW_Error_Code_FAILED_PRECONDITION, "asleep");
  heap.Wake();
  CHECK(HasMarks(kCudaPages, device.OpenShared(token), 2));
  buffer.Free();
  CHECK(BecomesIdle(device));
}

TEST_CASE("A driver that cannot export still gives memory") {
  const DriverWatch watch;
  SECTION("it says so") {
    const DriverSetting absent("exports", 0);
    const Device device = Device::Private(kCudaPages);
    CheckError(MW_TRY(Heap_Create, .device = device, .name = "shared", .shareable = true),
               MW_Error_Code_FAILED_PRECONDITION, "cannot export");
    CHECK(device.TryAllocate(kMiB).ok());
  }
  SECTION("it refuses only when it is asked") {
    const DriverSetting forbidden("exports_forbidden", 1);
    const Device device = Device::Private(kCudaPages);
    Buffer buffer = device.Allocate(kMiB);
    CheckError(device.TryOpenShared(buffer.Share({.any_heap = true})), MW_Error_Code_INTERNAL,
               "cuMemExportToShareableHandle");
    buffer.Free();
    CHECK(BecomesIdle(device));
  }
}

TEST_CASE("An opening that the driver fails leaves nothing behind, and can be repeated") {
  const DriverWatch watch;
  const char* function = GENERATE("cuMemExportToShareableHandle", "cuMemImportFromShareableHandle",
                                  "cuMemMap", "cuMemSetAccess");
  const Device owner = Device::Private(kCudaPages, {"budget=8MiB"});
  const Device receiver = Device::Private(kCudaPages);
  const std::string token =
      owner.Allocate(6 * kMiB).Share({.keep_until_opened = true, .any_heap = true});
  StandInFail(function, 1, 1, CUDA_ERROR_UNKNOWN);
  CheckError(receiver.TryOpenShared(token), MW_Error_Code_INTERNAL, function);
  CHECK(receiver.TryOpenShared(token).ok());
  CHECK(BecomesIdle(owner));
}

}  // namespace
}  // namespace memweir::test

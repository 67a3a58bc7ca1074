#include <map>
#include <sstream>

#include "tests/cuda/rig.h"
#include "tests/support/checks.h"
#include "tests/support/temporary_file.h"

namespace memweir::test {
namespace {

// Makes a call fail for as long as it lives, but only while the pool is the caller.
class Fault {
 public:
  Fault() = default;
  Fault(std::string function, uint64_t skip, CUresult error)
      : function_(std::move(function)), skip_(skip), error_(error) {}

  // Runs a step of the pool's, which may fail with a message.
  void During(const std::function<void()>& step) {
    StandInResetCalls();
    const uint64_t made = calls[function_];
    if (made <= skip_) StandInFail(function_.c_str(), skip_ - made, 1, error_);
    try {
      step();
    } catch (const std::runtime_error& error) {
      CHECK(std::string(error.what()) != "");
      CHECK(!function_.empty());
    }
    StandInFail(function_.c_str(), 0, 0, CUDA_SUCCESS);
    std::istringstream called(StandInCalledFunctions());
    for (std::string name; called >> name;) calls[name] += StandInCalls(name.c_str());
    // Where the call that failed is the one that restores the thread's state, nobody can.
    if (function_ != "cuCtxPopCurrent") CHECK(CurrentContext() == nullptr);
    while (CurrentContext() != nullptr) Must(cuCtxPopCurrent(nullptr));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    Must(cuThreadExchangeStreamCaptureMode(&mode));
    if (function_ != "cuThreadExchangeStreamCaptureMode") {
      CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    }
  }

  std::map<std::string, uint64_t> calls;

 private:
  std::string function_;
  uint64_t skip_ = 0;
  CUresult error_ = CUDA_SUCCESS;
};

// One that a failure has left behind would make the driver refuse the next file at that address.
void EndStaleRegistration(uint64_t address) {
  if (DriverHas("registered_bytes") == 0) return;
  CHECK(std::string(StandInTakeViolations()) == "");
  const Current current;
  Must(cuMemHostUnregister(reinterpret_cast<void*>(address)));
  StandInTakeViolations();
}

// Reaches each call that the back end makes, with work unfinished wherever that could matter.
void Exercise(const std::string& name, const TemporaryFile& file, Fault& fault) {
  Device device;
  fault.During([&] { device = Device::Private(name, {"budget=64MiB", kNeverPark}); });
  if (!device) return;
  {
    Lane native(device, Way::kNative);
    Lane other(device, Way::kNative);
    Owned<MW_Stream> made;
    fault.During([&] { made = Owned(MW_CALL(Stream_Create, .device = device).stream); });
    Lane wrapped(device, Way::kWrapped);
    for (Lane* lane : {&wrapped, &native, &wrapped}) {
      fault.During([&] { lane->CycleBusy(40 * kMiB); });
      fault.During([&] { device.Trim(); });
      if (name == kCudaPinned) StandInFinishAll();
    }
    fault.During([&] {
      const Buffer buffer = wrapped.Allocate(3 * kMiB);
      wrapped.Touch(buffer);
      other.Use(buffer, /*wait=*/true);
    });
    fault.During([&] { device.Trim(); });
    StandInFinishAll();
    uint64_t mapped = 0;
    fault.During([&] {
      const Buffer buffer(MW_CALL(Device_MapFile, .device = device, .path = file.path()).buffer);
      mapped = buffer.Address();
      const std::string bytes = buffer.Download();
      CHECK(bytes == "weights");
      MW_CALL(Buffer_Clear, .buffer = device.Allocate(kKiB));
    });
    EndStaleRegistration(mapped);
    Capture capture(native);
    fault.During([&] { native.CycleBusy(4 * kMiB); });
    CHECK(capture.End());
    fault.During([&] { device.Trim(); });
    capture.Launch(other);
    fault.During([&] { wrapped.CycleBusy(4 * kMiB); });
    fault.During([&] { wrapped.Destroy(); });
    StandInFinishAll();
  }
  fault.During([&] { device.Trim(); });
  CHECK(device.Stats().requested_bytes == 0);
  CheckIdentities(device);
  device.SetBudget(MW_NO_LIMIT);
  const Buffer buffer = device.Allocate(50 * kMiB);
  buffer.Upload("mended");
  CHECK(buffer.Crop(0, 6).Download() == "mended");
}

TEST_CASE("Each driver call can fail in turn, with no harm to work, to a capture or to the pool") {
  ON_DEVICES(CUDA_DEVICES);
  driver_watch.AllowLeaks();
  const TemporaryFile file("weights");
  Device::Private(name).Cycle(1);  // The calls that come once in a process are tested apart.
  Fault counting;
  Exercise(name, file, counting);
  CHECK(counting.calls.size() > 20);
  for (const auto& [function, count] : counting.calls) {
    for (uint64_t skip = 0; skip < count; skip += 1 + skip / 2) {
      const CUresult error = skip % 2 == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
      CAPTURE(function, skip, error);
      Fault fault(function, skip, error);
      Exercise(name, file, fault);
      CHECK(std::string(StandInTakeViolations()) == "");
    }
  }
}

TEST_CASE("Memory whose release has failed stays charged, and is never given out or freed again") {
  ON_DEVICES(kCudaPages, kCudaBlocks, kCudaPinned);
  driver_watch.AllowLeaks();
  const std::map<std::string, const char*> releases = {
      {kCudaPages, "cuMemRelease"}, {kCudaBlocks, "cuMemFree"}, {kCudaPinned, "cuMemFreeHost"}};
  const char* release = releases.at(name);
  const Device device = Device::Private(name);
  device.Cycle(kMiB);
  const uint64_t reserved = device.Stats().reserved_bytes;
  StandInResetCalls();
  StandInFail(release, 0, 1, CUDA_ERROR_UNKNOWN);
  CHECK(device.Trim() == 0);
  CHECK(device.Trim() == 0);
  CHECK(StandInCalls(release) == 1);
  CHECK(device.Stats().active_bytes == reserved);
  CHECK(device.Ledger().outstanding_bytes == reserved);
  device.Cycle(kMiB);
  CHECK(device.Ledger().outstanding_bytes > reserved);
}

TEST_CASE("A sticky error is named, is not taken for finished work, and stops no free") {
  ON_DEVICES(CUDA_DEVICES);
  IN_BOTH_WAYS();
  driver_watch.AllowLeaks();
  const Device device = Device::Private(name, {"budget=40MiB", kParkUntilWoken});
  const Device neighbour = Device::Private("cuda:1");
  Lane lane(device, way);
  Buffer live = lane.Allocate(kMiB);
  lane.CycleBusy(32 * kMiB);

  StandInSetStickyError(0, CUDA_ERROR_ILLEGAL_ADDRESS);
  for (const Error& error :
       {device.TryAllocate(32 * kMiB), device.TryAllocate(4 * kMiB),
        name == kCudaPinned ? device.TryAllocate(4 * kMiB)
                            : MW_TRY(Buffer_Upload, .buffer = live, .data = "x", .size = 1)}) {
    CHECK_THAT(error.message(), Mentions("ILLEGAL_ADDRESS"));
    CHECK(error.code() != MW_Error_Code_RESOURCE_EXHAUSTED);
  }
  CHECK_NOTHROW(lane.Free(live));
  CHECK(device.Trim() == 0);
  CHECK(device.Ledger().outstanding_bytes >= 32 * kMiB);
  CHECK(device.Stats().num_oom == 0);
  CHECK(neighbour.TryAllocate(kMiB).message() == "");
  StandInSetStickyError(0, CUDA_SUCCESS);
}

TEST_CASE("A reset of the context is noticed, though its handle comes back") {
  const Current current(1);
  const Device device = Device::Private("cuda:1");
  Buffer buffer = device.Allocate(kMiB);
  buffer.Upload("before");

  Must(cuDevicePrimaryCtxReset(1));
  CheckError(MW_TRY(Buffer_Upload, .buffer = buffer, .data = "x", .size = 1),
             MW_Error_Code_UNAVAILABLE, "reset");
  CheckError(device.TryAllocate(64 * kMiB), MW_Error_Code_UNAVAILABLE, "reset");
  CHECK_NOTHROW(buffer.Free());
  CHECK(std::string(StandInTakeViolations()) == "");
}

}  // namespace
}  // namespace memweir::test

#include <array>
#include <atomic>
#include <cstdint>
#include <future>

#include "tests/support/backend.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

Error TryDestroy(const Device& device) { return MW_TRY(Device_Destroy, .device = device); }

TEST_CASE("Destroying a device reports its live buffers, and makes every handle stale") {
  ON_EVERY_DEVICE();
  int releases = 0;
  const Device device = Device::Private(name);
  const Stream stream(
      MW_CALL(Stream_Create, .device = device, .user_context = &releases, .release = CountCall)
          .stream);
  const auto accept = [](void*, const MW_LogRecord*) { return true; };
  const Hook hook(MW_CALL(Device_AddLogSink, .device = device, .sink = accept,
                          .user_context = &releases, .release = CountCall)
                      .hook);
  const Account account = device.CreateAccount("model");
  const Buffer small = device.Allocate(1000, {.stream = stream, .account = account});
  const Buffer large = device.Allocate(3 * kMiB);
  const Buffer crop = large.Crop(0, 10);
  small.Retain();
  device.Cycle(kMiB);

  const auto report = MW_CALL(Device_Destroy, .device = device);
  CHECK(report.live_buffers == 2);
  CHECK(report.live_bytes == 3 * kMiB + 1000);
  CHECK(releases == 2);

  const Device next = Device::Private("sim");
  const Buffer unrelated = next.Allocate(1000);
  const auto invalid = MW_Error_Code_INVALID_ARGUMENT;
  for (const Buffer* buffer : {&small, &large, &crop}) {
    CHECK(MW_TRY(Buffer_Free, .buffer = *buffer).code() == invalid);
    CHECK(MW_TRY(Buffer_Retain, .buffer = *buffer).code() == invalid);
    CHECK(MW_TRY(Buffer_Map, .buffer = *buffer).code() == invalid);
  }
  CHECK(MW_TRY(Stream_Query, .stream = stream).code() == invalid);
  CHECK(MW_TRY(Account_Stats, .account = account).code() == invalid);
  CHECK(MW_TRY(Hook_Remove, .hook = hook).code() == invalid);
  CHECK(MW_TRY(Device_Close, .device = device).code() == invalid);
  CHECK(device.TryAllocate(1).code() == invalid);
  CHECK(TryDestroy(device).code() == invalid);
  CHECK(unrelated.IsLive());
}

TEST_CASE("Destroying a device gives everything back before it returns") {
  Backend backend;
  const Device device = backend.Open();
  const Buffer mapped = device.Allocate(1000);
  mapped.Map()[0] = 1;
  device.Cycle(40 * kMiB);
  MW_CALL(Device_Destroy, .device = device);
  CHECK(backend.regions() == 0);
  CHECK(backend.blocks() == 0);
  CHECK(backend.releases == 1);
}

TEST_CASE("Destroying a device releases the memory that it had adopted") {
  const Device device = Device::Private("host");
  std::array<char, 100> memory{};
  int releases = 0;
  MW_CALL(Device_Adopt, .device = device, .address = reinterpret_cast<uintptr_t>(memory.data()),
          .size = memory.size(), .release = CountCall, .user_context = &releases);
  CHECK(MW_CALL(Device_Destroy, .device = device).live_bytes == 100);
  CHECK(releases == 1);
}

TEST_CASE("A shared device cannot be destroyed") {
  ON_SHAREABLE_DEVICES();
  const Device device = Device::Shared(name);
  const Buffer buffer = device.Allocate(1);
  CheckError(TryDestroy(device), MW_Error_Code_FAILED_PRECONDITION, "private");
  CHECK(buffer.IsLive());
}

TEST_CASE("A device cannot be destroyed while a view is exported") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  Buffer buffer = device.Allocate(1000);
  Buffer view(MW_CALL(Buffer_Crop, .buffer = buffer, .size = 10, .exported = true).crop);
  buffer.Free();
  const std::string before = device.State();
  CheckError(TryDestroy(device), MW_Error_Code_FAILED_PRECONDITION, "export");
  CHECK(device.State() == before);
  view.Free();
  CHECK(MW_CALL(Device_Destroy, .device = device).live_buffers == 0);
}

TEST_CASE("A destroy that unfinished work outlasts changes nothing") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"park_timeout_ms=5"});
  const Stream stream = device.CreateStream();
  const Buffer buffer = device.Allocate(1000, {.stream = stream});
  stream.Submit();
  const std::string before = device.State();
  CHECK(TryDestroy(device).code() == MW_Error_Code_DEADLINE_EXCEEDED);
  CHECK(device.State() == before);
  stream.Advance();
  CHECK(MW_CALL(Device_Destroy, .device = device).live_buffers == 1);
}

TEST_CASE("A destroy waits for work in flight, which it does not report as live") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {kParkUntilWoken});
  uint64_t completed = 0;
  const auto finish_if_awaited = [](void* context, uint64_t point, uint64_t timeout_ns) {
    auto& reached = *static_cast<uint64_t*>(context);
    if (timeout_ns != 0) reached = point;
    return reached;
  };
  const Stream stream(MW_CALL(Stream_Create, .device = device, .wait = finish_if_awaited,
                              .user_context = &completed)
                          .stream);
  device.CycleBusy(kMiB, stream);
  CHECK(MW_CALL(Device_Destroy, .device = device).live_buffers == 0);
  CHECK(completed == 1);
}

TEST_CASE("A device cannot be destroyed while another thread is in its driver", "[threads]") {
  Backend backend;
  std::atomic<bool> inside = false;
  std::atomic<bool> proceed = false;
  backend.on_allocate_block = [&](uint64_t) {
    inside = true;
    proceed.wait(false);
    return MW_Error_Code_OK;
  };
  const Device device = backend.Open();
  auto request = std::async(std::launch::async, [&] { return device.TryAllocate(1); });
  CHECK(Eventually([&] { return inside.load(); }));
  CHECK(TryDestroy(device).code() == MW_Error_Code_FAILED_PRECONDITION);
  proceed = true;
  proceed.notify_all();
  CHECK(request.get().message() == "");
  CHECK(TryDestroy(device).message() == "");
}

TEST_CASE("A device cannot be destroyed while another thread is parked on it", "[threads]") {
  const Device device = Device::Private("host", {"budget=8MiB", kParkUntilWoken});
  const Stream stream = device.CreateStream();
  device.CycleBusy(8 * kMiB, stream);
  auto request = std::async(std::launch::async, [&] { return device.TryAllocate(8 * kMiB); });
  CHECK(Eventually([&] { return device.Stats().num_inflight_park_waits == 1; }));
  CHECK(TryDestroy(device).code() == MW_Error_Code_FAILED_PRECONDITION);
  stream.Advance();
  CHECK(request.get().message() == "");
}

TEST_CASE("A device cannot be destroyed from inside its own failure handler") {
  const Device device = Device::Private("sim", {"budget=0"});
  struct Attempt {
    MW_Device* device;
    MW_Error_Code code;
  } attempt{.device = device};
  const auto destroy = [](void* context, const MW_Error*, uint32_t) {
    auto& made = *static_cast<Attempt*>(context);
    made.code = MW_TRY(Device_Destroy, .device = made.device).code();
    return false;
  };
  const Hook hook(MW_CALL(Device_AddFailureHandler, .device = device, .handler = destroy,
                          .user_context = &attempt)
                      .hook);
  CheckOutOfMemory(device.TryAllocate(1), MW_OomCause_BUDGET);
  CHECK(attempt.code == MW_Error_Code_FAILED_PRECONDITION);
}

}  // namespace
}  // namespace memweir::test

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

using Handler = std::function<bool(const MW_Error* error, uint32_t retries)>;

// The library's release callback deletes the handler, so a sanitizer sees one that is early,
// repeated or missing.
Hook AddHandler(const Device& device, Handler handler) {
  const auto call = [](void* context, const MW_Error* error, uint32_t retries) {
    return (*static_cast<Handler*>(context))(error, retries);
  };
  const auto release = [](void* context) { delete static_cast<Handler*>(context); };
  return Hook(MW_CALL(Device_AddFailureHandler, .device = device, .handler = call,
                      .user_context = new Handler(std::move(handler)), .release = release)
                  .hook);
}

Error AllocateWithReclaim(const Device& device, uint64_t size, std::function<void()> reclaim) {
  const auto call = [](void* context) { (*static_cast<std::function<void()>*>(context))(); };
  auto args = MW_ARGS(Device_Allocate, .device = device, .size = size, .reclaim = call,
                      .reclaim_context = &reclaim);
  Error error(MW_GetApi()->MW_Device_Allocate(&args));
  const Buffer buffer(args.buffer);
  return error;
}

TEST_CASE("A handler that frees memory and asks for a retry saves the request") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=32MiB"});
  Buffer cache = device.Allocate(kAll);
  uint64_t requested = 0;
  const Hook hook = AddHandler(device, [&](const MW_Error* error, uint32_t /*retries*/) {
    requested = MW_CALL(Error_OutOfMemory, .error = error).requested_bytes;
    cache.Free();
    return true;
  });
  CHECK(device.TryAllocate(kAll - 1).message() == "");
  CHECK(requested == kAll - 1);
  CHECK(device.Stats().num_oom == 0);
}

TEST_CASE("A handler that always asks for a retry is asked a bounded number of times") {
  ON_SIMULATED_DEVICES();
  const Device device = Device::Private(name, {"capacity=32MiB"});
  std::vector<uint32_t> seen;
  const Hook hook = AddHandler(device, [&](const MW_Error* /*error*/, uint32_t retries) {
    seen.push_back(retries);
    return true;
  });
  CheckOutOfMemory(device.TryAllocate(2 * kAll), MW_OomCause_EXHAUSTION);
  CHECK(seen == std::vector<uint32_t>{0, 1, 2, 3, 4, 5, 6, 7});
  CHECK(device.Stats().num_oom == 1);
  CHECK(device.FailureReport().allocation_failure_count == 1);
  CHECK(device.FailureReport().trim_retry_count == MW_MAX_FAILURE_RETRIES);
  CheckAllComesBack(device);
}

TEST_CASE("Handlers run in order until one asks for a retry, and each can be removed") {
  const Device device = Device::Private("sim", {"budget=0"});
  std::string order;
  const auto add = [&](char letter, bool retry_once) {
    return AddHandler(device, [&order, letter, retry_once](const MW_Error*, uint32_t retries) {
      order += letter;
      return retry_once && retries == 0;
    });
  };
  const Hook first = add('a', false);
  const Hook second = add('b', true);
  const Hook third = add('c', false);
  CHECK_FALSE(device.TryAllocate(1).ok());
  CHECK(order == "ababc");

  order.clear();
  MW_CALL(Hook_Remove, .hook = second);
  CHECK_FALSE(device.TryAllocate(1).ok());
  CHECK(order == "ac");
  CheckError(MW_TRY(Hook_Remove, .hook = second), MW_Error_Code_INVALID_ARGUMENT, "hook");
}

TEST_CASE("Handlers do not run for a success or for a bad argument") {
  const Device device = Device::Private("sim");
  int calls = 0;
  const Hook hook = AddHandler(device, [&](const MW_Error*, uint32_t) { return ++calls < 0; });
  CHECK(device.TryAllocate(1).ok());
  CHECK_FALSE(device.TryAllocate(1, {.alignment = 3}).ok());
  CHECK(calls == 0);
}

TEST_CASE("A handler may call back in, and a request inside it runs no handlers") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=0"});
  int calls = 0;
  bool inner_failed = false;
  const Hook hook = AddHandler(device, [&](const MW_Error*, uint32_t) {
    ++calls;
    inner_failed = !device.TryAllocate(1).ok();
    device.Trim();
    device.SetBudget(kAll);
    return true;
  });
  CHECK(device.TryAllocate(kAll).message() == "");
  CHECK(calls == 1);
  CHECK(inner_failed);
}

TEST_CASE("A handler may remove itself, and its context lasts until it returns") {
  const Device device = Device::Private("sim", {"budget=0"});
  int calls = 0;
  Hook hook;
  hook = AddHandler(device, [&](const MW_Error*, uint32_t) {
    MW_CALL(Hook_Remove, .hook = hook);
    ++calls;
    return true;
  });
  CHECK_FALSE(device.TryAllocate(1).ok());
  CHECK(calls == 1);
}

TEST_CASE("A handler may close the device that is failing") {
  Device device = Device::Private("sim", {"budget=0"});
  MW_Device* const handle = device;
  const Hook hook = AddHandler(device, [&](const MW_Error*, uint32_t) {
    device.Close();
    return false;
  });
  CheckOutOfMemory(MW_TRY(Device_Allocate, .device = handle, .size = 1), MW_OomCause_BUDGET);
}

TEST_CASE("A handler's release callback runs once, at its removal or when the device is gone") {
  Device device = Device::Private("sim");
  int releases = 0;
  const auto add = [&] {
    return Hook(MW_CALL(Device_AddFailureHandler, .device = device, .handler = Decline,
                        .user_context = &releases, .release = CountCall)
                    .hook);
  };
  const Hook removed = add();
  const Hook left = add();
  CHECK_FALSE(MW_TRY(Device_AddFailureHandler, .device = device, .user_context = &releases,
                     .release = CountCall)
                  .ok());
  CHECK(releases == 0);
  MW_CALL(Hook_Remove, .hook = removed);
  CHECK(releases == 1);
  device.Close();
  CHECK(releases == 2);
  CHECK_FALSE(MW_TRY(Hook_Remove, .hook = left).ok());
}

TEST_CASE("A request's reclaim callback is its last resort, and can save it") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=32MiB"});
  int calls = 0;
  CHECK(AllocateWithReclaim(device, kAll, [&] { ++calls; }).ok());
  CHECK(calls == 0);

  Buffer garbage = device.Allocate(kAll);
  CHECK(AllocateWithReclaim(device, kAll, [&] { garbage.Free(); }).message() == "");
  CHECK(device.Stats().num_oom == 0);
}

TEST_CASE("The reclaim callback runs once, before the handlers, and is not counted as a retry") {
  const Device device = Device::Private("sim", {"capacity=32MiB"});
  std::string order;
  const Hook hook = AddHandler(device, [&](const MW_Error*, uint32_t retries) {
    order += 'h';
    return retries == 0;
  });
  CHECK_FALSE(AllocateWithReclaim(device, 2 * kAll, [&] { order += 'r'; }).ok());
  CHECK(order == "rhh");
  CHECK(device.Stats().num_oom == 1);
  CHECK(device.FailureReport().allocation_failure_count == 1);
  CHECK(device.FailureReport().trim_retry_count == 1);
}

}  // namespace
}  // namespace memweir::test

#include <atomic>
#include <barrier>
#include <chrono>
#include <functional>
#include <future>
#include <random>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

constexpr unsigned kThreads = 4;

// Passes on the exception of any thread.
void OnEachThread(const std::function<void(unsigned thread)>& body) {
  std::vector<std::future<void>> threads(kThreads);
  for (unsigned i = 0; i < kThreads; ++i) threads[i] = std::async(std::launch::async, body, i);
  for (auto& thread : threads) thread.get();
}

TEST_CASE("Snapshots are consistent, and totals exact, while threads allocate", "[threads]") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  std::atomic<int> inconsistent = 0;
  OnEachThread([&](unsigned thread) {
    std::mt19937_64 random(thread);
    std::vector<Buffer> slots(8);
    for (int i = 0; i < 500; ++i) {
      slots[random() % slots.size()] = device.Allocate(1 + random() % (3 * kMiB));
      if (i % 100 == 0) device.Trim();
      const auto stats = device.Stats();
      if (stats.requested_bytes > stats.active_bytes || stats.active_bytes > stats.reserved_bytes ||
          stats.reserved_bytes != stats.active_bytes + stats.cached_bytes) {
        ++inconsistent;
      }
    }
  });
  CHECK(inconsistent == 0);
  CHECK(device.Stats().num_allocs == uint64_t{kThreads} * 500);
  CheckAllComesBack(device);
}

TEST_CASE("The peak is exact when threads reach it together", "[threads]") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  std::barrier all_hold(kThreads);
  OnEachThread([&](unsigned /*thread*/) {
    const std::vector<Buffer> buffers = device.AllocateMany(100, 1000);
    all_hold.arrive_and_wait();
  });
  CHECK(device.Stats().peak_requested_bytes == uint64_t{kThreads} * 100 * 1000);
  CHECK(device.Stats().peak_active_bytes == uint64_t{kThreads} * 100 * 1024);
}

TEST_CASE("Of several threads that free one buffer, exactly one succeeds", "[threads]") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const std::vector<Buffer> buffers = device.AllocateMany(1000, 1000);
  std::atomic<size_t> freed = 0;
  OnEachThread([&](unsigned /*thread*/) {
    for (const Buffer& buffer : buffers) {
      if (MW_TRY(Buffer_Free, .buffer = buffer).ok()) ++freed;
    }
  });
  CHECK(freed == buffers.size());
  CheckAllComesBack(device);
}

TEST_CASE("Threads open, use and close a shared device at once", "[threads]") {
  ON_DRIVERLESS_DEVICES();
  OnEachThread([&](unsigned /*thread*/) {
    for (int i = 0; i < 100; ++i) Device::Shared(name).Allocate(1000).Free();
  });
  CHECK(Device::Shared(name).Stats().active_bytes == 0);
}

TEST_CASE("Calls that race with the closing of their device succeed or are refused", "[threads]") {
  ON_EVERY_DEVICE();
  const int rounds = name == "vulkan:0" ? 3 : 20;  // Each opens the driver anew.
  std::atomic<int> refused = 0;
  for (int round = 0; round < rounds; ++round) {
    Device device = Device::Private(name);
    MW_Device* const handle = device;
    OnEachThread([&](unsigned thread) {
      for (int i = 0;; ++i) {
        if (thread == 0 && i == 20) device.Close();
        auto args = MW_ARGS(Device_Allocate, .device = handle, .size = 1000);
        const Error error(MW_GetApi()->MW_Device_Allocate(&args));
        if (error.code() == MW_Error_Code_INVALID_ARGUMENT) ++refused;
        if (!error.ok()) return;
        Buffer(args.buffer).Free();
      }
    });
  }
  CHECK(refused == rounds * int{kThreads});
}

TEST_CASE("Hooks come and go while other threads fail, and each is released once", "[threads]") {
  const Device device = Device::Private("sim", {"budget=0"});
  std::atomic<int> releases = 0;
  const auto decline = [](void*, const MW_Error*, uint32_t) { return false; };
  const auto release = [](void* context) { ++*static_cast<std::atomic<int>*>(context); };
  OnEachThread([&](unsigned /*thread*/) {
    for (int i = 0; i < 100; ++i) {
      const Hook hook(MW_CALL(Device_AddFailureHandler, .device = device, .handler = decline,
                              .user_context = &releases, .release = release)
                          .hook);
      MW_TRY(Device_Allocate, .device = device, .size = 1);
    }
  });
  CHECK(releases == 100 * int{kThreads});
  CHECK(device.Stats().num_oom == uint64_t{kThreads} * 100);
}

TEST_CASE("Threads retain and crop one buffer, which ends exactly once", "[threads]") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  Buffer root = device.Allocate(1000);
  std::vector<Buffer> crops(kThreads);
  OnEachThread([&](unsigned thread) {
    for (int i = 0; i < 200; ++i) {
      root.Retain();
      crops[thread] = root.Crop(thread, 100).Crop(1, 10);
      root.Drop();
    }
  });
  root.Free();
  CHECK(device.Stats().num_frees == 0);
  OnEachThread([&](unsigned thread) { crops[thread].Free(); });
  CHECK(device.Stats().num_frees == 1);
  CheckAllComesBack(device);
}

TEST_CASE("Threads map regions of one block at once", "[threads]") {
  ON_MAPPABLE_DEVICES();
  const Device device = Device::Private(name);
  std::atomic<int> wrong = 0;
  OnEachThread([&](unsigned thread) {
    const auto mark = static_cast<char>('a' + thread);
    for (int i = 0; i < 200; ++i) {
      const Buffer buffer = device.Allocate(1);
      buffer.Map()[0] = mark;
      buffer.Unmap();
      if (buffer.Download()[0] != mark) ++wrong;
    }
  });
  CHECK(wrong == 0);
  CheckAllComesBack(device);
}

TEST_CASE("A request outwaits another thread's trim, even if it may not park", "[threads]") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"budget=64MiB", kNeverPark});
  device.Cycle(64 * kMiB);
  struct Race {
    const Device& device;
    std::atomic<bool> begun;
    std::future<Error> request;
  } race{.device = device};
  // Holds the trim inside its first driver call, when the memory is neither cached nor free.
  const auto request_meanwhile = [](void* context, const MW_LogRecord*) {
    auto& state = *static_cast<Race*>(context);
    if (state.begun.exchange(true)) return true;
    state.request =
        std::async(std::launch::async, [&] { return state.device.TryAllocate(64 * kMiB); });
    state.request.wait_for(std::chrono::milliseconds(20));
    return true;
  };
  const Hook hook(
      MW_CALL(Device_AddLogSink, .device = device, .sink = request_meanwhile, .user_context = &race)
          .hook);
  device.Trim();
  REQUIRE(race.request.valid());
  CHECK(race.request.get().message() == "");
}

}  // namespace
}  // namespace memweir::test

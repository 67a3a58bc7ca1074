#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/child_process.h"

namespace memweir::test {
namespace {

uint64_t ResidentBytes() {
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

auto ThreadCount() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

// Room for the pool's own records, and for this program's.
constexpr uint64_t kSlack = 4 * kMiB;

TEST_CASE("Resident memory bears the statistics out when holes are reused", "[plain]") {
  const Device device = Device::Private("host");
  const uint64_t resident_at_start = ResidentBytes();
  std::vector<Buffer> buffers = device.AllocateMany(256, 4 * kMiB);
  for (const Buffer& buffer : buffers) buffer.Fill(1);
  const uint64_t reserved_when_full = device.Stats().reserved_bytes;
  const uint64_t resident_when_full = ResidentBytes();
  CHECK(resident_when_full >= resident_at_start + kGiB - kSlack);

  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i].Free();
  Buffer large = device.Allocate(400 * kMiB);
  large.Fill(2);
  CHECK(device.Stats().peak_reserved_bytes <= reserved_when_full + reserved_when_full / 50);
  CHECK(ResidentBytes() <= resident_when_full + resident_when_full / 50);
  for (size_t i = 1; i < buffers.size(); i += 2) CHECK(buffers[i].IsFilledWith(1));

  large.Free();
  buffers.clear();
  CheckAllComesBack(device);
  CHECK(ResidentBytes() <= resident_at_start + kSlack);
}

TEST_CASE("A closed device's memory goes back with its last buffer", "[plain]") {
  const uint64_t resident_at_start = ResidentBytes();
  Buffer buffer =
      Device::Private("host", {GENERATE(as<std::string>{}, "mode=pages", "mode=blocks")})
          .Allocate(64 * kMiB);
  buffer.Fill(1);
  CHECK(ResidentBytes() >= resident_at_start + 64 * kMiB - kSlack);
  buffer.Free();
  CHECK(ResidentBytes() <= resident_at_start + kSlack);
}

TEST_CASE("The library has a thread only while idle release is asked for", "[plain]") {
  const Device plain = Device::Private("host");
  plain.Cycle(kMiB);
  // An earlier test's threads may stay listed for a moment after they were joined.
  CHECK(Eventually([] { return ThreadCount() == 1; }));
  Device releasing = Device::Private("host", {"idle_release_ms=1000"});
  releasing.Cycle(kMiB);
  CHECK(ThreadCount() == 2);
  releasing.Close();
  CHECK(Eventually([] { return ThreadCount() == 1; }));
}

TEST_CASE("The host keeps its limit when no file can be opened", "[plain]") {
  const Device device = Device::Private("host");
  const uint64_t total = device.Stats().device_total_bytes;
  CHECK(HoldsInChild([&] {
    const rlimit none{};
    return setrlimit(RLIMIT_NOFILE, &none) == 0 &&
           device.TryAllocate(2 * total).code() == MW_Error_Code_RESOURCE_EXHAUSTED &&
           device.Stats().device_total_bytes == total && device.TryAllocate(kMiB).ok();
  }));
}

TEST_CASE("A thread that is cancelled ends after its call, and not inside it", "[plain]") {
  const Device device = Device::Private("host");
  CHECK(HoldsInChild([&] {
    auto stats = MW_ARGS(Device_Stats, .device = device);
    const auto read_while_cancelled = [](void* args) -> void* {
      pthread_cancel(pthread_self());
      MW_GetApi()->MW_Device_Stats(static_cast<MW_Device_Stats_Args*>(args));
      pthread_testcancel();
      return nullptr;
    };
    pthread_t thread{};
    void* result = nullptr;
    return pthread_create(&thread, nullptr, read_while_cancelled, &stats) == 0 &&
           pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED &&
           stats.device_total_bytes > 0 && device.TryAllocate(kMiB).ok();
  }));
}

}  // namespace
}  // namespace memweir::test

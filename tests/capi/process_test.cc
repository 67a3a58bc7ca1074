#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "tests/support/checks.h"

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

}  // namespace
}  // namespace memweir::test

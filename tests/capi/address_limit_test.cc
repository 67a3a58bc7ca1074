#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdlib>
#include <fstream>
#include <utility>

#include "tests/support/checks.h"
#include "tests/support/child_process.h"

namespace memweir::test {
namespace {

// As `ulimit -v` does, at so much more than the process has mapped.
bool LimitAddressesTo(uint64_t room) {
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const uint64_t most = (pages * static_cast<uint64_t>(sysconf(_SC_PAGESIZE))) + room;
  const rlimit limit{most, most};
  return setrlimit(RLIMIT_AS, &limit) == 0;
}

bool OthersCanMap(uint64_t size) {
  void* memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory != MAP_FAILED && munmap(memory, size) == 0;
}

bool BlamesTheLimit(const Error& error) {
  return error.code() == MW_Error_Code_RESOURCE_EXHAUSTED &&
         error.message().find("ulimit -v") != std::string::npos;
}

TEST_CASE("Under a limit on addresses the host works in blocks, and says why", "[plain]") {
  const uint64_t room = GENERATE(48 * kMiB, 256 * kMiB, 2 * kGiB, 4 * kGiB);
  CAPTURE(room);
  CHECK(HoldsInChild([&] {
    if (!LimitAddressesTo(room)) return false;
    const Device device = Device::Private("host");
    const auto info = device.Info();
    device.Allocate(100).Fill(1);
    return info.mode == MW_PoolMode_BLOCKS &&
           std::string(info.fallback_reason).find("ulimit -v") != std::string::npos &&
           OthersCanMap(room - (8 * kMiB));
  }));
}

TEST_CASE("Nearly all addresses that the limit leaves can be used, in any sizes", "[plain]") {
  CHECK(HoldsInChild([] {
    if (!LimitAddressesTo(512 * kMiB)) return false;
    const Device device = Device::Private("host");
    device.AllocateMany(120, 4 * kMiB).clear();
    const Buffer large = device.Allocate(480 * kMiB);
    return BlamesTheLimit(device.TryAllocate(64 * kMiB)) && device.TryAllocate(kMiB).ok();
  }));
}

TEST_CASE("Pages can be insisted on under a limit, if it leaves room for them", "[plain]") {
  CHECK(HoldsInChild([] {
    return LimitAddressesTo(512 * kMiB) &&
           Device::Private("host", {"mode=pages"}).TryAllocate(32 * kMiB).ok() &&
           LimitAddressesTo(32 * kMiB) &&
           Device::TryPrivate("host", {"mode=pages"}).code() == MW_Error_Code_UNAVAILABLE;
  }));
}

TEST_CASE("A pool of pages goes on when the limit comes later, and nothing can be stitched",
          "[plain]") {
  CHECK(HoldsInChild([] {
    const Device device = Device::Private("host", {"budget=64MiB"});
    std::vector<Buffer> buffers = device.AllocateMany(16, 4 * kMiB);
    for (const Buffer& buffer : buffers) buffer.Fill(1);
    for (size_t index = 0; index < buffers.size(); index += 2) buffers[index].Free();
    if (!LimitAddressesTo(2 * kMiB)) return false;
    device.Allocate(32 * kMiB).Fill(2);
    return buffers[1].IsFilledWith(1);
  }));
}

TEST_CASE("With the heap used up, calls fail as out of memory and frees succeed", "[plain]") {
  CHECK(HoldsInChild([] {
    const Device device = Device::Private("sim");
    Buffer buffer = device.Allocate(kMiB);
    if (!LimitAddressesTo(0)) return false;
    void* taken = nullptr;  // Each piece points to the one before.
    for (size_t size = kMiB; size >= sizeof taken; size = size > kKiB ? size / 2 : size - 8) {
      while (void* piece = std::malloc(size)) {
        *static_cast<void**>(piece) = std::exchange(taken, piece);
      }
    }
    const bool refused = MW_TRY(Device_Open, .name = "sim", .is_private = true).code() ==
                             MW_Error_Code_RESOURCE_EXHAUSTED &&
                         device.TryAllocate(kGiB).code() == MW_Error_Code_RESOURCE_EXHAUSTED;
    buffer.Free();
    while (taken != nullptr) std::free(std::exchange(taken, *static_cast<void**>(taken)));
    return refused && device.TryAllocate(kGiB).ok() && device.Stats().requested_bytes == 0;
  }));
}

}  // namespace
}  // namespace memweir::test

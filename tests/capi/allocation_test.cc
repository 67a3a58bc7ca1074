#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

TEST_CASE("A buffer keeps its requested size, and is active in multiples of 256") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  for (const uint64_t boundary : {uint64_t{256}, 4 * kKiB, kMiB, 2 * kMiB, 20 * kMiB, 256 * kMiB}) {
    for (const uint64_t size : {boundary - 1, boundary, boundary + 1}) {
      CAPTURE(size);
      const auto allocated = MW_CALL(Device_Allocate, .device = device, .size = size);
      const Buffer buffer(allocated.buffer);
      const auto info = buffer.Info();
      CHECK(info.address == allocated.address);
      CHECK(info.address % 256 == 0);
      CHECK(info.size == size);
      CHECK(info.active_bytes == (size > boundary ? boundary + 256 : boundary));
      CHECK(info.active_bytes == device.Stats().active_bytes);
      CHECK(info.host_accessible == IsHostMemory(name));
      CHECK_FALSE(info.read_only);
      CHECK_FALSE(info.wrapped);
    }
  }
  CheckAllComesBack(device);
}

TEST_CASE("Every power of two up to 4 GiB is an alignment, and costs addresses only") {
  ON_EVERY_DEVICE();
  const uint64_t size = GENERATE(uint64_t{1}, 3 * kMiB);
  const Device device = Device::Private(name);
  const Buffer misaligner = device.Allocate(size + 256);
  for (uint64_t alignment = 1; alignment <= 4 * kGiB; alignment *= 2) {
    CAPTURE(size, alignment);
    const Buffer buffer = device.Allocate(size, {.alignment = alignment});
    CHECK(buffer.Address() % alignment == 0);
    CHECK(buffer.Address() % 256 == 0);
    if (IsHostMemory(name)) {
      buffer.Fill(9);
      CHECK(buffer.IsFilledWith(9));
    }
    CheckIdentities(device);
  }
  if (HasPages(name)) CHECK(device.Stats().peak_reserved_bytes < kGiB);
}

TEST_CASE("An alignment that is no power of two is refused") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const std::string before = device.State();
  for (const uint64_t alignment : {uint64_t{3}, uint64_t{257}, 3 * kMiB, UINT64_MAX}) {
    for (const uint64_t size : {uint64_t{0}, uint64_t{100}}) {
      CheckError(device.TryAllocate(size, {.alignment = alignment}), MW_Error_Code_INVALID_ARGUMENT,
                 "power of two");
    }
  }
  CHECK(device.State() == before);
}

TEST_CASE("A size that overflows when rounded is refused") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const std::string before = device.State();
  for (const uint64_t size : {UINT64_MAX, UINT64_MAX - 254}) {
    CheckError(device.TryAllocate(size), MW_Error_Code_INVALID_ARGUMENT, "overflow");
  }
  CHECK(device.State() == before);
}

TEST_CASE("Absurd sizes and alignments fail, and the pool goes on working") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const uint64_t top_bit = uint64_t{1} << 63;
  for (const uint64_t size : {top_bit >> 16, top_bit >> 1, top_bit, UINT64_MAX - 255}) {
    CAPTURE(size);
    CHECK_FALSE(device.TryAllocate(size).ok());
    CHECK_FALSE(device.TryAllocate(size, {.alignment = top_bit}).ok());
  }
  CHECK(device.TryAllocate(1).ok());
  CheckAllComesBack(device);
}

TEST_CASE("Zero bytes give a buffer with its own handle and no memory") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=0"});
  Buffer first = device.Allocate(0);
  Buffer second = device.Allocate(0);
  CHECK(static_cast<MW_Buffer*>(first) != nullptr);
  CHECK(static_cast<MW_Buffer*>(first) != static_cast<MW_Buffer*>(second));
  CHECK(first.Address() == 0);
  CHECK(first.Info().size == 0);
  CHECK(device.Stats().num_allocs == 2);
  CHECK(device.Stats().reserved_bytes == 0);

  MW_CALL(Buffer_Free, .device = device, .address = 0);
  CHECK(device.Stats().num_frees == 0);
  first.Free();
  second.Free();
  CHECK(device.Stats().num_frees == 2);
}

TEST_CASE("A buffer can be freed by its address, which ends its handle too") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  std::vector<Buffer> buffers;
  for (uint64_t size = 1; size < 100 * kMiB; size *= 3) buffers.push_back(device.Allocate(size));
  for (const Buffer& buffer : buffers) {
    const auto info = buffer.Info();
    const uint64_t requested = device.Stats().requested_bytes;
    MW_CALL(Buffer_Free, .device = device, .address = info.address);
    CHECK(device.Stats().requested_bytes == requested - info.size);
    CHECK_FALSE(MW_TRY(Buffer_Info, .buffer = buffer).ok());
  }
  CheckAllComesBack(device);
}

TEST_CASE("An address that starts no live buffer of the device is refused") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(4096);
  const uint64_t freed = device.Cycle(4096);
  const std::string before = device.State();
  for (const uint64_t address :
       {freed, buffer.Address() + 1, buffer.Address() + 256, uint64_t{256}, UINT64_MAX}) {
    CAPTURE(address);
    CheckError(MW_TRY(Buffer_Free, .device = device, .address = address), MW_Error_Code_NOT_FOUND,
               "address");
  }
  CheckError(MW_TRY(Buffer_Free, .address = buffer.Address()), MW_Error_Code_INVALID_ARGUMENT,
             "device");
  CHECK(device.State() == before);
}

TEST_CASE("A request for cached memory only is served from the cache or not at all") {
  ON_EVERY_DEVICE_BUT(kOwnBackend, kCudaAsync);  // Only a driver call reaches its cache.
  const Device device = Device::Private(name);
  const auto from_cache = [&](uint64_t size) {
    return Buffer(
        MW_CALL(Device_Allocate, .device = device, .size = size, .cached_only = true).buffer);
  };
  const std::string cold = device.State();
  CHECK(static_cast<MW_Buffer*>(from_cache(4096)) == nullptr);
  CHECK(static_cast<MW_Buffer*>(from_cache(1024 * kGiB)) == nullptr);
  CHECK(device.State() == cold);

  const uint64_t address = device.Cycle(4096);
  CHECK(from_cache(4096).Address() == address);
}

TEST_CASE("Host buffers keep their bytes while idle pages move around them") {
  const Device device = Device::Private("host", {"budget=64MiB"});
  std::vector<Buffer> buffers = device.AllocateMany(12, 5 * kMiB + 256);
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].Fill(static_cast<unsigned char>(i));
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i].Free();

  // Larger than any hole, and than the budget's headroom.
  const Buffer large = device.Allocate(12 * kMiB);
  large.Fill(0xFF);
  for (size_t i = 1; i < buffers.size(); i += 2) {
    CHECK(buffers[i].IsFilledWith(static_cast<unsigned char>(i)));
  }
  CHECK(large.IsFilledWith(0xFF));
}

TEST_CASE("A first tiny request reserves little, and a loop that never polls stays flat") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Stream stream = device.CreateStream();
  device.Cycle(24, {.stream = stream});
  const uint64_t reserved = device.Stats().reserved_bytes;
  CHECK(reserved <= (name == kCudaAsync ? 32 : 4) * kMiB);  // There the driver picks the size.

  for (int i = 0; i < 20'000; ++i) device.Cycle(64 * kKiB, {.stream = stream});
  CHECK(device.Stats().peak_reserved_bytes == reserved);
}

TEST_CASE("A request for cached memory only runs no callback that is due", "[threads]") {
  static thread_local bool in_cached_only = false;
  struct Seen {
    std::atomic<bool> parked;
    std::atomic<int> releases;
    std::atomic<int> releases_in_cached_only;
  } seen;
  const auto all_done = [](void*, uint64_t point, uint64_t) { return point; };
  const auto stall = [](void* context, uint64_t, uint64_t timeout_ns) -> uint64_t {
    if (timeout_ns != 0) static_cast<Seen*>(context)->parked = true;
    return 0;
  };
  const auto release = [](void* context) {
    ++static_cast<Seen*>(context)->releases;
    if (in_cached_only) ++static_cast<Seen*>(context)->releases_in_cached_only;
  };
  const Device device = Device::Private("host", {"budget=8MiB", kParkUntilWoken});
  const Stream quick(MW_CALL(Stream_Create, .device = device, .wait = all_done).stream);
  const Stream stalled(
      MW_CALL(Stream_Create, .device = device, .wait = stall, .user_context = &seen).stream);
  device.CycleBusy(8 * kMiB, stalled);
  char memory = 0;
  const Buffer adopted(MW_CALL(Device_Adopt, .device = device,
                               .address = reinterpret_cast<uintptr_t>(&memory), .size = 1,
                               .release = release, .user_context = &seen)
                           .buffer);
  quick.Submit();
  MW_CALL(Buffer_Free, .buffer = adopted, .stream = quick);

  // Before it parks, this request finds that the adopted memory has retired.
  auto request = std::async(std::launch::async, [&] { return device.TryAllocate(8 * kMiB); });
  CHECK(Eventually([&] { return seen.parked.load(); }));
  in_cached_only = true;
  MW_CALL(Device_Allocate, .device = device, .size = 1, .cached_only = true);
  in_cached_only = false;
  stalled.Advance();
  CHECK(request.get().message() == "");
  CHECK(seen.releases == 1);
  CHECK(seen.releases_in_cached_only == 0);
}

}  // namespace
}  // namespace memweir::test

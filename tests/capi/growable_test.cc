#include "tests/support/checks.h"

namespace memweir::test {
namespace {

constexpr Request kGrowing{.max_size = kGiB};

TEST_CASE("A buffer grows and shrinks in place, and only its size is counted") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name);
  const Account account = device.CreateAccount("cache");
  Buffer buffer =
      device.Allocate(3 * kMiB, {.account = account, .tag = "keys", .max_size = 64 * kGiB});
  const uint64_t address = buffer.Address();
  const Buffer start = buffer.Crop(0, kMiB);
  Mark(name, start, 7);
  CHECK(buffer.Info().max_size == 64 * kGiB);
  for (const uint64_t size : {9 * kMiB + 1, 30 * kMiB, 5 * kMiB, kMiB, 12 * kMiB}) {
    CAPTURE(size);
    buffer.Resize(size);
    CHECK(buffer.Address() == address);
    CHECK(buffer.Info().size == size);
    CHECK(HasMarks(name, start, 7));
    const Buffer end = buffer.Crop(size - 100, size == kMiB ? 0 : 100);
    if (size != kMiB) Mark(name, end, size);
    CHECK(device.Stats().requested_bytes == size);
    CHECK(device.Stats().reserved_bytes < size + 2 * kMiB);
    CHECK(account.Stats().active_bytes == buffer.Info().active_bytes);
    CHECK(device.Holders() ==
          std::vector<std::string>{"cache|keys|" + std::to_string(size) + "|1"});
    CheckIdentities(device);
  }
  CHECK(device.Stats().num_allocs == 1);
  CHECK(device.Stats().peak_requested_bytes == 30 * kMiB);
}

TEST_CASE("A buffer that can grow has an address while it is empty, and its pages go with it") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name);
  Buffer buffer = device.Allocate(0, kGrowing);
  const uint64_t address = buffer.Address();
  CHECK(address != 0);
  for (const uint64_t size : {uint64_t{0}, 5 * kMiB, uint64_t{0}}) {
    buffer.Resize(size);
    CHECK((device.Stats().reserved_bytes == 0) == (size == 0));
  }
  if (GENERATE(true, false)) buffer.Resize(1);
  buffer.Free();
  CHECK(device.Stats().reserved_bytes == 0);
  CHECK(device.Cycle(1, kGrowing) == address);
}

TEST_CASE("Growth within the last page calls no driver") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(1, kGrowing);
  const uint64_t calls = device.DriverStats().memory_calls;
  for (uint64_t size = 1000; size <= 2 * kMiB; size += 100'000) buffer.Resize(size);
  CHECK(device.DriverStats().memory_calls == calls);
}

TEST_CASE("A refused growth leaves the buffer as it was") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name, {"budget=32MiB"});
  const Account account = device.CreateAccount("cache", {.limit = 40 * kMiB});
  const Buffer buffer = device.Allocate(5 * kMiB, {.account = account, .max_size = 100 * kMiB});
  Mark(name, buffer, 3);
  const auto resize = [&](uint64_t size) {
    return MW_TRY(Buffer_Resize, .buffer = buffer, .size = size);
  };
  CheckOutOfMemory(resize(33 * kMiB), MW_OomCause_BUDGET);
  CheckError(resize(41 * kMiB), MW_Error_Code_RESOURCE_EXHAUSTED, "account 'cache'");
  CheckError(resize(100 * kMiB + 1), MW_Error_Code_OUT_OF_RANGE, "max_size");
  CHECK(buffer.Info().size == 5 * kMiB);
  CHECK(HasMarks(name, buffer, 3));
  CHECK(device.Stats().reserved_bytes == 6 * kMiB);

  // The heap's cache makes room for it.
  device.Cycle(26 * kMiB);
  buffer.Resize(32 * kMiB);
  CheckOutOfMemory(device.TryAllocate(1, kGrowing), MW_OomCause_BUDGET);
  CHECK(device.Stats().num_allocs == 2);
}

TEST_CASE("A buffer does not shrink under a crop or a mapping") {
  const Device device = Device::Private("host");
  const Buffer buffer = device.Allocate(8 * kMiB, kGrowing);
  const auto shrink = [&] { return MW_TRY(Buffer_Resize, .buffer = buffer, .size = 4 * kMiB); };
  Buffer crop = buffer.Crop(4 * kMiB, 1);
  CheckError(shrink(), MW_Error_Code_FAILED_PRECONDITION, "a view or a crop");
  CheckError(MW_TRY(Buffer_Resize, .buffer = crop), MW_Error_Code_FAILED_PRECONDITION, "is a crop");
  crop = buffer.Crop(0, 4 * kMiB);
  (void)buffer.Map();
  CheckError(shrink(), MW_Error_Code_FAILED_PRECONDITION, "mapped");
  buffer.Unmap();
  CHECK(shrink().ok());
}

TEST_CASE("Pages beyond a smaller size stay until the stream's work has finished") {
  ON_DEVICES_WITH_PAGES();
  const Device device = Device::Private(name, {"budget=32MiB", kNeverPark});
  const Stream stream = device.CreateStream();
  Buffer buffer = device.Allocate(20 * kMiB, {.stream = stream, .max_size = kGiB});
  stream.Submit(buffer.Address(), 20 * kMiB);
  buffer.Resize(2 * kMiB);
  device.Trim();
  CHECK(device.Stats().reserved_bytes == 20 * kMiB);
  CheckOutOfMemory(device.TryAllocate(20 * kMiB), MW_OomCause_IN_FLIGHT);

  const uint64_t calls = device.DriverStats().memory_calls;
  buffer.Resize(10 * kMiB);
  CHECK(device.DriverStats().memory_calls == calls);
  stream.Advance();
  CHECK(device.TryAllocate(22 * kMiB).message() == "");

  stream.Submit(buffer.Address(), 10 * kMiB);
  buffer.Free();
  device.Trim();
  CHECK(device.Stats().reserved_bytes == 10 * kMiB);
  stream.Advance();
  CheckAllComesBack(device);
}

TEST_CASE("A checked buffer's guard follows its size") {
  const Device device = Device::Private("host", {"check=true"});
  const Buffer buffer = device.Allocate(100, kGrowing);
  for (const uint64_t size : {5000U, 40U}) {
    buffer.Resize(size);
    buffer.Fill(1);
    CHECK(buffer.Info().active_bytes >= size + 64);
  }
}

TEST_CASE("What cannot grow in place says why") {
  CheckError(Device::Private("sim-blocks").TryAllocate(1, kGrowing),
             MW_Error_Code_FAILED_PRECONDITION, "virtual memory");
  const Device device = Device::Private("host");
  CheckError(device.TryAllocate(2, {.max_size = 1}), MW_Error_Code_INVALID_ARGUMENT, "max_size");
  CheckError(device.TryAllocate(2, {.max_size = uint64_t{1} << 60}), MW_Error_Code_OUT_OF_RANGE,
             "addresses");
  CheckError(MW_TRY(Buffer_Resize, .buffer = device.Allocate(1), .size = 2),
             MW_Error_Code_FAILED_PRECONDITION, "no max_size");
}

TEST_CASE("The addresses for a huge max_size go back with the buffer") {
  ON_DEVICES("host", kCudaPages);
  const Device device = Device::Private(name);
  // None fits in an earlier one's addresses, and together they are more than a process has.
  for (uint64_t step = 0; step < 300; ++step) {
    CHECK(device.TryAllocate(1, {.max_size = (2048 + step) * kGiB}).ok());
  }
}

}  // namespace
}  // namespace memweir::test

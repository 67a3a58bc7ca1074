#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/child_process.h"
#include "tests/support/temporary_file.h"

namespace memweir::test {
namespace {

// No two nearby offsets hold the same bytes.
std::string Numbers(size_t size) {
  std::string text;
  for (int i = 0; text.size() < size; ++i) text += std::to_string(i) + ' ';
  text.resize(size);
  return text;
}

std::string TextOf(const Buffer& buffer) {
  const auto bytes = buffer.Bytes();
  return {bytes.begin(), bytes.end()};
}

TEST_CASE("A mapped file counts as wrapped, against no budget, and is never cached") {
  const TemporaryFile file(Numbers(10'000));
  const Device device = Device::Private("host", {"budget=0"});
  const Account account = device.CreateAccount("model", {.limit = 0});
  const auto mapped = MW_CALL(Device_MapFile, .device = device, .path = file.path(),
                              .account = account, .tag = "weights");
  Buffer buffer(mapped.buffer);
  CHECK(buffer.Address() == mapped.address);
  CHECK(TextOf(buffer) == Numbers(10'000));
  CHECK(buffer.Info().wrapped);
  CHECK(buffer.Info().read_only);

  const auto stats = device.Stats();
  CHECK(stats.wrapped_allocs == 1);
  CHECK(stats.wrapped_bytes == 10'000);
  CHECK(stats.requested_bytes == 10'000);
  CHECK(stats.active_bytes == 10'000);
  CHECK(stats.reserved_bytes == 10'000);
  CHECK(stats.num_allocs == 1);
  CHECK(account.Stats().wrapped_bytes == 10'000);
  CHECK(device.Holders() == std::vector<std::string>{"model|weights|10000|1"});
  CheckIdentities(device);
  const Error error = device.TryAllocate(1);
  CheckOutOfMemory(error, MW_OomCause_BUDGET);
  CHECK(error.figures().wrapped_bytes == 10'000);

  buffer.Free();
  CHECK(device.Stats().reserved_bytes == 0);
  CHECK(account.Stats().wrapped_bytes == 0);
  CheckAllComesBack(device);
}

TEST_CASE("A range of a file can start at any offset") {
  const std::string content = Numbers(10'000);
  const TemporaryFile file(content);
  const Device device = Device::Private("host");
  for (const uint64_t offset : {1U, 4095U, 4096U, 4097U, 9900U}) {
    CAPTURE(offset);
    const Buffer rest(
        MW_CALL(Device_MapFile, .device = device, .path = file.path(), .offset = offset).buffer);
    const Buffer range(MW_CALL(Device_MapFile, .device = device, .path = file.path(),
                               .offset = offset, .size = 100, .size_is_set = true)
                           .buffer);
    CHECK(TextOf(rest) == content.substr(offset));
    CHECK(TextOf(range) == content.substr(offset, 100));
    CHECK(device.Stats().wrapped_allocs == 2);
  }
}

TEST_CASE("Writes to a copy-on-write mapping leave the file alone") {
  const TemporaryFile file("weights");
  const Device device = Device::Private("host");
  Buffer buffer(
      MW_CALL(Device_MapFile, .device = device, .path = file.path(), .copy_on_write = true).buffer);
  CHECK_FALSE(buffer.Info().read_only);
  buffer.Fill('x');
  CHECK(TextOf(buffer) == "xxxxxxx");
  buffer.Free();
  CHECK(file.Read() == "weights");
}

TEST_CASE("An empty file or range maps to an empty buffer") {
  const TemporaryFile empty("");
  const TemporaryFile file("weights");
  const Device device = Device::Private("host");
  for (const auto& mapped :
       {MW_CALL(Device_MapFile, .device = device, .path = empty.path()),
        MW_CALL(Device_MapFile, .device = device, .path = file.path(), .offset = 7),
        MW_CALL(Device_MapFile, .device = device, .path = file.path(), .size_is_set = true)}) {
    const Buffer buffer(mapped.buffer);
    CHECK(buffer.Info().size == 0);
    CHECK(buffer.Address() == 0);
  }
  CHECK(device.Stats().num_allocs == 3);
  CheckAllComesBack(device);
}

TEST_CASE("A file that is missing, too short or no plain file is refused by name") {
  const TemporaryFile file("weights");
  const std::string missing = std::string(file.path()) + ".missing";
  const std::string folder = std::filesystem::temp_directory_path();
  const Device device = Device::Private("host");
  const std::string before = device.State();
  const auto map = [&](const std::string& path, uint64_t offset, uint64_t size) {
    return MW_TRY(Device_MapFile, .device = device, .path = path.c_str(), .offset = offset,
                  .size = size, .size_is_set = size > 0);
  };
  CheckError(map(missing, 0, 0), MW_Error_Code_NOT_FOUND, missing);
  CheckError(map(folder, 0, 0), MW_Error_Code_INVALID_ARGUMENT, folder);
  CheckError(map(file.path(), 8, 0), MW_Error_Code_OUT_OF_RANGE, file.path());
  CheckError(map(file.path(), 4, 4), MW_Error_Code_OUT_OF_RANGE, file.path());
  CheckError(map(file.path(), 4, UINT64_MAX), MW_Error_Code_OUT_OF_RANGE, file.path());
  CHECK(device.State() == before);
}

TEST_CASE("A pipe with no writer is refused without a hang") {
  const TemporaryFile file("");
  REQUIRE(unlink(file.path()) == 0);
  REQUIRE(mkfifo(file.path(), S_IRUSR | S_IWUSR) == 0);
  CheckError(MW_TRY(Device_MapFile, .device = Device::Private("host"), .path = file.path()),
             MW_Error_Code_INVALID_ARGUMENT, file.path());
}

TEST_CASE("An unreadable file is refused by name") {
  const TemporaryFile file("weights");
  std::filesystem::permissions(file.path(), std::filesystem::perms::none);
  const Device device = Device::Private("host");
  CHECK(HoldsInChild([&] {
    // Root can read any file, so the child gives that up.
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && setuid(kNobody) != 0) return false;
    const Error error = MW_TRY(Device_MapFile, .device = device, .path = file.path());
    return error.code() == MW_Error_Code_PERMISSION_DENIED &&
           error.message().find(file.path()) != std::string::npos && device.Stats().num_allocs == 0;
  }));
}

TEST_CASE("Adopted memory counts as wrapped, and is released once, when it is freed") {
  ON_DRIVERLESS_DEVICES();
  const Device device = Device::Private(name, {"budget=0"});
  std::array<char, 1000> memory{};
  const auto address = reinterpret_cast<uintptr_t>(memory.data());
  int releases = 0;
  Buffer buffer(MW_CALL(Device_Adopt, .device = device, .address = address, .size = memory.size(),
                        .read_only = true, .release = CountCall, .user_context = &releases)
                    .buffer);
  CHECK(buffer.Address() == address);
  CHECK(buffer.Info().wrapped);
  CHECK(buffer.Info().read_only);
  CHECK(device.Stats().wrapped_bytes == 1000);
  CheckIdentities(device);
  CHECK(releases == 0);
  buffer.Free();
  CHECK(releases == 1);
  CheckAllComesBack(device);
}

TEST_CASE("Adopted memory is not released before the work on it has finished") {
  ON_DRIVERLESS_DEVICES();
  const Device device = Device::Private(name);
  const Stream stream = device.CreateStream();
  std::array<char, 1000> memory{};
  int releases = 0;
  const Buffer buffer(
      MW_CALL(Device_Adopt, .device = device, .address = reinterpret_cast<uintptr_t>(memory.data()),
              .size = memory.size(), .release = CountCall, .user_context = &releases)
          .buffer);
  stream.Submit();
  MW_CALL(Buffer_Free, .buffer = buffer, .stream = stream);
  CHECK(releases == 0);
  CHECK(device.Stats().wrapped_bytes == 1000);
  stream.Advance();
  CHECK(device.Stats().wrapped_bytes == 0);
  CHECK(releases == 1);
}

TEST_CASE("A refused adoption never runs the release callback") {
  const Device device = Device::Private("host");
  const std::string before = device.State();
  int releases = 0;
  const auto adopt = [&](uint64_t address, uint64_t size) {
    return MW_TRY(Device_Adopt, .device = device, .address = address, .size = size,
                  .release = CountCall, .user_context = &releases);
  };
  CheckError(adopt(0, 100), MW_Error_Code_INVALID_ARGUMENT, "address");
  CheckError(adopt(UINT64_MAX - 10, 100), MW_Error_Code_INVALID_ARGUMENT, "overflow");
  CHECK(releases == 0);
  CHECK(device.State() == before);
}

}  // namespace
}  // namespace memweir::test

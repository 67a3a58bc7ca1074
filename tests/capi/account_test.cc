#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

using Lines = std::vector<std::string>;

// The request was refused by the limit of the account at this path.
void CheckRefusedBy(const Error& error, const std::string& path, uint64_t limit, uint64_t used) {
  CheckOutOfMemory(error, MW_OomCause_BUDGET);
  const auto figures = error.figures();
  CHECK(figures.account == path);
  CHECK(figures.account_limit_bytes == limit);
  CHECK(figures.account_used_bytes == used);
  CHECK_THAT(error.message(), Mentions(path));
}

TEST_CASE("An account limits its own active bytes, and nobody else's") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Account account = device.CreateAccount("model", {.limit = 2048});
  Buffer first = device.Allocate(1000, {.account = account});
  const Buffer second = device.Allocate(1000, {.account = account});
  CheckRefusedBy(device.TryAllocate(1, {.account = account}), "model", 2048, 2048);
  CHECK(device.TryAllocate(kMiB).ok());
  first.Free();
  CHECK(device.TryAllocate(1024, {.account = account}).ok());

  const auto stats = account.Stats();
  CHECK(stats.path == std::string("model"));
  CHECK(stats.limit_bytes == 2048);
  CHECK(stats.reserve_bytes == 0);
  CHECK(stats.active_bytes == 1024);
  CHECK(stats.requested_bytes == 1000);
  CHECK(stats.peak_active_bytes == 2048);
  CHECK(stats.num_allocs == 3);
  CHECK(stats.num_frees == 2);
  CHECK(stats.num_oom == 1);
  CHECK(device.Stats().num_oom == 1);
}

TEST_CASE("A parent's limit and figures cover the accounts below it") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Account server = device.CreateAccount("server", {.limit = 10 * kMiB});
  const Account cache = device.CreateAccount("cache", {.parent = server, .limit = 4 * kMiB});
  const Account weights = device.CreateAccount("weights", {.parent = server});
  const Buffer in_cache = device.Allocate(3 * kMiB, {.account = cache});
  const Buffer in_weights = device.Allocate(5 * kMiB, {.account = weights});

  CHECK(server.Stats().active_bytes == 8 * kMiB);
  CHECK(server.Stats().num_allocs == 2);
  CHECK(weights.Stats().limit_bytes == MW_NO_LIMIT);
  CheckRefusedBy(device.TryAllocate(2 * kMiB, {.account = cache}), "server/cache", 4 * kMiB,
                 3 * kMiB);
  CheckRefusedBy(device.TryAllocate(3 * kMiB, {.account = weights}), "server", 10 * kMiB, 8 * kMiB);
  CHECK(weights.Stats().active_bytes == 5 * kMiB);
  CHECK(server.Stats().num_oom == 2);
}

TEST_CASE("An account is not charged for a request that the device refuses") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=8MiB"});
  const Account account = device.CreateAccount("model", {.limit = 16 * kMiB});
  CheckOutOfMemory(device.TryAllocate(16 * kMiB, {.account = account}), MW_OomCause_BUDGET);
  CHECK(account.Stats().peak_active_bytes == 0);
  CHECK(device.TryAllocate(8 * kMiB, {.account = account}).ok());
}

TEST_CASE("An account regains freed bytes only as they leave active") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {kNeverPark});
  const Stream stream = device.CreateStream();
  const Account account = device.CreateAccount("model", {.limit = kMiB});
  Buffer buffer = device.Allocate(kMiB, {.stream = device.CreateStream(), .account = account});
  buffer.RecordUse(stream);
  stream.Submit();
  buffer.Free();
  CHECK(account.Stats().requested_bytes == 0);
  CheckRefusedBy(device.TryAllocate(1, {.account = account}), "model", kMiB, kMiB);
  stream.Advance();
  CHECK(device.TryAllocate(kMiB, {.account = account}).ok());
}

TEST_CASE("A limit can be lowered below what is in use, but not below the reserve") {
  const Device device = Device::Private("sim");
  const Account account = device.CreateAccount("model", {.reserve = kMiB});
  const Buffer buffer = device.Allocate(4 * kMiB, {.account = account});
  MW_CALL(Account_SetLimit, .account = account, .limit_bytes = 2 * kMiB);
  CheckRefusedBy(device.TryAllocate(1, {.account = account}), "model", 2 * kMiB, 4 * kMiB);

  CheckError(MW_TRY(Account_SetLimit, .account = account, .limit_bytes = kKiB),
             MW_Error_Code_INVALID_ARGUMENT, "reserve");
  CHECK(account.Stats().limit_bytes == 2 * kMiB);
  MW_CALL(Account_SetLimit, .account = account, .limit_bytes = MW_NO_LIMIT);
  CHECK(device.TryAllocate(1, {.account = account}).ok());
}

TEST_CASE("An account cannot be closed over live buffers or open accounts") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  Account server = device.CreateAccount("server");
  Account cache = device.CreateAccount("cache", {.parent = server});
  Buffer buffer = device.Allocate(GENERATE(uint64_t{0}, uint64_t{100}), {.account = cache});
  const std::string before = device.State();

  CheckError(MW_TRY(Account_Close, .account = cache), MW_Error_Code_FAILED_PRECONDITION, "buffer");
  CHECK(device.State() == before);
  buffer.Free();
  CheckError(MW_TRY(Account_Close, .account = server), MW_Error_Code_FAILED_PRECONDITION, "server");
  cache.Close();
  CHECK(server.Stats().num_frees == 1);
  server.Close();
}

TEST_CASE("An account can be closed while its frees are still in flight") {
  const Device device = Device::Private("host");
  const Stream stream = device.CreateStream();
  const Account server = device.CreateAccount("server");
  Account cache = device.CreateAccount("cache", {.parent = server});
  stream.Submit();
  device.Cycle(kMiB, {.stream = stream, .account = cache});
  cache.Close();
  const Account next = device.CreateAccount("cache", {.parent = server});
  CHECK(server.Stats().active_bytes == kMiB);
  stream.Advance();
  CHECK(server.Stats().active_bytes == 0);
  CHECK(next.Stats().active_bytes == 0);
}

TEST_CASE("An account's name must be plain, and unique under its parent") {
  const Device device = Device::Private("sim");
  const Account model = device.CreateAccount("model");
  const auto create = [&](const char* account_name) {
    return MW_TRY(Account_Create, .device = device, .name = account_name);
  };
  CheckError(create(""), MW_Error_Code_INVALID_ARGUMENT, "name");
  CheckError(create("a/b"), MW_Error_Code_INVALID_ARGUMENT, "/");
  CheckError(create("model"), MW_Error_Code_ALREADY_EXISTS, "model");
  CHECK(device.CreateAccount("model", {.parent = model}).Stats().limit_bytes == MW_NO_LIMIT);
}

TEST_CASE("Reserved room on the device is for its account alone, until that is closed") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=64MiB"});
  Account batch = device.CreateAccount("batch", {.reserve = 48 * kMiB});
  CHECK(batch.Stats().reserve_bytes == 48 * kMiB);
  CheckOutOfMemory(device.TryAllocate(20 * kMiB), MW_OomCause_BUDGET);
  {
    const Buffer rest = device.Allocate(16 * kMiB);
    const Buffer first = device.Allocate(24 * kMiB, {.account = batch});
    const Buffer second = device.Allocate(24 * kMiB, {.account = batch});
  }
  CheckOutOfMemory(device.TryAllocate(20 * kMiB), MW_OomCause_BUDGET);
  batch.Close();
  CHECK(device.TryAllocate(64 * kMiB).message() == "");
}

TEST_CASE("Reserved room in a parent is kept from the account's siblings") {
  const Device device = Device::Private("sim");
  const Account server = device.CreateAccount("server", {.limit = 10 * kMiB});
  const Account batch = device.CreateAccount("batch", {.parent = server, .reserve = 6 * kMiB});
  const Account cache = device.CreateAccount("cache", {.parent = server});
  CheckRefusedBy(device.TryAllocate(5 * kMiB, {.account = cache}), "server", 10 * kMiB, 6 * kMiB);
  const Buffer in_cache = device.Allocate(4 * kMiB, {.account = cache});
  CHECK(device.TryAllocate(6 * kMiB, {.account = batch}).ok());
}

TEST_CASE("A reservation that there is no room for fails as out of memory, and leaves nothing") {
  ON_SIMULATED_DEVICES();
  const Device device =
      Device::Private(name, {GENERATE(as<std::string>{}, "budget=64MiB", "capacity=64MiB")});
  const Buffer live = device.Allocate(32 * kMiB);
  const Error error =
      MW_TRY(Account_Create, .device = device, .name = "batch", .reserve_bytes = 40 * kMiB);
  CHECK(error.code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  CHECK(error.figures().requested_bytes == 40 * kMiB);
  CHECK(device.CreateAccount("batch", {.reserve = 32 * kMiB}).Stats().reserve_bytes == 32 * kMiB);
}

TEST_CASE("Holders are totals by account and tag, largest first") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Account server = device.CreateAccount("server");
  const Account cache = device.CreateAccount("cache", {.parent = server});
  const Buffer plain = device.Allocate(10);
  const Buffer tagged = device.Allocate(300, {.tag = "keys"});
  Buffer first = device.Allocate(200, {.account = cache, .tag = "keys"});
  Buffer second = device.Allocate(200, {.account = cache, .tag = "keys"});
  CHECK(device.Holders() == Lines{"server/cache|keys|400|2", "|keys|300|1", "||10|1"});
  first.Free();
  CHECK(device.Holders() == Lines{"|keys|300|1", "server/cache|keys|200|1", "||10|1"});
  second.Free();
  CHECK(device.Holders() == Lines{"|keys|300|1", "||10|1"});
}

TEST_CASE("A tag is known by its text, not by where that lies") {
  const Device device = Device::Private("sim");
  std::string tag = "layer 1";
  const Buffer first = device.Allocate(10, {.tag = tag.c_str()});
  tag.back() = '2';
  const Buffer second = device.Allocate(5, {.tag = tag.c_str()});
  const Buffer third = device.Allocate(10, {.tag = "layer 1"});
  CHECK(device.Holders() == Lines{"|layer 1|20|2", "|layer 2|5|1"});
}

TEST_CASE("Reserved room is not cut up by the requests of others") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=64MiB"});
  device.Cycle(64 * kMiB);
  const Account batch = device.CreateAccount("batch", {.reserve = 32 * kMiB});
  // Together they are small, but would leave a piece in every 2 MiB of the budget.
  std::vector<Buffer> others;
  for (int i = 0; i < 32; ++i) {
    auto args = MW_ARGS(Device_Allocate, .device = device, .size = kMiB / 2, .alignment = 2 * kMiB);
    if (Error(MW_GetApi()->MW_Device_Allocate(&args)).ok()) others.emplace_back(args.buffer);
  }
  // A pinned block may start anywhere, so one of 4 MiB may have room for only one of them.
  CHECK(others.size() >= (name == kCudaPinned ? 8 : 16));
  CHECK(device.TryAllocate(32 * kMiB, {.account = batch}).message() == "");
}

TEST_CASE("Holes between live buffers are not promised as reserved room") {
  const Device device = Device::Private("sim-blocks", {"budget=64MiB"});
  std::vector<Buffer> buffers = device.AllocateMany(32, 2 * kMiB);
  for (size_t i = 0; i < buffers.size(); i += 2) buffers[i].Free();
  CheckOutOfMemory(
      MW_TRY(Account_Create, .device = device, .name = "batch", .reserve_bytes = 32 * kMiB),
      MW_OomCause_FRAGMENTATION);
}

}  // namespace
}  // namespace memweir::test

#include <map>
#include <string>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

TEST_CASE("The host and both simulated devices are listed as available") {
  std::map<std::string, bool> usable;
  const auto collect = [](void* context, const MW_DeviceEntry* entry) {
    (*static_cast<std::map<std::string, bool>*>(context))[entry->name] =
        entry->struct_size == MW_DeviceEntry_STRUCT_SIZE && entry->available &&
        *entry->description != '\0' && *entry->reason == '\0';
  };
  MW_CALL(Device_List, .visitor = collect, .user_context = &usable);
  CHECK(usable["host"]);
  CHECK(usable["sim"]);
  CHECK(usable["sim-blocks"]);
}

TEST_CASE("An unknown device name is refused, with the names that there are") {
  const Error error = Device::TryShared("hots");
  CheckError(error, MW_Error_Code_NOT_FOUND, "hots");
  CHECK_THAT(error.message(), Mentions("sim-blocks"));
  CheckError(Device::TryPrivate(""), MW_Error_Code_NOT_FOUND, "device");
}

TEST_CASE("A Vulkan device that is not there is refused by name", "[vulkan]") {
  for (const char* name : {"vulkan:99", "vulkan:", "vulkan:-1", "vulkan:first"}) {
    CHECK_THAT(Device::TryPrivate(name).message(), Mentions(name));
  }
}

TEST_CASE("A new device describes itself and holds nothing") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const auto info = device.Info();
  CHECK(info.name == WithoutMode(name));
  CHECK((info.mode == MW_PoolMode_PAGES) == HasPages(name));
  CHECK((info.mode == MW_PoolMode_ASYNC) == (name == kCudaAsync));
  CHECK((info.mode == MW_PoolMode_BLOCKS) == (!HasPages(name) && name != kCudaAsync));
  CHECK(std::string(info.fallback_reason).empty());
  CHECK(info.host_accessible == IsHostMemory(name));
  CHECK(info.budget_bytes == MW_NO_LIMIT);
  CHECK((info.vulkan != nullptr) == (name == "vulkan:0"));
  CHECK((info.backend != nullptr) == (name == kOwnBackend));
  CHECK(info.bookkeeping == nullptr);
  CHECK(device.Stats().reserved_bytes == 0);
}

TEST_CASE("Clients of a shared device draw on one pool, under separate accounts") {
  ON_SHAREABLE_DEVICES();
  const Device first = Device::Shared(name, {"budget=100MiB"});
  const Device second = Device::Shared(name);
  CHECK(static_cast<MW_Device*>(first) == static_cast<MW_Device*>(second));
  const Account trainer = first.CreateAccount("trainer");
  const Account server = second.CreateAccount("server");

  first.Cycle(70 * kMiB, {.account = trainer});
  const uint64_t reserved = first.Stats().reserved_bytes;
  const Buffer taken = second.Allocate(70 * kMiB, {.account = server});

  CHECK(first.Stats().reserved_bytes == reserved);
  CHECK(first.Stats().num_allocs == 2);
  CHECK(trainer.Stats().active_bytes == 0);
  CHECK(server.Stats().active_bytes == 70 * kMiB);
}

TEST_CASE("A private device shares nothing") {
  ON_SHAREABLE_DEVICES();
  const Device shared = Device::Shared(name);
  const Device first = Device::Private(name);
  const Device second = Device::Private(name);
  const Buffer buffer = first.Allocate(1);
  CHECK(first.Stats().num_allocs == 1);
  CHECK(second.Stats().num_allocs == 0);
  CHECK(shared.Stats().num_allocs == 0);
}

TEST_CASE("A shared device stays open until its last reference is closed") {
  Device first = Device::Shared("sim");
  Device second = Device::Shared("sim");
  MW_Device* const handle = first;
  first.Close();
  CHECK(second.TryAllocate(1).ok());
  second.Close();
  CHECK_FALSE(MW_TRY(Device_Stats, .device = handle).ok());
}

TEST_CASE("Reopening a shared device finds the buffers that outlasted its last closing") {
  ON_SHAREABLE_DEVICES();
  Buffer buffer = Device::Shared(name).Allocate(1000);
  const Device device = Device::Shared(name);
  CHECK(device.Stats().requested_bytes == 1000);
  buffer.Free();
  CheckAllComesBack(device);
}

TEST_CASE("Buffers, streams and accounts outlast their device") {
  ON_EVERY_DEVICE();
  Device device = Device::Private(name);
  MW_Device* const closed = device;
  const Stream stream = device.CreateStream();
  Account account = device.CreateAccount("model");
  Buffer buffer = device.Allocate(3 * kMiB, {.stream = stream, .account = account});
  device.Close();

  CHECK_FALSE(MW_TRY(Device_Allocate, .device = closed, .size = 1).ok());
  CHECK(buffer.Info().size == 3 * kMiB);
  if (IsHostMemory(name)) {
    buffer.Fill(7);
    CHECK(buffer.IsFilledWith(7));
  }
  stream.Submit();
  buffer.Free();
  stream.Advance();
  if (IsCuda(name)) CHECK_FALSE(stream.IsBusy());  // The pool learns of it only by asking.
  CHECK(account.Stats().active_bytes == 0);
  account.Close();
}

}  // namespace
}  // namespace memweir::test

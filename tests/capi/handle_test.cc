#include <cstdint>
#include <set>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

constexpr auto kInvalid = MW_Error_Code_INVALID_ARGUMENT;

TEST_CASE("A second free is an error, even after the memory has been given out again") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  Buffer first = device.Allocate(1000);
  MW_Buffer* const stale = first;
  const uint64_t address = first.Address();
  first.Free();
  CheckError(MW_TRY(Buffer_Free, .buffer = stale), kInvalid, "freed");

  const Buffer second = device.Allocate(1000);
  REQUIRE(second.Address() == address);
  const std::string before = device.State();
  CheckError(MW_TRY(Buffer_Free, .buffer = stale), kInvalid, "freed");
  CheckError(MW_TRY(Buffer_Info, .buffer = stale), kInvalid, "freed");
  CheckError(MW_TRY(Buffer_RecordUse, .buffer = stale, .stream = device.CreateStream()), kInvalid,
             "freed");
  CHECK(device.State() == before);
}

TEST_CASE("A buffer's handle is not repeated when its record is reused many times") {
  const Device device = Device::Private("sim");
  std::set<MW_Buffer*> handles;
  for (int i = 0; i < 70'000; ++i) handles.insert(device.Allocate(1));
  CHECK(handles.size() == 70'000);
}

TEST_CASE("A closed device's handle is an error, even after another device has been opened") {
  ON_EVERY_DEVICE();
  Device first = Device::Private(name);
  MW_Device* const stale = first;
  first.Close();
  const Device second = Device::Private(name);
  CheckError(MW_TRY(Device_Allocate, .device = stale, .size = 1), kInvalid, "device");
  CheckError(MW_TRY(Device_Stats, .device = stale), kInvalid, "device");
  CheckError(MW_TRY(Device_Close, .device = stale), kInvalid, "device");
  CHECK(second.Stats().num_allocs == 0);
}

TEST_CASE("A buffer of a device that is gone is not mistaken for one of the next device") {
  MW_Buffer* const stale = Device::Private("sim").Allocate(1);
  const Device device = Device::Private("sim");
  const Buffer buffer = device.Allocate(1);
  CheckError(MW_TRY(Buffer_Free, .buffer = stale), kInvalid, "buffer");
  CHECK(device.Stats().num_frees == 0);
}

TEST_CASE("A stream or account that has ended is an error, even after another has been made") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  MW_Stream* const stale_stream = device.CreateStream();
  MW_Account* const stale_account = device.CreateAccount("model");
  const Stream stream = device.CreateStream();
  const Account account = device.CreateAccount("model");
  const Buffer buffer = device.Allocate(1);
  const std::string before = device.State();

  CheckError(device.TryAllocate(1, {.stream = stale_stream}), kInvalid, "stream");
  CheckError(MW_TRY(Stream_Submit, .stream = stale_stream), kInvalid, "stream");
  CheckError(MW_TRY(Stream_Destroy, .stream = stale_stream), kInvalid, "stream");
  CheckError(MW_TRY(Buffer_Free, .buffer = buffer, .stream = stale_stream), kInvalid, "stream");
  CheckError(device.TryAllocate(1, {.account = stale_account}), kInvalid, "account");
  CheckError(MW_TRY(Account_Stats, .account = stale_account), kInvalid, "account");
  CheckError(MW_TRY(Account_Close, .account = stale_account), kInvalid, "account");

  CHECK(device.State() == before);
  CHECK_FALSE(stream.IsBusy());
  CHECK(account.Stats().num_allocs == 0);
}

TEST_CASE("A stream or account of another device is refused") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Device other = Device::Private(name);
  const Stream own_stream = device.CreateStream();
  const Account own_account = device.CreateAccount("model");
  const Stream stream = other.CreateStream();
  const Account account = other.CreateAccount("model");
  const Buffer buffer = device.Allocate(1);
  const std::string before = device.State() + other.State();

  const std::string cause = "another device";
  CheckError(device.TryAllocate(1, {.stream = stream}), kInvalid, cause);
  CheckError(device.TryAllocate(1, {.account = account}), kInvalid, cause);
  CheckError(MW_TRY(Buffer_RecordUse, .buffer = buffer, .stream = stream), kInvalid, cause);
  CheckError(MW_TRY(Buffer_Free, .buffer = buffer, .stream = stream), kInvalid, cause);
  CheckError(MW_TRY(Account_Create, .device = device, .parent = account, .name = "cache"), kInvalid,
             cause);
  CHECK(device.State() + other.State() == before);
}

TEST_CASE("A handle of one kind is not taken for another kind") {
  const Device device = Device::Private("sim");
  const Stream stream = device.CreateStream();
  const Account account = device.CreateAccount("model");
  const Buffer buffer = device.Allocate(1);
  void* const as_stream = stream;
  void* const as_account = account;
  void* const as_buffer = buffer;
  void* const as_device = device;
  const std::string before = device.State();

  for (void* handle : {as_stream, as_account, as_device}) {
    CheckError(MW_TRY(Buffer_Free, .buffer = static_cast<MW_Buffer*>(handle)), kInvalid, "buffer");
  }
  for (void* handle : {as_stream, as_account, as_buffer}) {
    CheckError(MW_TRY(Device_Close, .device = static_cast<MW_Device*>(handle)), kInvalid, "device");
  }
  for (void* handle : {as_account, as_buffer, as_device}) {
    CheckError(MW_TRY(Stream_Destroy, .stream = static_cast<MW_Stream*>(handle)), kInvalid,
               "stream");
  }
  CHECK(device.State() == before);
}

TEST_CASE("A value that never was a handle is an error") {
  const Device device = Device::Private("host");
  const Buffer buffer = device.Allocate(1);
  const std::string before = device.State();
  for (const uint64_t value : {uint64_t{1}, uint64_t{0xDEADBEEF}, UINT64_MAX, buffer.Address()}) {
    CAPTURE(value);
    CheckError(MW_TRY(Buffer_Free, .buffer = reinterpret_cast<MW_Buffer*>(value)), kInvalid,
               "buffer");
    CheckError(MW_TRY(Device_Trim, .device = reinterpret_cast<MW_Device*>(value)), kInvalid,
               "device");
    CheckError(MW_TRY(Stream_Query, .stream = reinterpret_cast<MW_Stream*>(value)), kInvalid,
               "stream");
    CheckError(MW_TRY(Account_Close, .account = reinterpret_cast<MW_Account*>(value)), kInvalid,
               "account");
    CheckError(MW_TRY(Hook_Remove, .hook = reinterpret_cast<MW_Hook*>(value)), kInvalid, "hook");
  }
  CHECK(device.State() == before);
}

}  // namespace
}  // namespace memweir::test

#include "tests/support/backend.h"

#include <cstdint>
#include <string>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

TEST_CASE("A back end is copied, can be read back, and is released after its last buffer") {
  Backend backend;
  Device device = backend.Open();
  const MW_Backend* copy = device.Info().backend;
  REQUIRE(copy != nullptr);
  CHECK(copy->user_context == &backend);
  CHECK((copy->allocate_block == backend.Callbacks().allocate_block));
  CHECK(device.Info().vulkan == nullptr);
  CHECK(device.Stats().device_total_bytes == copy->total_bytes);

  Buffer buffer = device.Allocate(1000);
  CHECK(device.Counts().blocks == backend.blocks());
  CHECK(device.Counts().block_bytes == backend.block_bytes());
  device.Close();
  CHECK(backend.releases == 0);
  buffer.Free();
  CHECK(backend.releases == 1);
}

TEST_CASE("A back end that is incomplete or shared is refused, and not released") {
  Backend backend;
  const auto check_refused = [&](void (*spoil)(MW_Backend&), const char* cause) {
    MW_Backend table = backend.Callbacks();
    spoil(table);
    CheckError(MW_TRY(Device_Open, .name = "mine", .is_private = true, .backend = &table),
               MW_Error_Code_INVALID_ARGUMENT, cause);
  };
  check_refused([](MW_Backend& table) { table.struct_size = 0; }, "struct_size");
  check_refused([](MW_Backend& table) { table.allocate_block = nullptr; }, "allocate_block");
  check_refused([](MW_Backend& table) { table.deallocate_block = nullptr; }, "deallocate_block");
  check_refused([](MW_Backend& table) { table.allocate_region = nullptr; }, "allocate_region");
  check_refused([](MW_Backend& table) { table.deallocate_region = nullptr; }, "deallocate_region");
  const MW_Backend table = backend.Callbacks();
  CheckError(MW_TRY(Device_Open, .name = "mine", .backend = &table), MW_Error_Code_INVALID_ARGUMENT,
             "private");
  CHECK_THROWS_WITH(backend.Open({"mode=pages"}), Mentions("pages"));
  CHECK_THROWS_WITH(backend.Open({"min_block_size=2MiB", "max_block_size=1MiB"}),
                    Mentions("block_size"));
  CHECK(backend.releases == 0);
}

TEST_CASE("Two callbacks make a back end, whose addresses are used as given") {
  constexpr uint64_t kAddress = uint64_t{1} << 40;
  int deallocations = 0;
  MW_Backend table{.struct_size = MW_Backend_STRUCT_SIZE, .user_context = &deallocations};
  table.allocate_block = [](void*, MW_BackendBlock* block) {
    block->address = kAddress;
    return MW_Error_Code_OK;
  };
  table.deallocate_block = [](void* counter, const MW_BackendBlock* block) {
    if (block->address == kAddress) CountCall(counter);
    return MW_Error_Code_OK;
  };
  const Device device = Device::Over(table);
  Buffer buffer = device.Allocate(1000);
  CHECK(buffer.Address() == kAddress + buffer.Region().block_offset);
  CHECK(buffer.Region().object == 0);
  CHECK(device.Stats().device_memory_source == MW_MemorySource_UNKNOWN);
  CheckError(MW_TRY(Buffer_Map, .buffer = buffer), MW_Error_Code_FAILED_PRECONDITION, "map");
  buffer.Free();
  CheckAllComesBack(device);
  CHECK(deallocations == 1);
}

TEST_CASE("A pool holds no more than its back end's total") {
  Backend backend;
  MW_Backend table = backend.Callbacks();
  table.total_bytes = 10 * kMiB;
  const Device device = Device::Over(table);
  const Buffer all = device.Allocate(10 * kMiB);
  CheckOutOfMemory(device.TryAllocate(1), MW_OomCause_EXHAUSTION);
  CHECK(backend.peak_block_bytes == 10 * kMiB);
}

TEST_CASE("A back end's rounding of regions and blocks is followed, and counted") {
  Backend backend;
  backend.block_multiple = 8 * kMiB;
  backend.region_multiple = 8 * kKiB;
  const Device device = backend.Open();
  const auto conformed = MW_CALL(Device_Conform, .device = device, .size = 8 * kKiB + 1);
  CHECK(conformed.conformed_size == 16 * kKiB);
  CHECK(conformed.conformed_alignment == 8 * kKiB);
  const Buffer small = device.Allocate(8 * kKiB + 1);
  const Buffer large = device.Allocate(33 * kMiB);
  CHECK(small.Info().active_bytes == 16 * kKiB);
  CHECK(device.Stats().reserved_bytes == backend.block_bytes());
  CheckIdentities(device);
}

TEST_CASE("A back end's rounding of blocks takes the pool past no limit") {
  Backend backend;
  backend.block_multiple = 8 * kMiB;
  const Device device =
      backend.Open({GENERATE(as<std::string>{}, "budget=12MiB", "max_block_size=12MiB")});
  CHECK_FALSE(device.TryAllocate(9 * kMiB).ok());
  CHECK(device.TryAllocate(7 * kMiB).message() == "");
  CHECK(backend.peak_block_bytes == 8 * kMiB);
}

TEST_CASE("A free keeps a region's object, and a reclaim or a collection destroys it") {
  Backend backend;
  const Device device = backend.Open();
  const Buffer live = device.Allocate(1000);
  for (int i = 0; i < 10; ++i) device.Cycle(5000);
  CHECK(backend.regions_made == 2);
  CHECK(backend.regions() == 2);

  MW_CALL(Buffer_Free, .buffer = device.Allocate(5000), .reclaim = true);
  CHECK(backend.regions() == 1);
  device.Cycle(5000);
  CHECK(backend.regions() == 2);
  CHECK(device.Trim(MW_NO_LIMIT) == 0);
  CHECK(backend.regions() == 1);
}

TEST_CASE("A reclaimed region's object outlasts its crops and the work on it") {
  Backend backend;
  const Device device = backend.Open();
  const Stream stream = device.CreateStream();
  const Buffer buffer = device.Allocate(1000, {.stream = stream});
  Buffer crop = buffer.Crop(0, 10);
  stream.Submit();
  MW_CALL(Buffer_Free, .buffer = buffer, .reclaim = true);
  CHECK(backend.regions() == 1);
  crop.Free();
  device.Trim();
  CHECK(backend.regions() == 1);
  stream.Advance();
  CHECK(backend.regions() == 0);
}

TEST_CASE("A request for cached memory only misses, since conforming it would be a callback") {
  Backend backend;
  const Device device = backend.Open();
  device.Cycle(4096);
  const std::string before = device.State();
  CHECK(MW_CALL(Device_Allocate, .device = device, .size = 4096, .cached_only = true).buffer ==
        nullptr);
  CHECK(device.State() == before);
  CHECK(backend.regions_made == 1);
}

TEST_CASE("When a block is refused, a smaller one is tried") {
  Backend backend;
  backend.on_allocate_block = [](uint64_t size) {
    return size > 3 * kMiB ? MW_Error_Code_RESOURCE_EXHAUSTED : MW_Error_Code_OK;
  };
  const Device device = backend.Open();
  CHECK(device.TryAllocate(3 * kMiB).message() == "");
  CHECK(device.FailureReport().allocation_failure_count == 0);
  CHECK(device.TryAllocate(4 * kMiB).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  CHECK(device.FailureReport().allocation_failure_count == 1);
  CHECK(device.Stats().num_oom == 1);
  CheckAllComesBack(device);
}

TEST_CASE("A callback that fails fails the request, and leaves nothing behind") {
  const bool of_region = GENERATE(false, true);
  const MW_Error_Code failure = GENERATE(MW_Error_Code_RESOURCE_EXHAUSTED, MW_Error_Code_DATA_LOSS);
  CAPTURE(of_region, failure);
  Backend backend;
  MW_Error_Code answer = failure;
  if (of_region) {
    backend.on_allocate_region = [&] { return answer; };
  } else {
    backend.on_allocate_block = [&](uint64_t) { return answer; };
  }
  const Device device = backend.Open();
  const Account account = device.CreateAccount("model");
  const Error error = device.TryAllocate(1000, {.account = account});
  const bool for_lack_of_memory = failure == MW_Error_Code_RESOURCE_EXHAUSTED;
  CHECK_FALSE(error.ok());
  CHECK((error.code() == MW_Error_Code_RESOURCE_EXHAUSTED) == for_lack_of_memory);
  CHECK(device.Stats().num_oom == (for_lack_of_memory ? 1U : 0U));
  CHECK(device.Stats().num_allocs == 0);
  CHECK(account.Stats().active_bytes == 0);
  CheckAllComesBack(device);

  answer = MW_Error_Code_OK;
  CHECK(device.TryAllocate(1000).message() == "");
}

TEST_CASE("A block whose deallocation fails stays charged, and is never touched again") {
  Backend backend;
  int attempts = 0;
  backend.on_deallocate_block = [&] {
    return ++attempts == 1 ? MW_Error_Code_INTERNAL : MW_Error_Code_OK;
  };
  const Device device = backend.Open({"budget=64MiB"});
  device.Cycle(40 * kMiB);
  CHECK(device.Trim() == 0);
  CHECK(device.Trim() == 0);
  CHECK(attempts == 1);
  CHECK(device.Stats().active_bytes == 40 * kMiB);
  CHECK(device.Ledger().outstanding_bytes == 40 * kMiB);
  CheckOutOfMemory(device.TryAllocate(40 * kMiB), MW_OomCause_BUDGET);
  CHECK(device.TryAllocate(24 * kMiB).message() == "");
  CheckIdentities(device);
}

TEST_CASE("A back end's callbacks may call back in") {
  Backend backend;
  Device device;
  int calls = 0;
  const auto call_in = [&] {
    ++calls;
    return MW_TRY(Device_Stats, .device = device).code();
  };
  backend.on_allocate_block = [&](uint64_t) { return call_in(); };
  backend.on_allocate_region = backend.on_deallocate_block = call_in;
  device = backend.Open();
  device.Cycle(1000);
  CheckAllComesBack(device);
  CHECK(calls == 3);
}

TEST_CASE("An absurd alignment does not use up the addresses that we invent") {
  ON_DEVICES("vulkan:0", kOwnBackend);
  const Device device = Device::Private(name);
  for (int i = 0; i < 3; ++i) (void)device.TryAllocate(1000, {.alignment = uint64_t{1} << 62U});
  CHECK(device.TryAllocate(40 * kMiB).message() == "");
}

}  // namespace
}  // namespace memweir::test

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/variable.h"

namespace memweir::test {
namespace {

TEST_CASE("Limits on blocks imply a pool of blocks, and can be read back") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"min_block_size=6MiB", "max_block_size=5GiB",
                                               "max_block_count=7", "nearest_multiple=32"});
  const auto info = device.Info();
  CHECK(info.mode == MW_PoolMode_BLOCKS);
  CHECK(info.min_block_size == 6 * kMiB);
  CHECK(info.max_block_size == 5 * kGiB);
  CHECK(info.max_block_count == 7);
  CHECK(info.nearest_multiple == 32);
  device.Cycle(1);
  CHECK(device.Counts().block_bytes == 6 * kMiB);
}

TEST_CASE("A limit of zero is no limit") {
  const Device device = Device::Private(
      "sim", {"min_block_size=0", "max_block_size=0", "max_block_count=0", "nearest_multiple=0"});
  CHECK(device.Info().mode == MW_PoolMode_PAGES);
  CHECK(device.Allocate(kGiB + 1).Info().active_bytes == kGiB + 256);
}

TEST_CASE("Sizes of 2 GiB and more come from the environment unharmed") {
  ON_EVERY_DEVICE_BUT(kOwnBackend, kCudaAsync);  // Limits on blocks contradict async mode.
  const Variable budget("MEMWEIR_BUDGET", "6442450944");
  const Variable least("MEMWEIR_MIN_BLOCK_SIZE", "64MiB");
  const Variable most("MEMWEIR_MAX_BLOCK_SIZE", "4GiB");
  const Variable count("MEMWEIR_MAX_BLOCK_COUNT", "3");
  const Variable multiple("MEMWEIR_NEAREST_MULTIPLE", "2GiB");
  const Device device = Device::Shared(name);
  const auto info = device.Info();
  CHECK(info.budget_bytes == 6 * kGiB);
  CHECK(info.min_block_size == 64 * kMiB);
  CHECK(info.max_block_size == 4 * kGiB);
  CHECK(info.max_block_count == 3);
  CHECK(info.nearest_multiple == 2 * kGiB);
}

TEST_CASE("Blocks of 2 GiB and more are made as the environment says") {
  const Variable least("MEMWEIR_SIM_MIN_BLOCK_SIZE", "2048MiB");
  const Variable most("MEMWEIR_SIM_MAX_BLOCK_SIZE", "5GiB");
  const Device device = Device::Shared("sim");
  const Buffer small = device.Allocate(1);
  CHECK(device.Counts().block_bytes == 2 * kGiB);
  CHECK(device.TryAllocate(5 * kGiB).message() == "");
  CHECK(device.TryAllocate(5 * kGiB + 1).code() == MW_Error_Code_OUT_OF_RANGE);
}

TEST_CASE("A Vulkan device's own variable comes before that of all Vulkan devices", "[vulkan]") {
  const Variable general("MEMWEIR_MAX_BLOCK_COUNT", "1");
  const Variable family("MEMWEIR_VULKAN_MAX_BLOCK_COUNT", "2");
  CHECK(Device::Shared("vulkan:0").Info().max_block_count == 2);
  const Variable own("MEMWEIR_VULKAN_0_MAX_BLOCK_COUNT", "3");
  CHECK(Device::Shared("vulkan:0").Info().max_block_count == 3);
  CHECK(Device::Shared("sim").Info().max_block_count == 1);
}

TEST_CASE("Limits that are malformed or contradict each other are refused by name") {
  ON_EVERY_DEVICE_BUT(kOwnBackend, kCudaAsync);  // Limits on blocks contradict async mode.
  for (const Settings& settings :
       std::vector<Settings>{{"min_block_size=8MiB", "max_block_size=4MiB"},
                             {"min_block_size=8MiB", "budget=4MiB"},
                             {"nearest_multiple=8MiB", "max_block_size=4MiB"},
                             {"max_block_size=100"},
                             {"max_block_count=-1"},
                             {"min_block_size=large"},
                             {"nearest_multiple=18446744073709551615"}}) {
    CAPTURE(settings);
    CheckError(Device::TryPrivate(name, settings), MW_Error_Code_INVALID_ARGUMENT,
               settings[0].substr(0, settings[0].find('=')));
  }
}

TEST_CASE("Limits on blocks contradict a pool of pages") {
  CheckError(Device::TryPrivate("sim", {"mode=pages", "max_block_count=4"}),
             MW_Error_Code_INVALID_ARGUMENT, "pages");
}

TEST_CASE("A request above the largest block is out of range, and is no lack of memory") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"max_block_size=8MiB"});
  CHECK(device.TryAllocate(8 * kMiB).message() == "");
  const std::string before = device.State();
  CheckError(device.TryAllocate(8 * kMiB + 1), MW_Error_Code_OUT_OF_RANGE, "max_block_size");
  CheckError(device.TryAllocate(8 * kMiB + 1, {.properties = &kDedicated}),
             MW_Error_Code_OUT_OF_RANGE, "max_block_size");
  CHECK(device.State() == before);
}

TEST_CASE("At the most blocks, a request takes an empty one's place or is refused") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"max_block_count=2"});
  const Buffer first = device.Allocate(2 * kMiB, {.properties = &kDedicated});
  Buffer second = device.Allocate(2 * kMiB, {.properties = &kDedicated});
  CheckError(device.TryAllocate(40 * kMiB), MW_Error_Code_RESOURCE_EXHAUSTED, "block");
  CHECK(device.Stats().num_oom == 1);
  second.Free();
  CHECK(device.TryAllocate(40 * kMiB).message() == "");
  CHECK(device.Counts().blocks == 2);
}

TEST_CASE("The smallest block does not take the pool past its budget") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name, {"budget=12MiB", "min_block_size=8MiB"});
  const Buffer first = device.Allocate(8 * kMiB);
  CHECK(device.TryAllocate(kMiB).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  CHECK(device.Stats().peak_reserved_bytes == 8 * kMiB);
}

TEST_CASE("Requests of random shape never pass a limit, not even by one block") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(
      name, {"budget=31MiB", "min_block_size=4MiB", "max_block_size=8MiB", "max_block_count=5"});
  int wrong_sizes = 0;
  const auto check_size = [](void* wrong, const MW_LogRecord* record) {
    const bool is_block = std::string(record->operation) == "allocate_block";
    if (is_block && (record->size < 4 * kMiB || record->size > 8 * kMiB)) CountCall(wrong);
    return true;
  };
  const Hook hook(
      MW_CALL(Device_AddLogSink, .device = device, .sink = check_size, .user_context = &wrong_sizes)
          .hook);
  std::mt19937_64 random(5);
  std::vector<Buffer> slots(24);
  for (int i = 0; i < 1000; ++i) {
    const uint64_t largest = 8 * kMiB >> (random() % 6);
    auto args = MW_ARGS(Device_Allocate, .device = device, .size = 1 + random() % largest,
                        .alignment = uint64_t{1} << (random() % 17));
    const Error error(MW_GetApi()->MW_Device_Allocate(&args));
    if (!error.ok()) REQUIRE(error.code() == MW_Error_Code_RESOURCE_EXHAUSTED);
    slots[random() % slots.size()] = Buffer(args.buffer);
    REQUIRE(device.Counts().blocks <= 5);
  }
  CHECK(wrong_sizes == 0);
  CHECK(device.Stats().peak_reserved_bytes <= 31 * kMiB);
  CHECK(device.Stats().num_oom > 0);
  CHECK(device.Stats().num_allocs > 500);
  slots.clear();
  CheckAllComesBack(device);
}

}  // namespace
}  // namespace memweir::test

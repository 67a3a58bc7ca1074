#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

MW_Device_MemoryStats_Args PjrtStats(const Device& device) {
  return MW_CALL(Device_MemoryStats, .device = device);
}

TEST_CASE("Byte counts, peaks and totals follow allocations and frees") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Buffer kept = device.Allocate(1000);
  device.Cycle(3 * kMiB + 1);

  const auto stats = device.Stats();
  CHECK(stats.requested_bytes == 1000);
  CHECK(stats.active_bytes == 1024);
  CHECK(stats.reserved_bytes >= 3 * kMiB + 1280);
  CHECK(stats.cached_bytes == stats.reserved_bytes - 1024);
  CHECK(stats.peak_requested_bytes == 3 * kMiB + 1001);
  CHECK(stats.peak_active_bytes == 3 * kMiB + 1280);
  CHECK(stats.peak_reserved_bytes == stats.reserved_bytes);
  CHECK(stats.num_allocs == 2);
  CHECK(stats.num_frees == 1);
  CHECK(stats.num_oom == 0);
  CHECK(stats.num_inflight_park_waits == 0);
  CHECK(stats.wrapped_bytes == 0);
  CHECK(stats.wrapped_allocs == 0);
}

TEST_CASE("A simulated device's free memory is what nobody has taken") {
  ON_SIMULATED_DEVICES();
  const Device device = Device::Private(name, {"capacity=1GiB", "outside=100MiB"});
  const Buffer buffer = device.Allocate(50 * kMiB);
  const auto stats = device.Stats();
  CHECK(stats.device_memory_source == MW_MemorySource_SIMULATED);
  CHECK(stats.device_total_bytes == kGiB);
  CHECK(stats.device_free_bytes == 924 * kMiB - stats.reserved_bytes);
}

TEST_CASE("The host's memory is the system's, or a container's limit below it") {
  const auto physical = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  const auto stats = Device::Private("host").Stats();
  CHECK(stats.device_total_bytes <= physical);
  CHECK(stats.device_memory_source ==
        (stats.device_total_bytes == physical ? MW_MemorySource_SYSTEM : MW_MemorySource_CGROUP));
  CHECK(stats.device_free_bytes > 0);
  CHECK(stats.device_free_bytes < stats.device_total_bytes);
}

TEST_CASE("A peak reset sets each peak to its current value, and leaves the totals") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Account account = device.CreateAccount("model");
  const Buffer kept = device.Allocate(1000, {.account = account});
  device.Cycle(100 * kMiB, {.account = account});
  device.Trim();
  CHECK(device.Stats().peak_reserved_bytes > 100 * kMiB);
  CHECK(account.Stats().peak_active_bytes == 100 * kMiB + 1024);

  MW_CALL(Device_ResetPeakStats, .device = device);
  const auto stats = device.Stats();
  CHECK(stats.peak_requested_bytes == 1000);
  CHECK(stats.peak_active_bytes == 1024);
  CHECK(stats.peak_reserved_bytes == stats.reserved_bytes);
  CHECK(stats.num_allocs == 2);
  CHECK(stats.num_frees == 1);
  CHECK(account.Stats().peak_active_bytes == 1024);

  device.Cycle(4000);
  CHECK(device.Stats().peak_requested_bytes == 5000);
  CHECK(PjrtStats(device).largest_alloc_size == 4096);
}

TEST_CASE("The ledger holds what is reserved, and sums what was released") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name);
  uint64_t released = 0;
  for (int round = 0; round < 3; ++round) {
    device.Cycle(30 * kMiB);
    CHECK(device.Ledger().outstanding_bytes == device.Stats().reserved_bytes);
    released += device.Trim();
    const auto ledger = device.Ledger();
    CHECK(ledger.outstanding_bytes == 0);
    CHECK(ledger.released_bytes_low == released);
    CHECK(ledger.released_bytes_high == 0);
  }
  CHECK(released >= 90 * kMiB);
}

TEST_CASE("The statistics struct has PJRT's layout") {
  using Args = MW_Device_MemoryStats_Args;
  CHECK(offsetof(Args, device) == 16);
  CHECK(offsetof(Args, bytes_in_use) == 24);
  size_t offset = 32;
#define CHECK_NEXT_PAIR(field)                         \
  CHECK(offsetof(Args, field) == offset);              \
  CHECK(offsetof(Args, field##_is_set) == offset + 8); \
  offset += 16
  CHECK_NEXT_PAIR(peak_bytes_in_use);
  CHECK_NEXT_PAIR(num_allocs);
  CHECK_NEXT_PAIR(largest_alloc_size);
  CHECK_NEXT_PAIR(bytes_limit);
  CHECK_NEXT_PAIR(bytes_reserved);
  CHECK_NEXT_PAIR(peak_bytes_reserved);
  CHECK_NEXT_PAIR(bytes_reservable_limit);
  CHECK_NEXT_PAIR(largest_free_block_bytes);
  CHECK_NEXT_PAIR(pool_bytes);
  CHECK_NEXT_PAIR(peak_pool_bytes);
  CHECK_NEXT_PAIR(peak_allocated_bytes);
#undef CHECK_NEXT_PAIR
  CHECK(sizeof(Args) == offset);
  CHECK(MW_Device_MemoryStats_Args_STRUCT_SIZE == 201);
}

TEST_CASE("PJRT's statistics call our reserved bytes the pool, and leave the rest unset") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=64MiB"});
  const Buffer kept = device.Allocate(1000);
  device.Cycle(16 * kMiB);
  const auto reserved = static_cast<int64_t>(device.Stats().reserved_bytes);

  // PJRT's callers need not clear the flags.
  const auto stats =
      MW_CALL(Device_MemoryStats, .device = device, .bytes_reserved_is_set = true,
              .peak_bytes_reserved_is_set = true, .bytes_reservable_limit_is_set = true,
              .peak_allocated_bytes_is_set = true);
  const auto if_set = [](int64_t value, bool is_set) { return is_set ? value : -1; };
  constexpr int64_t kLargest = 16 * kMiB;
  CHECK(stats.bytes_in_use == 1024);
  CHECK(if_set(stats.peak_bytes_in_use, stats.peak_bytes_in_use_is_set) == kLargest + 1024);
  CHECK(if_set(stats.num_allocs, stats.num_allocs_is_set) == 2);
  CHECK(if_set(stats.largest_alloc_size, stats.largest_alloc_size_is_set) == kLargest);
  CHECK(if_set(stats.bytes_limit, stats.bytes_limit_is_set) == 4 * kLargest);
  // The driver does not say how its cache is divided.
  CHECK(if_set(stats.largest_free_block_bytes, stats.largest_free_block_bytes_is_set) ==
        (name == kCudaAsync ? -1 : kLargest));
  CHECK(if_set(stats.pool_bytes, stats.pool_bytes_is_set) == reserved);
  CHECK(if_set(stats.peak_pool_bytes, stats.peak_pool_bytes_is_set) == reserved);
  CHECK_FALSE(stats.bytes_reserved_is_set);
  CHECK_FALSE(stats.peak_bytes_reserved_is_set);
  CHECK_FALSE(stats.bytes_reservable_limit_is_set);
  CHECK_FALSE(stats.peak_allocated_bytes_is_set);
}

TEST_CASE("PJRT's limit is the device's total when the budget is no less") {
  const Device device = Device::Private(
      "sim", {"capacity=1GiB", GENERATE(as<std::string>{}, "budget=none", "budget=2GiB")});
  CHECK(PjrtStats(device).bytes_limit == int64_t{kGiB});
}

}  // namespace
}  // namespace memweir::test

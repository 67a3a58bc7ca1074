#include "tests/support/checks.h"

#include <chrono>
#include <thread>

namespace memweir::test {
namespace {

std::string Place(const std::source_location& caller) {
  return std::string("called from ") + caller.file_name() + ':' + std::to_string(caller.line());
}

}  // namespace

std::vector<std::string> DeviceNames(std::vector<std::string> names) {
  if (!HasCuda()) std::erase_if(names, IsCuda);
#ifdef MEMWEIR_TEST_NO_VULKAN
  std::erase(names, "vulkan:0");
#endif
  return names;
}

std::vector<std::string> EveryDeviceBut(const std::vector<std::string>& left_out) {
  auto names = DeviceNames({"host", "sim", "sim-blocks", "vulkan:0", kOwnBackend, CUDA_DEVICES});
  for (const std::string& name : left_out) std::erase(names, name);
  return names;
}

void CheckError(const Error& error, MW_Error_Code code, const std::string& cause,
                std::source_location caller) {
  INFO(Place(caller));
  INFO(error.message());
  CHECK(error.code() == code);
  CHECK_THAT(error.message(), Mentions(cause));
}

void CheckOutOfMemory(const Error& error, MW_OomCause cause, std::source_location caller) {
  INFO(Place(caller));
  INFO(error.message());
  REQUIRE(error.code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  const auto figures = error.figures();
  CHECK(figures.cause == cause);
  CHECK(figures.reserved_bytes ==
        figures.live_bytes + figures.in_flight_bytes + figures.cached_bytes);
  CHECK(figures.device_total_bytes == figures.reserved_bytes - figures.wrapped_bytes -
                                          figures.overflow_bytes + figures.outside_bytes +
                                          figures.device_free_bytes);
  CHECK(figures.largest_free_bytes <= figures.cached_bytes);
  CHECK(figures.headroom_bytes <= figures.device_free_bytes);
  CHECK_FALSE(std::string(figures.advice).empty());
  CHECK_THAT(error.message(), Mentions(figures.advice));
  CHECK_THAT(error.message(), Mentions(figures.device_name));
}

void CheckIdentities(const Device& device, std::source_location caller) {
  INFO(Place(caller));
  const auto stats = device.Stats();
  CHECK(stats.requested_bytes <= stats.active_bytes);
  CHECK(stats.active_bytes <= stats.reserved_bytes);
  CHECK(stats.reserved_bytes == stats.active_bytes + stats.cached_bytes);
  CHECK(stats.peak_requested_bytes >= stats.requested_bytes);
  CHECK(stats.peak_active_bytes >= stats.active_bytes);
  CHECK(stats.peak_reserved_bytes >= stats.reserved_bytes);
  if (device.Info().mode == MW_PoolMode_ASYNC) {
    CHECK(device.Ledger().outstanding_bytes >= stats.active_bytes - stats.wrapped_bytes);
  } else {
    CHECK(device.Ledger().outstanding_bytes == stats.reserved_bytes - stats.wrapped_bytes);
  }
  CHECK(device.Counts().region_bytes <= device.Counts().block_bytes);
}

void CheckAllComesBack(const Device& device, std::source_location caller) {
  INFO(Place(caller));
  device.Trim();
  const auto stats = device.Stats();
  CHECK(stats.requested_bytes == 0);
  CHECK(stats.active_bytes == 0);
  CHECK(stats.reserved_bytes == 0);
  CHECK(stats.wrapped_allocs == 0);
  CHECK(stats.num_allocs == stats.num_frees);
  CHECK(device.Ledger().outstanding_bytes == 0);
  CHECK(device.Holders().empty());
  const auto counts = device.Counts();
  CHECK(counts.blocks == 0);
  CHECK(counts.block_bytes == 0);
  CHECK(counts.regions == 0);
  CHECK(counts.region_bytes == 0);
}

namespace {

// Visits a mark in each MiB, and one at the very end.
void ForEachMark(const Buffer& buffer, uint64_t seed,
                 const std::function<void(uint64_t offset, uint64_t mark)>& visit) {
  const uint64_t last = buffer.Info().size - sizeof seed;
  for (uint64_t offset = 0; offset + sizeof seed <= last; offset += kMiB)
    visit(offset, seed + offset);
  visit(last, ~seed);
}

}  // namespace

void Mark(const std::string& device_name, const Buffer& buffer, uint64_t seed) {
  if (IsSimulated(device_name)) return;
  ForEachMark(buffer, seed, [&](uint64_t offset, uint64_t mark) {
    MW_CALL(Buffer_Upload, .buffer = buffer, .offset = offset, .data = &mark, .size = sizeof mark);
  });
}

bool HasMarks(const std::string& device_name, const Buffer& buffer, uint64_t seed) {
  bool all = true;
  if (IsSimulated(device_name)) return all;
  ForEachMark(buffer, seed, [&](uint64_t offset, uint64_t mark) {
    uint64_t found = 0;
    MW_CALL(Buffer_Download, .buffer = buffer, .offset = offset, .data = &found,
            .size = sizeof found);
    all = all && found == mark;
  });
  return all;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace memweir::test

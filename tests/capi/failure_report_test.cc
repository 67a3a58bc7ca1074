#include <array>
#include <cstdint>
#include <string>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

std::string ReportAsJson(const Device& device) {
  std::array<char, MW_FAILURE_REPORT_JSON_SIZE> json{};
  MW_CALL(Device_FailureReport, .device = device, .json = json.data(),
          .json_capacity = json.size());
  return json.data();
}

TEST_CASE("Physical failures are counted at the size that the caller asked for") {
  ON_SIMULATED_DEVICES();
  const Device device = Device::Private(name, {"capacity=8MiB"});
  const Buffer live = device.Allocate(1000);
  for (const uint64_t size : {10'000'001U, 40'000'001U, 20'000'001U}) {
    CHECK_FALSE(device.TryAllocate(size).ok());
  }

  const auto report = device.FailureReport();
  CHECK(report.device_ordinal == 0);
  CHECK(report.callback_installed);
  CHECK_FALSE(report.callback_install_unavailable);
  CHECK(report.allocation_failure_count == 3);
  CHECK(report.total_failed_allocation_bytes == 70'000'003);
  CHECK(report.largest_failed_allocation_bytes == 40'000'001);
  CHECK(report.trim_retry_count == 0);
  CHECK(report.pool_usage_observation_count == 3);
  CHECK(report.last_failed_allocation_bytes == 20'000'001);
  CHECK(report.last_pool_reserved_current_bytes == 2 * kMiB);
  CHECK(report.last_pool_used_current_bytes == 1024);

  std::string json = ReportAsJson(device);
  std::erase(json, ' ');
  CHECK(json ==
        R"({"device_ordinal":0,"callback_installed":true,"callback_install_unavailable":false,)"
        R"("allocation_failure_count":3,"total_failed_allocation_bytes":70000003,)"
        R"("largest_failed_allocation_bytes":40000001,"trim_retry_count":0,)"
        R"("pool_usage_observation_count":3,"last_failed_allocation_bytes":20000001,)"
        R"("last_pool_reserved_current_bytes":2097152,"last_pool_used_current_bytes":1024})");
}

TEST_CASE("Refusals by a budget or an account leave the report alone") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name, {"budget=8MiB"});
  const Account account = device.CreateAccount("model", {.limit = kKiB});
  const std::string before = ReportAsJson(device);
  CHECK_FALSE(device.TryAllocate(10 * kMiB).ok());
  CHECK_FALSE(device.TryAllocate(kMiB, {.account = account}).ok());
  CHECK(device.Stats().num_oom == 2);
  CHECK(ReportAsJson(device) == before);
}

TEST_CASE("A shortage that the pool gets round by itself is no failure") {
  ON_SIMULATED_DEVICES();
  const Device device = Device::Private(name, {"capacity=64MiB"});
  device.AllocateMany(120, 512 * kKiB).clear();
  CHECK(device.TryAllocate(60 * kMiB).message() == "");
  CHECK(device.FailureReport().allocation_failure_count == 0);
}

TEST_CASE("The total of failed bytes saturates") {
  const Device device = Device::Private("sim");
  const uint64_t size = uint64_t{1} << 60;
  for (int i = 0; i < 17; ++i) CheckOutOfMemory(device.TryAllocate(size), MW_OomCause_EXHAUSTION);
  CHECK(device.FailureReport().total_failed_allocation_bytes == UINT64_MAX);
  CHECK_THAT(ReportAsJson(device), Mentions("18446744073709551615"));
}

TEST_CASE("Tracking that is off stays off, and says so when it is asked for later") {
  const Device device = Device::Shared("sim", {"capacity=8MiB", "track_failures=false"});
  CHECK_FALSE(device.TryAllocate(kGiB).ok());
  CHECK(device.Stats().num_oom == 1);
  CHECK(device.FailureReport().allocation_failure_count == 0);
  CHECK_FALSE(device.FailureReport().callback_installed);
  CHECK_FALSE(device.FailureReport().callback_install_unavailable);

  const Device second = Device::Shared("sim", {"track_failures=true"});
  CHECK_FALSE(second.FailureReport().callback_installed);
  CHECK(second.FailureReport().callback_install_unavailable);
}

TEST_CASE("The JSON needs room for its NUL, and a buffer that is too small is left alone") {
  const Device device = Device::Private("sim");
  const std::string expected = ReportAsJson(device);
  const std::string blank(expected.size() + 2, '#');
  std::string json = blank;
  CheckError(MW_TRY(Device_FailureReport, .device = device, .json = json.data(),
                    .json_capacity = expected.size()),
             MW_Error_Code_OUT_OF_RANGE, "json");
  CHECK(json == blank);
  MW_CALL(Device_FailureReport, .device = device, .json = json.data(),
          .json_capacity = expected.size() + 1);
  CHECK(json == expected + '\0' + '#');
}

}  // namespace
}  // namespace memweir::test

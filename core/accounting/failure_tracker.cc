#include "core/accounting/failure_tracker.h"

#include <algorithm>

namespace memweir {

std::string FailureReport::ToJson() const {
  std::string json = "{\"device_ordinal\":" + std::to_string(device_ordinal);
  const auto add = [&](const char* key, const std::string& value) {
    json += std::string(",\"") + key + "\":" + value;
  };
  add("callback_installed", callback_installed ? "true" : "false");
  add("callback_install_unavailable", callback_install_unavailable ? "true" : "false");
  add("allocation_failure_count", std::to_string(allocation_failure_count));
  add("total_failed_allocation_bytes", std::to_string(total_failed_allocation_bytes));
  add("largest_failed_allocation_bytes", std::to_string(largest_failed_allocation_bytes));
  add("trim_retry_count", std::to_string(trim_retry_count));
  add("pool_usage_observation_count", std::to_string(pool_usage_observation_count));
  add("last_failed_allocation_bytes", std::to_string(last_failed_allocation_bytes));
  add("last_pool_reserved_current_bytes", std::to_string(last_pool_reserved_current_bytes));
  add("last_pool_used_current_bytes", std::to_string(last_pool_used_current_bytes));
  return json + "}";
}

void FailureTracker::RecordFailure(Bytes requested, std::optional<PoolSample> sample) noexcept {
  if (!report_.callback_installed) return;
  ++report_.allocation_failure_count;
  report_.total_failed_allocation_bytes =
      SaturatingAdd(report_.total_failed_allocation_bytes, requested);
  report_.largest_failed_allocation_bytes =
      std::max(report_.largest_failed_allocation_bytes, requested);
  report_.last_failed_allocation_bytes = requested;
  if (!sample) return;
  ++report_.pool_usage_observation_count;
  report_.last_pool_reserved_current_bytes = sample->reserved;
  report_.last_pool_used_current_bytes = sample->used;
}

void FailureTracker::RecordRetry() noexcept {
  if (report_.callback_installed) ++report_.trim_retry_count;
}

}  // namespace memweir

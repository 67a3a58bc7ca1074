#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/base/bytes.h"

namespace memweir {

struct FailureReport {
  int64_t device_ordinal = 0;
  bool callback_installed = false;
  bool callback_install_unavailable = false;
  uint64_t allocation_failure_count = 0;
  Bytes total_failed_allocation_bytes = 0;
  Bytes largest_failed_allocation_bytes = 0;
  uint64_t trim_retry_count = 0;
  uint64_t pool_usage_observation_count = 0;
  Bytes last_failed_allocation_bytes = 0;
  Bytes last_pool_reserved_current_bytes = 0;
  Bytes last_pool_used_current_bytes = 0;

  bool operator==(const FailureReport&) const = default;
  [[nodiscard]] std::string ToJson() const;
};

struct PoolSample {
  Bytes reserved = 0;
  Bytes used = 0;
};

// Observes physical failures, and never affects admission. The pool tells it of them, under the
// pool's lock: a provider sees refused pages and blocks, not the caller's request or whether the
// pool got round the refusal.
class FailureTracker {
 public:
  explicit FailureTracker(bool attached, int64_t ordinal = 0)
      : report_{.device_ordinal = ordinal, .callback_installed = attached} {}

  void RecordFailure(Bytes requested, std::optional<PoolSample> sample) noexcept;
  void RecordRetry() noexcept;
  // A later opening of the device asked for tracking.
  void AskToAttach() noexcept {
    report_.callback_install_unavailable = !report_.callback_installed;
  }

  [[nodiscard]] const FailureReport& report() const { return report_; }

 private:
  FailureReport report_;
};

}  // namespace memweir

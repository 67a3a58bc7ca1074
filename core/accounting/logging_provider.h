#pragma once

#include "core/accounting/hook_list.h"
#include "core/provider/provider.h"

namespace memweir {

struct LogRecord {
  const char* operation = "";
  Address address = 0;
  Bytes size = 0;
  const char* failure = "";
};

struct DriverStats {
  uint64_t memory_calls = 0;
  uint64_t maps = 0;
  uint64_t stream_waits = 0;
  uint64_t dropped_log_records = 0;
};

// Counts the calls that reach the driver, and tells users' sinks of each.
class LoggingProvider final : public ProviderDecorator {
 public:
  using ProviderDecorator::ProviderDecorator;
  using Sinks = HookList<bool(const LogRecord&)>;

  Sinks& sinks() { return sinks_; }
  [[nodiscard]] DriverStats stats() const noexcept;

  Status Acquire(Physical& memory) noexcept override;
  Status Release(Physical& memory) noexcept override;
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept override;
  Status ReleaseAddresses(Address address, Bytes size) noexcept override;
  Status Map(Address address, std::span<const PageRef> pages) noexcept override;
  Status Unmap(Address address, Bytes size) noexcept override;
  Status Move(Address from, Address to, const PageRef& run) noexcept override;
  Status OrderAfter(const StreamWait& wait) noexcept override;

 private:
  Status Log(Status status, LogRecord record, DriverStats counts) noexcept;

  Sinks sinks_;
  DriverStats stats_;
};

}  // namespace memweir

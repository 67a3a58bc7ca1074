#include "core/accounting/logging_provider.h"

#include <mutex>

#include "core/os/device_lock.h"

namespace memweir {
namespace {

bool IsBlock(const Physical& memory) { return memory.form == Physical::Form::kBlock; }

}  // namespace

DriverStats LoggingProvider::stats() const noexcept {
  const std::scoped_lock lock(os::LeafMutex());
  return stats_;
}

Status LoggingProvider::Log(Status status, LogRecord record, DriverStats counts) noexcept {
  os::AssertUnlocked();
  // A sink that allocates would otherwise be told of its own calls without end.
  static thread_local bool in_sink = false;
  record.failure = status.why;
  uint64_t dropped = 0;
  if (const Sinks::Snapshot sinks = sinks_.Current()) {
    const bool nested = std::exchange(in_sink, true);
    for (const Sinks::Hook& sink : *sinks) dropped += nested || !sink.call(record) ? 1U : 0U;
    in_sink = nested;
  }
  const std::scoped_lock lock(os::LeafMutex());
  stats_.memory_calls += counts.memory_calls;
  stats_.dropped_log_records += dropped;
  if (status.ok()) {
    stats_.maps += counts.maps;
    stats_.stream_waits += counts.stream_waits;
  }
  return status;
}

Status LoggingProvider::Acquire(Physical& memory) noexcept {
  const Status status = ProviderDecorator::Acquire(memory);
  if (!IsBlock(memory)) return Log(status, {"create_page", 0, memory.size}, {.memory_calls = 1});
  return Log(status, {"allocate_block", memory.handle, memory.size},
             {.memory_calls = 1, .maps = 1});
}

Status LoggingProvider::Release(Physical& memory) noexcept {
  const LogRecord record = IsBlock(memory) ? LogRecord{"release_block", memory.handle, memory.size}
                                           : LogRecord{"release_page", 0, memory.size};
  return Log(ProviderDecorator::Release(memory), record, {.memory_calls = 1});
}

Status LoggingProvider::ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept {
  const Status status = ProviderDecorator::ReserveAddresses(size, alignment, address);
  return Log(status, {"reserve_addresses", status.ok() ? address : 0, size}, {});
}

Status LoggingProvider::ReleaseAddresses(Address address, Bytes size) noexcept {
  return Log(ProviderDecorator::ReleaseAddresses(address, size),
             {"release_addresses", address, size}, {});
}

Status LoggingProvider::Map(Address address, std::span<const PageRef> pages) noexcept {
  const Status status = ProviderDecorator::Map(address, pages);
  if (!status.ok()) {
    return Log(status, {"map", address, TotalSize(pages)}, {.memory_calls = pages.size()});
  }
  // A driver maps one page in each call.
  for (const PageRef& page : pages) {
    (void)Log(status, {"map", address, page.size}, {.memory_calls = 1, .maps = 1});
    address += page.size;
  }
  return status;
}

Status LoggingProvider::Unmap(Address address, Bytes size) noexcept {
  return Log(ProviderDecorator::Unmap(address, size), {"unmap", address, size},
             {.memory_calls = 1});
}

Status LoggingProvider::Move(Address from, Address to, const PageRef& run) noexcept {
  const uint64_t pages = run.size / traits().granularity;
  return Log(ProviderDecorator::Move(from, to, run), {"move", to, run.size},
             {.memory_calls = pages, .maps = pages});
}

Status LoggingProvider::OrderAfter(const StreamWait& wait) noexcept {
  return Log(ProviderDecorator::OrderAfter(wait), {"wait_stream"}, {.stream_waits = 1});
}

}  // namespace memweir

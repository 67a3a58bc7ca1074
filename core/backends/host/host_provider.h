#pragma once

#include <optional>

#include "core/backends/host/host_exporter.h"
#include "core/os/mutex.h"
#include "core/os/system_memory.h"
#include "core/provider/provider.h"

namespace memweir {

// Private anonymous memory, unless a heap is shareable: a shared mapping leaks writes between
// forked processes. A page is only a claim on 2 MiB; the kernel backs it where it is mapped and
// touched.
class HostProvider final : public TerminalProvider {
 public:
  explicit HostProvider(bool huge_pages, os::SystemMemoryReader system = os::SystemMemoryReader());

  Exporter* exporter() noexcept override { return &exporter_; }

  MemoryInfo Sample(Bytes about_to_acquire, MemoryKind kind) noexcept override;
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept override;
  Status ReleaseAddresses(Address address, Bytes size) noexcept override;
  Status Map(Address address, std::span<const PageRef> pages) noexcept override;
  Status Unmap(Address address, Bytes size) noexcept override;
  Status Move(Address from, Address to, const PageRef& run) noexcept override;

 private:
  Status Obtain(Physical& memory) noexcept override;
  Status GiveBack(const Physical& memory) noexcept override;

  // Reading the system's files takes longer than growing by a page, so a reading is kept a moment.
  struct Reading {
    MemoryInfo info;
    Bytes certain = 0;  // What would be grantable even if the guesses in `info` are wrong.
    Bytes held = 0;
    os::Clock::time_point expiry;
  };

  [[nodiscard]] std::optional<Reading> Read(Bytes held, Bytes about_to_acquire) const noexcept;
  [[nodiscard]] bool Commit(Address address, Bytes size) const noexcept;
  [[nodiscard]] bool MapShared(Address address, const PageRef& run) const noexcept;

  HostExporter exporter_;
  os::SystemMemoryReader system_;
  Reading last_;
};

}  // namespace memweir

#pragma once

#include <map>
#include <unordered_map>

#include "core/provider/provider.h"

namespace memweir {

struct SimConfig {
  bool virtual_memory = true;
  Bytes capacity = 128 * kGiB;
  Bytes granularity = 2 * kMiB;
  Bytes outside = 0;  // What a pretend other process uses.
};

// Addresses without storage, under CUDA's rules: a call that the driver would refuse fails here.
class SimProvider final : public TerminalProvider {
 public:
  explicit SimProvider(const SimConfig& config);

  MemoryInfo Sample(Bytes about_to_acquire, MemoryKind kind) noexcept override;
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept override;
  Status ReleaseAddresses(Address address, Bytes size) noexcept override;
  Status Map(Address address, std::span<const PageRef> pages) noexcept override;
  Status Unmap(Address address, Bytes size) noexcept override;
  Status OrderAfter(const StreamWait& wait) noexcept override;

 private:
  Status Obtain(Physical& memory) noexcept override;
  Status GiveBack(const Physical& memory) noexcept override;

  Status Reserve(Bytes size, Bytes alignment, Address& address);
  Status Unreserve(Address address, Bytes size);
  [[nodiscard]] bool AnyMapped(Address address, Bytes size) const;

  struct Page {
    Bytes size = 0;
    uint64_t mappings = 0;
  };

  Bytes capacity_;
  Bytes used_;
  Address next_address_ = 0;
  uint64_t next_handle_ = 1;
  std::map<Address, Bytes> reservations_;
  std::map<Address, PageRef> mappings_;
  std::unordered_map<uint64_t, Page> pages_;
};

}  // namespace memweir

#pragma once

#include <array>
#include <map>
#include <mutex>

#include "core/provider/provider.h"
#include "tests/core/oracle.h"

namespace memweir::testing {

// What a spy has seen, and what it should do. It outlives the pool.
struct DriverBook {
  std::mutex mutex;
  std::array<Key, Oracle::kStreams> streams{};
  std::map<uint64_t, Bytes> held;
  std::map<Address, Bytes> reservations;
  std::map<uint64_t, Bytes> failed_releases;
  Bytes released = 0;
  uint64_t calls = 0;
  uint64_t next_page = 1;

  uint64_t fail_call = 0;  // Counted from 1.
  Status failure;
  Bytes largest_reservation = kNoLimit;

  Bytes HeldBytes();
};

// Stands between a pool and a real provider: tells the oracle of each call, and fails on demand.
class SpyProvider final : public ProviderDecorator {
 public:
  SpyProvider(Provider& inner, Oracle& oracle, DriverBook& book)
      : ProviderDecorator(inner), oracle_(oracle), book_(book) {}

  Status Acquire(Physical& memory) noexcept override;
  Status Release(Physical& memory) noexcept override;
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept override;
  Status ReleaseAddresses(Address address, Bytes size) noexcept override;
  Status Map(Address address, std::span<const PageRef> pages) noexcept override;
  Status Unmap(Address address, Bytes size) noexcept override;
  Status Move(Address from, Address to, const PageRef& run) noexcept override;
  Status OrderAfter(const StreamWait& wait) noexcept override;

 private:
  template <class Call>
  Status Attempt(const Call& call);

  Oracle& oracle_;
  DriverBook& book_;
};

}  // namespace memweir::testing

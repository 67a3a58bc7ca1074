#include "tests/core/spy_provider.h"

#include <algorithm>

namespace memweir::testing {

Bytes DriverBook::HeldBytes() {
  const std::scoped_lock lock(mutex);
  Bytes total = 0;
  for (const auto& [handle, size] : held) total += size;
  return total;
}

template <class Call>
Status SpyProvider::Attempt(const Call& call) {
  const std::scoped_lock lock(book_.mutex);
  if (++book_.calls == book_.fail_call) return book_.failure;
  const Status status = call();
  // The real provider fails in this way only when one of its rules is broken.
  if (status.kind == Status::Kind::kFailed) oracle_.Complain(status.why);
  return status;
}

Status SpyProvider::Acquire(Physical& memory) noexcept {
  return Attempt([&] {
    const Status status = ProviderDecorator::Acquire(memory);
    if (!status.ok()) return status;
    if (memory.handle == 0) memory.handle = book_.next_page++;  // The host's pages have no names.
    book_.held[memory.handle] = memory.size;
    if (memory.form == Physical::Form::kBlock) {
      oracle_.Map(memory.handle, memory.handle, memory.size);
    }
    return status;
  });
}

Status SpyProvider::Release(Physical& memory) noexcept {
  if (memory.form == Physical::Form::kBlock) oracle_.Unmap(memory.handle, memory.size);
  oracle_.Release(memory.handle);
  const Status status = Attempt([&] {
    if (book_.failed_releases.contains(memory.handle))
      oracle_.Complain("a failed release was repeated");
    if (book_.held.erase(memory.handle) == 0) oracle_.Complain("memory was released twice");
    book_.released += memory.size;
    return ProviderDecorator::Release(memory);
  });
  const std::scoped_lock lock(book_.mutex);
  if (!status.ok()) book_.failed_releases[memory.handle] = memory.size;
  return status;
}

Status SpyProvider::ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept {
  return Attempt([&] {
    if (size > book_.largest_reservation) return Status::OutOfMemory("too many addresses");
    const Status status = ProviderDecorator::ReserveAddresses(size, alignment, address);
    if (status.ok()) book_.reservations[address] = size;
    return status;
  });
}

Status SpyProvider::ReleaseAddresses(Address address, Bytes size) noexcept {
  return Attempt([&] {
    if (book_.reservations.erase(address) == 0) oracle_.Complain("addresses were released twice");
    return ProviderDecorator::ReleaseAddresses(address, size);
  });
}

Status SpyProvider::Map(Address address, std::span<const PageRef> pages) noexcept {
  return Attempt([&] {
    Address at = address;
    for (const PageRef& page : pages) {
      oracle_.Map(at, page.handle, page.size);
      at += page.size;
    }
    return ProviderDecorator::Map(address, pages);
  });
}

Status SpyProvider::Unmap(Address address, Bytes size) noexcept {
  return Attempt([&] {
    oracle_.Unmap(address, size);
    return ProviderDecorator::Unmap(address, size);
  });
}

Status SpyProvider::Move(Address from, Address to, const PageRef& run) noexcept {
  return Attempt([&] {
    oracle_.Move(from, to, run.size);
    return ProviderDecorator::Move(from, to, run);
  });
}

Status SpyProvider::OrderAfter(const StreamWait& wait) noexcept {
  return Attempt([&] {
    const auto index = [&](Key key) {
      return static_cast<size_t>(std::ranges::find(book_.streams, key) - book_.streams.begin());
    };
    oracle_.OrderAfter(index(wait.waiter), index(wait.awaited), wait.point);
    return ProviderDecorator::OrderAfter(wait);
  });
}

}  // namespace memweir::testing

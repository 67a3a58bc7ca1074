#include "core/backends/cuda/mapping.h"

#include <algorithm>
#include <mutex>

#include "core/backends/cuda/captures.h"
#include "core/os/mutex.h"

namespace memweir::cuda {

Status Mapper::ReserveAddresses(Bytes size, Bytes alignment, Address& address) const noexcept {
  const Relaxed relaxed;
  if (!relaxed.entered().ok()) return relaxed.entered().status();
  CUdeviceptr start = 0;
  Result result = WithinIfNeeded(*context_, [&] {
    return Cu().MemAddressReserve(&start, size, std::max(alignment, granularity_), 0, 0);
  });
  address = start;
  // The arguments are in order, so this too means that there are not that many addresses.
  if (result.code == CUDA_ERROR_INVALID_VALUE) return Status::OutOfMemory(result.status().why);
  return result.status();
}

Status Mapper::ReleaseAddresses(Address address, Bytes size) const noexcept {
  const Relaxed relaxed;
  if (!relaxed.entered().ok()) return relaxed.entered().status();
  return WithinIfNeeded(*context_, [&] { return Cu().MemAddressFree(address, size); }).status();
}

Result Mapper::SetAccess(Address address, Bytes size) noexcept {
  return accessors_.Grant([&](const CUmemAccessDesc* accessors, size_t count) {
    return Cu().MemSetAccess(address, size, accessors, count);
  });
}

Status Mapper::Map(Address address, std::span<const PageRef> pages) noexcept {
  return Within(*context_,
                [&] {
                  Result result;
                  Bytes mapped = 0;
                  for (const PageRef& page : pages) {
                    result = Cu().MemMap(address + mapped, page.size, 0, page.handle, 0);
                    if (!result.ok()) break;
                    mapped += page.size;
                  }
                  if (result.ok()) result = SetAccess(address, mapped);
                  if (!result.ok() && mapped != 0) (void)Cu().MemUnmap(address, mapped);
                  return result;
                })
      .status();
}

Status Mapper::Unmap(Address address, Bytes size) const noexcept {
  return Within(*context_, [&] { return Cu().MemUnmap(address, size); }).status();
}

void Mapper::Retire(std::list<Reservation>& unused) noexcept {
  {
    const std::scoped_lock lock(os::LeafMutex());
    retired_.splice(retired_.end(), unused);
  }
  EndRetired();
}

void Mapper::EndRetired() noexcept {
  {
    const std::scoped_lock lock(os::LeafMutex());
    if (retired_.empty()) return;
  }
  if (!Usable() || !HoldOffCaptures()) return;
  const AtScopeEnd allow(AllowCaptures);
  if (AnyCapture(*context_)) return;
  std::list<Reservation> ending;
  {
    const std::scoped_lock lock(os::LeafMutex());
    ending.swap(retired_);
  }
  for (const auto& [addresses, mapped] : ending) {
    if (mapped == 0 || Unmap(addresses.address, mapped).ok()) {
      (void)ReleaseAddresses(addresses.address, addresses.size);
    }
  }
}

}  // namespace memweir::cuda

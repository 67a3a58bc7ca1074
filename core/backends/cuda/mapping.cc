#include "core/backends/cuda/mapping.h"

#include <algorithm>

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

}  // namespace memweir::cuda

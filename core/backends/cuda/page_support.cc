#include "core/backends/cuda/page_support.h"

#include <unistd.h>

#include <bit>
#include <cstdlib>

#include "core/backends/cuda/peers.h"

namespace memweir::cuda {
namespace {

// The first is WSL2's device for its GPUs, which its containers have too.
bool UnderWsl() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): settings are read from the environment in the same call.
  return access("/dev/dxg", F_OK) == 0 || std::getenv("WSL_DISTRO_NAME") != nullptr;
}

// Takes one page through its whole life. A full device says nothing against pages.
bool PagesWork(Context& context, const PageSupport& support) {
  const size_t size = support.granularity;
  const Result outcome = Within(context, [&] {
    CUmemGenericAllocationHandle page = 0;
    Result result = Cu().MemCreate(&page, size, &support.properties, 0);
    if (!result.ok()) return result;
    const AtScopeEnd release([&] { (void)Cu().MemRelease(page); });
    CUdeviceptr address = 0;
    result = Cu().MemAddressReserve(&address, size, 0, 0, 0);
    if (!result.ok()) return result;
    const AtScopeEnd free_addresses([&] { (void)Cu().MemAddressFree(address, size); });
    result = Cu().MemMap(address, size, 0, page, 0);
    if (!result.ok()) return result;
    const AtScopeEnd unmap([&] { (void)Cu().MemUnmap(address, size); });
    const CUmemAccessDesc own{support.properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return Cu().MemSetAccess(address, size, &own, 1);
  });
  return outcome.ok() || outcome.code == CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace

Result CreatePage(CUmemGenericAllocationHandle& handle, Bytes size,
                  CUmemAllocationProp properties) noexcept {
  const Result result = Cu().MemCreate(&handle, size, &properties, 0);
  const bool refused = result.code == CUDA_ERROR_NOT_PERMITTED ||
                       result.code == CUDA_ERROR_NOT_SUPPORTED ||
                       result.code == CUDA_ERROR_INVALID_VALUE;
  if (!refused || std::exchange(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_NONE) == 0)
    return result;
  return Cu().MemCreate(&handle, size, &properties, 0);
}

PageSupport FindPageSupport(Context& context) {
  PageSupport support{
      .properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = LocationOf(context)}};
  // Without it, NCCL and UCX cannot register the memory with a network card.
  unsigned char& for_rdma = support.properties.allocFlags.gpuDirectRDMACapable;
  for_rdma = context.Has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
  // PyTorch may send any tensor to another process, and a page cannot be made exportable later.
  CUmemAllocationHandleType& exports = support.properties.requestedHandleTypes;
  if (context.Has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
    exports = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  }
  size_t granularity = 0;
  const auto ask = [&] {
    return Cu().MemGetAllocationGranularity(&granularity, &support.properties,
                                            CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  };
  if (!context.Has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
      !WithinIfNeeded(context, ask).ok() || !std::has_single_bit(granularity)) {
    return support;
  }
  support.granularity = granularity;

  // Some drivers under WSL2 claim more than they can do. A trial needs a context, so no other
  // system pays for one.
  if (!UnderWsl() || PagesWork(context, support)) return support;
  if (std::exchange(for_rdma, 0) != 0 && PagesWork(context, support)) return support;
  if (std::exchange(exports, CU_MEM_HANDLE_TYPE_NONE) != 0 && PagesWork(context, support))
    return support;
  return {.why_not = "this driver for WSL2 cannot map virtual memory"};
}

}  // namespace memweir::cuda

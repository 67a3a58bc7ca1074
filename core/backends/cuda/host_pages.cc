#include "core/backends/cuda/host_pages.h"

#include <algorithm>

#include "core/backends/cuda/page_support.h"
#include "core/os/system_memory.h"

namespace memweir::cuda {
namespace {

// These are numbers, since a cuda.h from before 12.8 lacks some of their names.
constexpr auto kNearestNumaNode = static_cast<CUdevice_attribute>(134);
constexpr auto kHasPagesOnNumaNodes = static_cast<CUdevice_attribute>(141);
constexpr auto kOnNumaNode = static_cast<CUmemLocationType>(3);

}  // namespace

Bytes AvailableOnHost() noexcept {
  try {
    return os::SystemMemoryReader().Read().available;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

const char* WhyNoHostPages(const Context& context) noexcept {
  if (context.Has(CU_DEVICE_ATTRIBUTE_INTEGRATED)) return "the GPU already uses the host's memory";
  return context.Has(kHasPagesOnNumaNodes)
             ? ""
             : "the driver cannot map the host's pages at a GPU's addresses";
}

Status CreateHostPage(Context& context, CUmemAllocationHandleType exports,
                      Physical& page) noexcept {
  // Pinned pages are resident from the start, so the system's figures count the earlier ones.
  if (page.size > AvailableOnHost()) {
    return Status::OutOfMemory("the machine or the container has too little memory for overflow");
  }
  return Within(context,
                [&] {
                  int node = 0;
                  const Result asked =
                      Cu().DeviceGetAttribute(&node, kNearestNumaNode, context.device());
                  if (!asked.ok()) return asked;
                  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                 .requestedHandleTypes = exports};
                  properties.location.type = kOnNumaNode;
                  properties.location.id = std::max(node, 0);  // It is -1 without NUMA.
                  CUmemGenericAllocationHandle handle = 0;
                  const Result made = CreatePage(handle, page.size, properties);
                  page.handle = handle;
                  return made;
                })
      .status();
}

}  // namespace memweir::cuda

#pragma once

#include "core/backends/cuda/context.h"

namespace memweir::cuda {

// What a GPU's pages are made with, or why it can have none.
struct PageSupport {
  CUmemAllocationProp properties{};
  Bytes granularity = 0;  // It is 0 without pages.
  const char* why_not = "the GPU or its driver has no virtual memory management";
};

PageSupport FindPageSupport(Context& context);

// Some drivers and sandboxes refuse exportable pages. It then makes an ordinary one, so that only
// sharing fails. The context is current.
Result CreatePage(CUmemGenericAllocationHandle& handle, Bytes size,
                  CUmemAllocationProp properties) noexcept;

}  // namespace memweir::cuda

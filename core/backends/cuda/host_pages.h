// The host's memory, in pages that can be mapped at a GPU's addresses.
#pragma once

#include "core/backends/cuda/context.h"

namespace memweir::cuda {

// Returns what the machine and the container can still give.
Bytes AvailableOnHost() noexcept;

// It is empty if the driver can make them.
const char* WhyNoHostPages(const Context& context) noexcept;

// The page is mapped and released like any other.
Status CreateHostPage(Context& context, CUmemAllocationHandleType exports, Physical& page) noexcept;

}  // namespace memweir::cuda

// memweir.VulkanHandles, to and from MW_Vulkan.
#pragma once

#include "convert.h"

namespace memweir::python {

MW_Vulkan ToVulkan(py::handle handles);

// The fields of VulkanHandles, or None for null.
py::object FromVulkan(const MW_Vulkan* vulkan);

}  // namespace memweir::python

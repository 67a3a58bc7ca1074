#include "vulkan_handles.h"

namespace memweir::python {

MW_Vulkan ToVulkan(py::handle handles) {
  const auto number = [&](const char* name) { return ToCount(handles.attr(name), name); };
  const auto pointer = [&](const char* name) { return reinterpret_cast<void*>(number(name)); };
  const auto flag = [&](const char* name) { return ToFlag(handles.attr(name), name); };
  return {
      .struct_size = MW_Vulkan_STRUCT_SIZE,
      .get_instance_proc_addr = reinterpret_cast<void (*)()>(number("get_instance_proc_addr")),
      .allocation_callbacks = pointer("allocation_callbacks"),
      .instance = pointer("instance"),
      .physical_device = pointer("physical_device"),
      .device = pointer("device"),
      .queue = pointer("queue"),
      .queue_family = ToCount32(handles.attr("queue_family"), "queue_family"),
      .timeline_semaphore = flag("timeline_semaphore"),
      .buffer_device_address = flag("buffer_device_address"),
      .memory_budget = flag("memory_budget"),
      .external_memory_host = flag("external_memory_host"),
      .memory_priority = flag("memory_priority"),
      .external_memory_fd = flag("external_memory_fd"),
  };
}

py::object FromVulkan(const MW_Vulkan* vulkan) {
  if (vulkan == nullptr) {
    return py::none();
  }
  py::dict fields;
#define MEMWEIR_COPY_POINTER(name) fields[#name] = reinterpret_cast<uintptr_t>(vulkan->name)
  MEMWEIR_COPY_POINTER(get_instance_proc_addr);
  MEMWEIR_COPY_POINTER(allocation_callbacks);
  MEMWEIR_COPY_POINTER(instance);
  MEMWEIR_COPY_POINTER(physical_device);
  MEMWEIR_COPY_POINTER(device);
  MEMWEIR_COPY_POINTER(queue);
#undef MEMWEIR_COPY_POINTER
  MEMWEIR_COPY_FIELD(fields, *vulkan, queue_family);
  MEMWEIR_COPY_FIELD(fields, *vulkan, timeline_semaphore);
  MEMWEIR_COPY_FIELD(fields, *vulkan, buffer_device_address);
  MEMWEIR_COPY_FIELD(fields, *vulkan, memory_budget);
  MEMWEIR_COPY_FIELD(fields, *vulkan, external_memory_host);
  MEMWEIR_COPY_FIELD(fields, *vulkan, memory_priority);
  MEMWEIR_COPY_FIELD(fields, *vulkan, external_memory_fd);
  return fields;
}

}  // namespace memweir::python

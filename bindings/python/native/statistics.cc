// Everything that is only read. Each result is a dict with the fields of its Python dataclass.
#include <array>
#include <string>
#include <vector>

#include "bind.h"
#include "handles.h"
#include "interpreter.h"
#include "numpy_handler.h"
#include "vulkan_handles.h"

namespace memweir::python {
namespace {

// Collects what a visitor is shown. An exception must not cross the library, so it waits here.
struct Visited {
  py::list items;
  std::exception_ptr failure;

  template <typename Item, py::dict (*kConvert)(const Item&)>
  static void Visit(void* context, const Item* item) {
    auto& visited = *static_cast<Visited*>(context);
    try {
      visited.items.append(kConvert(*item));
    } catch (const std::exception&) {
      visited.failure = std::current_exception();
    }
  }

  [[nodiscard]] py::list Items() const {
    if (failure) {
      std::rethrow_exception(failure);
    }
    return items;
  }
};

py::list Holders(const DeviceHandle& device) {
  ReturnNumpySpares();
  Visited visited;
  MEMWEIR_CALL(MW_Device_Holders, .device = device.Get(),
               .visitor = Visited::Visit<MW_Holder, FromHolder>, .user_context = &visited);
  return visited.Items();
}

struct DeviceEntry {
  std::string name;
  std::string description;
  bool available;
  std::string reason;
};

// Listing may load drivers, so the entries are copied without the GIL and converted afterwards.
py::list ListDevices() {
  std::vector<DeviceEntry> entries;
  const auto copy = [](void* context, const MW_DeviceEntry* entry) noexcept {
    static_cast<std::vector<DeviceEntry>*>(context)->push_back(
        {entry->name, entry->description, entry->available, entry->reason});
  };
  MEMWEIR_CALL_WITHOUT_GIL(MW_Device_List, .visitor = copy, .user_context = &entries);
  py::list devices;
  for (const DeviceEntry& entry : entries) {
    py::dict fields;
    fields["name"] = FromText(entry.name.c_str());
    fields["description"] = FromText(entry.description.c_str());
    MEMWEIR_COPY_FIELD(fields, entry, available);
    fields["reason"] = FromOptionalText(entry.reason.c_str());
    devices.append(fields);
  }
  return devices;
}

py::dict DeviceInfo(const DeviceHandle& device) {
  RequireNoDestroyUnderWay(device.Get());
  const auto info = MEMWEIR_CALL(MW_Device_Info, .device = device.Get());
  py::dict fields;
  fields["name"] = FromText(info.name);
  constexpr std::array kModes = {"", "pages", "blocks", "async"};
  fields["mode"] = kModes.at(info.mode);
  fields["fallback_reason"] = FromOptionalText(info.fallback_reason);
  MEMWEIR_COPY_FIELD(fields, info, host_accessible);
  MEMWEIR_COPY_FIELD(fields, info, granularity_bytes);
  fields["budget_bytes"] = FromLimit(info.budget_bytes);
  MEMWEIR_COPY_FIELD(fields, info, min_block_size);
  MEMWEIR_COPY_FIELD(fields, info, max_block_size);
  MEMWEIR_COPY_FIELD(fields, info, max_block_count);
  MEMWEIR_COPY_FIELD(fields, info, nearest_multiple);
  fields["vulkan"] = FromVulkan(info.vulkan);
  return fields;
}

py::dict MemoryStats(const DeviceHandle& device, bool counters_only) {
  ReturnNumpySpares();
  const auto stats = MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Stats, .device = device.Get(),
                                              .counters_only = counters_only);
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, stats, device_free_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, device_total_bytes);
  fields["device_memory_source"] = static_cast<int>(stats.device_memory_source);
  MEMWEIR_COPY_FIELD(fields, stats, active_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, requested_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, reserved_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, cached_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_active_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_reserved_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_requested_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, num_allocs);
  MEMWEIR_COPY_FIELD(fields, stats, num_frees);
  MEMWEIR_COPY_FIELD(fields, stats, num_oom);
  MEMWEIR_COPY_FIELD(fields, stats, num_inflight_park_waits);
  MEMWEIR_COPY_FIELD(fields, stats, wrapped_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, wrapped_allocs);
  return fields;
}

py::dict Residency(const DeviceHandle& device, bool counters_only) {
  const auto residency = MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Residency, .device = device.Get(),
                                                  .counters_only = counters_only);
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, residency, overflow_bytes);
  MEMWEIR_COPY_FIELD(fields, residency, peak_overflow_bytes);
  MEMWEIR_COPY_FIELD(fields, residency, asleep_bytes);
  MEMWEIR_COPY_FIELD(fields, residency, overflow_limit_bytes);
  MEMWEIR_COPY_FIELD(fields, residency, imported_bytes);
  return fields;
}

void ResetPeaks(const DeviceHandle& device) {
  ReturnNumpySpares();
  MEMWEIR_CALL_WITHOUT_GIL(MW_Device_ResetPeakStats, .device = device.Get());
}

py::object IfSet(int64_t value, bool is_set) {
  if (!is_set) {
    return py::none();
  }
  return py::int_(value);
}

py::dict PjrtMemoryStats(const DeviceHandle& device) {
  ReturnNumpySpares();
  const auto stats = MEMWEIR_CALL_WITHOUT_GIL(MW_Device_MemoryStats, .device = device.Get());
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, stats, bytes_in_use);
#define MEMWEIR_COPY_IF_SET(name) fields[#name] = IfSet(stats.name, stats.name##_is_set)
  MEMWEIR_COPY_IF_SET(peak_bytes_in_use);
  MEMWEIR_COPY_IF_SET(num_allocs);
  MEMWEIR_COPY_IF_SET(largest_alloc_size);
  MEMWEIR_COPY_IF_SET(bytes_limit);
  MEMWEIR_COPY_IF_SET(bytes_reserved);
  MEMWEIR_COPY_IF_SET(peak_bytes_reserved);
  MEMWEIR_COPY_IF_SET(bytes_reservable_limit);
  MEMWEIR_COPY_IF_SET(largest_free_block_bytes);
  MEMWEIR_COPY_IF_SET(pool_bytes);
  MEMWEIR_COPY_IF_SET(peak_pool_bytes);
  MEMWEIR_COPY_IF_SET(peak_allocated_bytes);
#undef MEMWEIR_COPY_IF_SET
  return fields;
}

py::dict Accounting(const DeviceHandle& device) {
  const auto ledger = MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Accounting, .device = device.Get());
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, ledger, outstanding_bytes);
  fields["released_bytes"] =
      (py::int_(ledger.released_bytes_high) << py::int_(64)) | py::int_(ledger.released_bytes_low);
  return fields;
}

py::dict Counts(const DeviceHandle& device) {
  ReturnNumpySpares();
  const auto counts = MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Counts, .device = device.Get());
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, counts, blocks);
  MEMWEIR_COPY_FIELD(fields, counts, block_bytes);
  MEMWEIR_COPY_FIELD(fields, counts, regions);
  MEMWEIR_COPY_FIELD(fields, counts, region_bytes);
  return fields;
}

py::dict DriverStats(const DeviceHandle& device) {
  const auto stats = MEMWEIR_CALL(MW_Device_DriverStats, .device = device.Get());
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, stats, memory_calls);
  MEMWEIR_COPY_FIELD(fields, stats, maps);
  MEMWEIR_COPY_FIELD(fields, stats, stream_waits);
  MEMWEIR_COPY_FIELD(fields, stats, dropped_log_records);
  return fields;
}

py::dict FailureReport(const DeviceHandle& device) {
  const auto report = MEMWEIR_CALL(MW_Device_FailureReport, .device = device.Get());
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, report, device_ordinal);
  MEMWEIR_COPY_FIELD(fields, report, callback_installed);
  MEMWEIR_COPY_FIELD(fields, report, callback_install_unavailable);
  MEMWEIR_COPY_FIELD(fields, report, allocation_failure_count);
  MEMWEIR_COPY_FIELD(fields, report, total_failed_allocation_bytes);
  MEMWEIR_COPY_FIELD(fields, report, largest_failed_allocation_bytes);
  MEMWEIR_COPY_FIELD(fields, report, trim_retry_count);
  MEMWEIR_COPY_FIELD(fields, report, pool_usage_observation_count);
  MEMWEIR_COPY_FIELD(fields, report, last_failed_allocation_bytes);
  MEMWEIR_COPY_FIELD(fields, report, last_pool_reserved_current_bytes);
  MEMWEIR_COPY_FIELD(fields, report, last_pool_used_current_bytes);
  return fields;
}

py::object LastOutOfMemory(const DeviceHandle& device) {
  MW_Error* error = MEMWEIR_CALL(MW_Device_LastOutOfMemory, .device = device.Get()).error;
  return error == nullptr ? py::none() : OutOfMemoryFields(LibraryError(error).Get());
}

py::dict AccountStats(const AccountHandle& account) {
  ReturnNumpySpares();
  RequireNoDestroyUnderWay(account.Device());
  const auto stats = MEMWEIR_CALL(MW_Account_Stats, .account = account.Get());
  py::dict fields;
  fields["path"] = FromText(stats.path);
  fields["limit_bytes"] = FromLimit(stats.limit_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, reserve_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, active_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, requested_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, wrapped_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_active_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, num_allocs);
  MEMWEIR_COPY_FIELD(fields, stats, num_frees);
  MEMWEIR_COPY_FIELD(fields, stats, num_oom);
  return fields;
}

// The name is left out, since another thread may close the heap as soon as the call returns.
py::dict HeapFigures(const MW_Heap_Stats_Args& stats) {
  py::dict fields;
  MEMWEIR_COPY_FIELD(fields, stats, active_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, requested_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, reserved_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, cached_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_active_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_reserved_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, peak_requested_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, num_allocs);
  MEMWEIR_COPY_FIELD(fields, stats, num_frees);
  MEMWEIR_COPY_FIELD(fields, stats, num_oom);
  MEMWEIR_COPY_FIELD(fields, stats, overflow_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, asleep_bytes);
  MEMWEIR_COPY_FIELD(fields, stats, asleep);
  MEMWEIR_COPY_FIELD(fields, stats, shareable);
  return fields;
}

py::dict HeapStats(const HeapHandle& heap) {
  return HeapFigures(MEMWEIR_CALL(MW_Heap_Stats, .heap = heap.Get()));
}

py::dict NamedHeapFigures(const MW_Heap_Stats_Args& stats) {
  py::dict fields = HeapFigures(stats);
  fields["name"] = FromText(stats.name);
  return fields;
}

py::list Heaps(const DeviceHandle& device) {
  ReturnNumpySpares();
  Visited visited;
  MEMWEIR_CALL(MW_Device_Heaps, .device = device.Get(),
               .visitor = Visited::Visit<MW_Heap_Stats_Args, NamedHeapFigures>,
               .user_context = &visited);
  return visited.Items();
}

class MeasurementHandle : Handle {
 public:
  explicit MeasurementHandle(const DeviceHandle& device)
      : measurement_(
            MEMWEIR_CALL_WITHOUT_GIL(MW_Measurement_Start, .device = device.Get()).measurement) {}

  ~MeasurementHandle() {
    auto args = MEMWEIR_ARGS(MW_Measurement_Read, .measurement = measurement_, .end = true);
    Succeeded(InvokeWithoutGil(Api().MW_Measurement_Read, args));  // Fails if the device is gone.
  }

  [[nodiscard]] py::dict Read() const {
    const auto figures = MEMWEIR_CALL_WITHOUT_GIL(MW_Measurement_Read, .measurement = measurement_);
    py::dict fields;
    MEMWEIR_COPY_FIELD(fields, figures, start_requested_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, peak_requested_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, requested_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, start_active_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, peak_active_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, active_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, start_reserved_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, peak_reserved_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, reserved_bytes);
    MEMWEIR_COPY_FIELD(fields, figures, num_allocs);
    MEMWEIR_COPY_FIELD(fields, figures, num_frees);
    MEMWEIR_COPY_FIELD(fields, figures, num_oom);
    return fields;
  }

 private:
  NoNumpySpares exact_;
  MW_Measurement* measurement_;
};

}  // namespace

void BindStatistics(py::module_& module) {
  module.def("list_devices", &ListDevices);
  module.def("device_info", &DeviceInfo);
  module.def("memory_stats", &MemoryStats);
  module.def("residency", &Residency);
  module.def("reset_peaks", &ResetPeaks);
  module.def("pjrt_memory_stats", &PjrtMemoryStats);
  module.def("accounting", &Accounting);
  module.def("counts", &Counts);
  module.def("driver_stats", &DriverStats);
  module.def("failure_report", &FailureReport);
  module.def("last_out_of_memory", &LastOutOfMemory);
  module.def("holders", &Holders);
  module.def("account_stats", &AccountStats);
  module.def("heap_stats", &HeapStats);
  module.def("heaps", &Heaps);
  py::class_<MeasurementHandle>(module, "MeasurementHandle")
      .def(py::init<const DeviceHandle&>())
      .def("read", &MeasurementHandle::Read);
}

}  // namespace memweir::python

#include <algorithm>
#include <utility>
#include <vector>

#include "capi/entry.h"

namespace memweir::capi {
namespace {

int64_t Clamped(uint64_t value) {
  return static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
}

}  // namespace

void Device_Stats(MW_Device_Stats_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  MemoryInfo sample;
  if (!MW_LATER_FIELD(args, counters_only)) {
    device->UpdateFigures();
    sample = device->Sample();
  }
  const Counters& counters = device->counters();
  args.device_free_bytes = sample.free;
  args.device_total_bytes = sample.total;
  args.device_memory_source = static_cast<MW_MemorySource>(sample.source);
  args.active_bytes = counters.active.current;
  args.requested_bytes = counters.requested.current;
  args.reserved_bytes = counters.reserved.current;
  args.cached_bytes = counters.cached();
  args.peak_active_bytes = counters.active.peak();
  args.peak_reserved_bytes = counters.reserved.peak();
  args.peak_requested_bytes = counters.requested.peak();
  args.num_allocs = counters.num_allocs;
  args.num_frees = counters.num_frees;
  args.num_oom = counters.num_oom;
  args.num_inflight_park_waits = counters.num_parks;
  args.wrapped_bytes = counters.wrapped;
  args.wrapped_allocs = counters.wrapped_allocs;
}

void Device_Residency(MW_Device_Residency_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  if (!args.counters_only) {
    if (device->counters().imported != 0) device->UpdateFigures();
    device->ReleaseLeftovers();
  }
  const Counters& counters = device->counters();
  args.overflow_bytes = counters.overflow.current;
  args.peak_overflow_bytes = counters.overflow.peak();
  args.overflow_limit_bytes = device->config().overflow;
  args.asleep_bytes = counters.asleep;
  args.imported_bytes = counters.imported;
}

void Device_DriverHeaps(MW_Device_DriverHeaps_Args& args) {
  MW_DriverHeapVisitor* visit = Required(args.visitor, "visitor");
  const std::vector<Device::DriverHeapState> states =
      Access(Unwrap(args.device), Access::kDevice)->ReadDriverHeaps();
  for (uint32_t index = 0; index < states.size(); ++index) {
    const Device::DriverHeapState& state = states[index];
    const Gauge& reserved = state.blocks.reserved;
    const MW_DriverHeap heap{.struct_size = MW_DriverHeap_STRUCT_SIZE,
                             .index = index,
                             .device_local = state.facts.device_local,
                             .is_default = state.is_default,
                             .total_bytes = state.facts.size,
                             .free_bytes = state.sample.free,
                             .source = static_cast<MW_MemorySource>(state.sample.source),
                             .budget_bytes = state.blocks.budget,
                             .active_bytes = reserved.current - state.cached,
                             .reserved_bytes = reserved.current,
                             .cached_bytes = state.cached,
                             .peak_reserved_bytes = reserved.peak(),
                             .largest_free_bytes = state.largest_free,
                             .blocks = state.blocks.blocks};
    visit(args.user_context, &heap);
  }
}

void Device_ResetPeakStats(MW_Device_ResetPeakStats_Args& args) {
  Access(Unwrap(args.device), Access::kDevice)->ResetPeaks();
}

void Measurement_Start(MW_Measurement_Start_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  device->UpdateFigures();
  args.measurement = Wrap<MW_Measurement>(device.HandleFor(device->measurements().Start()));
}

void Measurement_Read(MW_Measurement_Read_Args& args) {
  const Handle handle = Unwrap(args.measurement);
  const Access device(handle, Access::kMeasurement);
  device->UpdateFigures();
  const Measurement read = device->measurements().Read(KeyOf(handle), args.end);
  const Counters& now = device->counters();
  args.start_requested_bytes = read.start.requested.current;
  args.peak_requested_bytes = read.peak_requested;
  args.requested_bytes = now.requested.current;
  args.start_active_bytes = read.start.active.current;
  args.peak_active_bytes = read.peak_active;
  args.active_bytes = now.active.current;
  args.start_reserved_bytes = read.start.reserved.current;
  args.peak_reserved_bytes = read.peak_reserved;
  args.reserved_bytes = now.reserved.current;
  args.num_allocs = now.num_allocs - read.start.num_allocs;
  args.num_frees = now.num_frees - read.start.num_frees;
  args.num_oom = now.num_oom - read.start.num_oom;
}

void Device_MemoryStats(MW_Device_MemoryStats_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  const MemoryInfo sample = device->Sample();
  const Counters& counters = device->counters();
  const Bytes limit = std::min(sample.budget, sample.total != 0 ? sample.total : kNoLimit);
  const std::optional<Bytes> largest_free = device->LargestFreeRange();
  // A pair is written only if the caller's struct holds both of its fields.
  const auto report = [&](int64_t& field, bool& is_set, uint64_t value, bool known = true) {
    const auto offset = reinterpret_cast<char*>(&is_set) - reinterpret_cast<char*>(&args);
    if (std::cmp_greater_equal(offset, args.struct_size)) return;
    field = known ? Clamped(value) : 0;
    is_set = known;
  };
  args.bytes_in_use = Clamped(counters.active.current);
  report(args.peak_bytes_in_use, args.peak_bytes_in_use_is_set, counters.active.peak());
  report(args.num_allocs, args.num_allocs_is_set, counters.num_allocs);
  report(args.largest_alloc_size, args.largest_alloc_size_is_set, counters.largest_allocation);
  report(args.bytes_limit, args.bytes_limit_is_set, limit, limit != kNoLimit);
  report(args.bytes_reserved, args.bytes_reserved_is_set, 0, false);
  report(args.peak_bytes_reserved, args.peak_bytes_reserved_is_set, 0, false);
  report(args.bytes_reservable_limit, args.bytes_reservable_limit_is_set, 0, false);
  report(args.largest_free_block_bytes, args.largest_free_block_bytes_is_set,
         largest_free.value_or(0), largest_free.has_value());
  report(args.pool_bytes, args.pool_bytes_is_set, counters.reserved.current);
  report(args.peak_pool_bytes, args.peak_pool_bytes_is_set, counters.reserved.peak());
  report(args.peak_allocated_bytes, args.peak_allocated_bytes_is_set, 0, false);
}

void Device_Accounting(MW_Device_Accounting_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  const LedgerSnapshot ledger = device->ReadLedger();
  args.outstanding_bytes = ledger.outstanding;
  args.released_bytes_low = static_cast<uint64_t>(ledger.released);
  args.released_bytes_high = static_cast<uint64_t>(ledger.released >> 64U);
}

void Device_Counts(MW_Device_Counts_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  device->UpdateFigures();
  const Counters& counters = device->counters();
  args.blocks = device->CountBlocks();
  args.block_bytes = counters.reserved.current - counters.wrapped;
  args.regions = counters.regions();
  args.region_bytes = counters.pooled() - counters.unreleasable;
}

void Device_DriverStats(MW_Device_DriverStats_Args& args) {
  const DriverStats stats = Access(Unwrap(args.device), Access::kDevice)->log().stats();
  args.memory_calls = stats.memory_calls;
  args.maps = stats.maps;
  args.stream_waits = stats.stream_waits;
  args.dropped_log_records = stats.dropped_log_records;
}

}  // namespace memweir::capi

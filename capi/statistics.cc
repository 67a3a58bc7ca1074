#include <algorithm>

#include "capi/entry.h"

namespace memweir::capi {
namespace {

int64_t Signed(uint64_t value) {
  return static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
}

}  // namespace

void Device_Stats(MW_Device_Stats_Args& args) {
  const Access pool(Unwrap(args.device), Access::kDevice);
  pool->PollStreams();
  const MemoryInfo device = pool->SampleDevice();
  const Counters& counters = pool->state().counters;
  args.device_free_bytes = device.free;
  args.device_total_bytes = device.total;
  args.device_memory_source = static_cast<MW_MemorySource>(device.source);
  args.active_bytes = counters.active.current;
  args.requested_bytes = counters.requested.current;
  args.reserved_bytes = counters.reserved.current;
  args.cached_bytes = counters.cached();
  args.peak_active_bytes = counters.active.peak;
  args.peak_reserved_bytes = counters.reserved.peak;
  args.peak_requested_bytes = counters.requested.peak;
  args.num_allocs = counters.num_allocs;
  args.num_frees = counters.num_frees;
  args.num_oom = counters.num_oom;
  args.num_inflight_park_waits = counters.num_parks;
  args.wrapped_bytes = counters.wrapped;
  args.wrapped_allocs = counters.wrapped_allocs;
}

void Device_ResetPeakStats(MW_Device_ResetPeakStats_Args& args) {
  Access(Unwrap(args.device), Access::kDevice)->ResetPeaks();
}

void Device_MemoryStats(MW_Device_MemoryStats_Args& args) {
  const Access pool(Unwrap(args.device), Access::kDevice);
  const MemoryInfo device = pool->SampleDevice();
  const Counters& counters = pool->state().counters;
  const Bytes limit = std::min(device.budget, device.total != 0 ? device.total : kNoLimit);
  const Bytes largest_free = pool->LargestFreeRange([](const Stream&) { return true; });
#define MW_REPORT(field, value, is_set)        \
  if (MW_HAS_FIELD(args, field##_is_set)) {    \
    args.field = (is_set) ? Signed(value) : 0; \
    args.field##_is_set = (is_set);            \
  }
  args.bytes_in_use = Signed(counters.active.current);
  MW_REPORT(peak_bytes_in_use, counters.active.peak, true)
  MW_REPORT(num_allocs, counters.num_allocs, true)
  MW_REPORT(largest_alloc_size, counters.largest_allocation, true)
  MW_REPORT(bytes_limit, limit, limit != kNoLimit)
  MW_REPORT(bytes_reserved, 0, false)
  MW_REPORT(peak_bytes_reserved, 0, false)
  MW_REPORT(bytes_reservable_limit, 0, false)
  MW_REPORT(largest_free_block_bytes, largest_free, true)
  MW_REPORT(pool_bytes, counters.reserved.current, true)
  MW_REPORT(peak_pool_bytes, counters.reserved.peak, true)
  MW_REPORT(peak_allocated_bytes, 0, false)
#undef MW_REPORT
}

void Device_Accounting(MW_Device_Accounting_Args& args) {
  const LedgerSnapshot ledger =
      Access(Unwrap(args.device), Access::kDevice)->log().ledger().Snapshot();
  args.outstanding_bytes = ledger.outstanding;
  args.released_bytes_low = static_cast<uint64_t>(ledger.released);
  args.released_bytes_high = static_cast<uint64_t>(ledger.released >> 64U);
}

void Device_Counts(MW_Device_Counts_Args& args) {
  const Access pool(Unwrap(args.device), Access::kDevice);
  pool->PollStreams();
  const Counters& counters = pool->state().counters;
  args.blocks = pool->block_count();
  args.block_bytes = counters.held();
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

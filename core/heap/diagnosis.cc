#include "core/heap/diagnosis.h"

#include "core/backing/pages/overflow.h"
#include "core/heap/driver_heap_usage.h"

namespace memweir {
namespace {

constexpr size_t kHoldersInError = 5;

void BlameAccounts(const HeapContext& context, const Need& need, const Admission& admission,
                   OutOfMemory& state) {
  const Accounts& accounts = context.buffers.accounts;
  const Account* refuser = admission.refuser;
  const bool kept_out = admission.excess != 0 ||
                        (need.headroom < need.device.headroom() &&
                         (state.cached + need.headroom < need.size || state.headroom >= need.size));
  const bool active_over_budget = context.budget_limits_active && admission.excess != 0 &&
                                  refuser == nullptr && accounts.unspent() == 0;
  state.over_budget = (context.over_budget && admission.excess != 0) || active_over_budget;
  state.budget_is_the_limit |= active_over_budget;
  state.only_until_retired =
      active_over_budget && context.buffers.counters.pending >= admission.excess;
  if (refuser == nullptr && kept_out && state.cached + state.headroom >= need.size) {
    refuser = accounts.LargestReservation();
    state.set_aside = accounts.unspent();
  }
  if (refuser == nullptr) return;
  state.account = refuser->path;
  state.account_limit = refuser->limit;
  state.account_used = refuser->used;
}

}  // namespace

Error Diagnose(const HeapContext& context, const Heaps& heaps, Heap& heap, Bytes requested,
               const Need& need, const Admission& admission, const Status& refusal,
               bool may_overflow) {
  const Counters& counters = context.buffers.counters;
  const MemoryInfo& device = need.device;
  // Without stitching, its own stream's cache would have had to become idle and be given back.
  const Stream* usable = heap.backing().traits().stitches ? need.stream : nullptr;
  const Bytes cached_in_flight = heaps.CachedInFlight(&heap, usable);
  const Bytes granularity = context.traits.granularity;
  // A back end may not say how much it has, and then only its refusal shows that it is full.
  const Bytes total = std::max(device.total, counters.held());
  const Bytes free = std::min(device.grantable, total - counters.held());
  const bool at_limit = refusal.kind == Status::Kind::kAtLimit;
  OutOfMemory state{
      .device = context.config.name,
      .requested = requested,
      .rounded = need.size,
      .reserved = counters.reserved.current,
      .live = counters.active.current - counters.pending,
      .in_flight = counters.pending + cached_in_flight,
      .cached = counters.cached() - cached_in_flight,
      .wrapped = counters.wrapped,
      .overflow = counters.overflow.current,
      .overflow_limit = context.config.overflow,
      .largest_free = heap.asleep() ? 0
                                    : std::max(heap.objects().LargestBytes(),
                                               heap.cache().LargestRange([&](const Stream& stream) {
                                                 return &stream == usable;
                                               })),
      .headroom = AlignDown(std::min(free, device.budget_room), granularity),
      .granularity = granularity,
      .budget = device.budget,
      .budget_is_the_limit = device.budget_is_the_limit(),
      .device_total = total,
      .device_free = free,
      .outside = total - counters.held() - free,
      .driver_refusal = at_limit ? "" : refusal.why,
      .block_limit = at_limit ? refusal.why : "",
      .blocks = context.blocks,
      .holders = context.buffers.holders.Totals(counters, kHoldersInError),
  };
  context.streams.ForEach([&](const Stream& stream) {
    state.held_by_graphs |= !stream.settled() && stream.held_by_graph();
  });
  for (const auto& [id, leases] : context.buffers.lent) {
    const Range& range = context.buffers.placement[id];
    if (range.generation == Range::kNoBuffer) state.lent += range.size;
  }
  if (admission.refuser == nullptr) NarrowToDriverHeap(context, heaps, need, state);
  BlameAccounts(context, need, admission, state);
  if (may_overflow && admission.refuser == nullptr && *heaps.WhyNoOverflow() == '\0' &&
      need.size <= kLargestSize) {
    const Overflow* in_pages = heap.backing().overflow();
    const Bytes more = admission.excess != 0 || in_pages == nullptr
                           ? AlignUp(need.size, granularity)
                           : in_pages->Shortfall(need);
    if (more != 0) state.overflow_needed = counters.overflow.current + more;
  }
  return Explain(std::move(state));
}

}  // namespace memweir

#include "bindings/torch/cuda/tensor_table.h"

#include <algorithm>

#include "capi/frameworks/limits.h"

namespace memweir::shim {
namespace {

using frameworks::Left;

// These index a StatArray. Both allocators keep requests of up to 1 MiB apart.
constexpr size_t kAll = 0;
constexpr size_t kSmall = 1;
constexpr size_t kLarge = 2;
constexpr size_t kLargestSmallSize = size_t{1} << 20U;

size_t ClassOf(size_t size) { return size <= kLargestSmallSize ? kSmall : kLarge; }

size_t CurrentOf(const Stat& stat) { return static_cast<size_t>(stat.current); }

void MoveTo(Stat& stat, size_t value) {
  if (value >= CurrentOf(stat)) {
    stat.increase(value - CurrentOf(stat));
  } else {
    stat.decrease(CurrentOf(stat) - value);
  }
}

}  // namespace

Context TensorTable::Gather(caching::RecordContext level) const {
  if (stacks_.load(std::memory_order_relaxed) < level) return nullptr;
  const caching::CreateContextFn gather = gather_;
  return gather != nullptr ? gather() : nullptr;
}

[[gnu::always_inline]] inline void TensorTable::Count(size_t size) {
  for (const size_t index : {kAll, ClassOf(size)}) {
    counts_.tensors[index].increase(1);
    counts_.requested[index].increase(size);
    counts_.active[index].increase(Rounded(size));
  }
}

[[gnu::always_inline]] inline void TensorTable::Uncount(size_t size) {
  for (const size_t index : {kAll, ClassOf(size)}) {
    counts_.tensors[index].decrease(1);
    counts_.requested[index].decrease(size);
    counts_.active[index].decrease(Rounded(size));
  }
}

void TensorTable::Add(void* pointer, Tensor tensor, const PoolFigures* figures, TraceEntry* entry) {
  const size_t size = tensor.size;
  const std::scoped_lock lock(mutex_);
  tensors_.emplace(pointer, std::move(tensor));
  own_requested_ += size;
  own_rounded_ += Rounded(size);
  Count(size);
  if (figures != nullptr) {
    SetShare(*figures);
  } else if (own_rounded_ > share_) [[unlikely]] {
    SetShare({.reserved = own_rounded_});  // It has taken what another framework freed.
  }
  if (entry != nullptr) Publish(Step::Kind::kAllocated, std::move(*entry));
}

std::optional<Tensor> TensorTable::Remove(void* pointer, TraceEntry* entry) {
  const std::scoped_lock lock(mutex_);
  const auto found = tensors_.find(pointer);
  if (found == tensors_.end()) return std::nullopt;
  std::optional<Tensor> tensor = std::move(found->second);
  tensors_.erase(found);
  own_requested_ -= tensor->size;
  own_rounded_ -= Rounded(tensor->size);
  Uncount(tensor->size);
  if (entry != nullptr) {
    entry->size_ = tensor->size;
    entry->stream_ = tensor->stream;
    if (!entry->context_) entry->context_ = tensor->context;
    Publish(Step::Kind::kFreed, std::move(*entry));
  }
  return tensor;
}

std::optional<Tensor> TensorTable::Find(const void* pointer) {
  const std::scoped_lock lock(mutex_);
  const auto found = tensors_.find(pointer);
  return found != tensors_.end() ? std::optional(found->second) : std::nullopt;
}

void TensorTable::LendSegment(void* pointer, MW_Buffer* buffer, size_t size,
                              const PoolFigures& figures) {
  const std::scoped_lock lock(mutex_);
  segments_.emplace(reinterpret_cast<size_t>(pointer), Segment{buffer, size});
  own_requested_ += size;
  own_rounded_ += Rounded(size);
  SetShare(figures);
  KeepRange(Step::Kind::kSegmentLent, reinterpret_cast<size_t>(pointer), size);
}

MW_Buffer* TensorTable::ReturnSegment(void* pointer) {
  const std::scoped_lock lock(mutex_);
  const auto node = segments_.extract(reinterpret_cast<size_t>(pointer));
  if (!node) return nullptr;
  own_requested_ -= node.mapped().size;
  own_rounded_ -= Rounded(node.mapped().size);
  KeepRange(Step::Kind::kSegmentReturned, node.key(), node.mapped().size);
  return node.mapped().buffer;
}

MW_Buffer* TensorTable::SegmentAt(void* pointer) {
  const std::scoped_lock lock(mutex_);
  const auto found = segments_.find(reinterpret_cast<size_t>(pointer));
  return found != segments_.end() ? found->second.buffer : nullptr;
}

void TensorTable::Follow(const TraceEntry& entry) {
  const TraceEntry::Action action = entry.action_;
  // The shim records these itself, and only those that the user sees.
  if (action == TraceEntry::OOM || action == TraceEntry::SNAPSHOT) return;
  const std::scoped_lock lock(mutex_);
  if (action == TraceEntry::ALLOC) Count(entry.size_);
  if (action == TraceEntry::FREE_REQUESTED) Uncount(entry.size_);
  const bool grows = action == TraceEntry::SEGMENT_ALLOC || action == TraceEntry::SEGMENT_MAP;
  const bool shrinks = action == TraceEntry::SEGMENT_FREE || action == TraceEntry::SEGMENT_UNMAP;
  if ((grows || shrinks) && !segments_.contains(entry.addr_)) {
    foreign_ = grows ? foreign_ + entry.size_ : foreign_ - entry.size_;
    SetReserved();
  }
  if (options_.enabled) Keep(Step::Kind::kVerbatim, entry);
}

void TensorTable::Update(const PoolFigures& figures) {
  const std::scoped_lock lock(mutex_);
  SetShare(figures);
}

void TensorTable::Record(TraceEntry entry) {
  const std::scoped_lock lock(mutex_);
  Publish(Step::Kind::kVerbatim, std::move(entry));
}

void TensorTable::CountRetry() {
  const std::scoped_lock lock(mutex_);
  ++counts_.retries;
}

void TensorTable::CountFailure() {
  const std::scoped_lock lock(mutex_);
  ++counts_.failures;
}

void TensorTable::SetShare(const PoolFigures& figures) {
  const size_t others = Rounded(Left(figures.requested, own_requested_));
  const size_t share = std::max<size_t>(Left(figures.reserved, others), own_rounded_);
  if (share == share_) return;
  KeepRange(Step::Kind::kShareChanged, share_, share);
  share_ = share;
  SetReserved();
}

// The cache is not divided by size, so all of it counts as large.
void TensorTable::SetReserved() {
  const size_t reserved = share_ + foreign_;
  const size_t small = std::min(reserved, CurrentOf(counts_.active[kSmall]));
  if (reserved > CurrentOf(counts_.reserved[kAll])) ++counts_.growths;
  if (reserved < CurrentOf(counts_.reserved[kAll])) ++counts_.shrinkages;
  MoveTo(counts_.reserved[kAll], reserved);
  MoveTo(counts_.reserved[kSmall], small);
  MoveTo(counts_.reserved[kLarge], reserved - small);
}

TensorTable::Totals TensorTable::ReadTotals() {
  const std::scoped_lock lock(mutex_);
  return {.allocated = CurrentOf(counts_.requested[kAll]), .reserved = share_ + foreign_};
}

void TensorTable::ReadStats(uint64_t account_active_bytes, DeviceStats& stats) {
  const std::scoped_lock lock(mutex_);
  SetReserved();
  const int64_t in_flight = static_cast<int64_t>(Left(account_active_bytes, own_rounded_)) +
                            stats.active_bytes[kAll].current - stats.allocated_bytes[kAll].current;
  stats.allocation = stats.active = counts_.tensors;
  stats.allocated_bytes = stats.requested_bytes = counts_.requested;
  stats.active_bytes = counts_.active;
  for (const size_t index : {kAll, kLarge}) {
    Stat& active = stats.active_bytes[index];
    active.current += in_flight;
    active.freed -= std::min(active.freed, in_flight);
    counts_.active[index].peak = active.peak = std::max(active.peak, active.current);
  }
  stats.reserved_bytes = counts_.reserved;
  stats.num_alloc_retries = counts_.retries;
  stats.num_ooms = counts_.failures;
  stats.num_device_alloc = counts_.growths;
  stats.num_device_free = counts_.shrinkages;
}

void TensorTable::ResetPeaks() {
  const std::scoped_lock lock(mutex_);
  for (StatArray* stats :
       {&counts_.tensors, &counts_.requested, &counts_.active, &counts_.reserved}) {
    for (Stat& stat : *stats) stat.reset_peak();
  }
}

void TensorTable::ResetAccumulated() {
  const std::scoped_lock lock(mutex_);
  for (StatArray* stats :
       {&counts_.tensors, &counts_.requested, &counts_.active, &counts_.reserved}) {
    for (Stat& stat : *stats) stat.reset_accumulated();
  }
  counts_.retries = counts_.failures = counts_.growths = counts_.shrinkages = 0;
}

void TensorTable::SetHistory(const HistoryOptions& options) {
  const std::scoped_lock lock(mutex_);
  options_ = options;
  if (!options.enabled || options.clear) steps_ = {};
  gather_ = options.gather;
  stacks_ = options.enabled ? options.when : caching::RecordContext::NEVER;
  traced_ = options.enabled || !trackers_.empty();
}

void TensorTable::AddTracker(caching::AllocatorTraceTracker tracker) {
  const std::scoped_lock lock(mutex_);
  trackers_.push_back(std::move(tracker));
  traced_ = true;
}

Moment TensorTable::ReadMoment(HistoryOptions& options) {
  const std::scoped_lock lock(mutex_);
  options = options_;
  Moment moment{.gpu = gpu_, .share = share_, .steps = steps_};
  for (const auto& [pointer, tensor] : tensors_) {
    moment.tensors[reinterpret_cast<size_t>(pointer)] = {tensor.size, tensor.context};
  }
  for (const auto& [address, segment] : segments_) moment.lent[address] = segment.size;
  return moment;
}

void TensorTable::Keep(Step::Kind kind, TraceEntry entry) {
  steps_.push_back({kind, std::move(entry)});
  while (steps_.size() > std::max<size_t>(options_.max_entries, 1)) steps_.pop_front();
}

void TensorTable::KeepRange(Step::Kind kind, size_t address, size_t size) {
  if (!options_.enabled) return;
  Keep(kind, {TraceEntry::SEGMENT_MAP, gpu_, address, size, nullptr, PoolId(),
              c10::getApproximateTime()});
}

// Memweir does not say when a free's work has finished, so a free completes at once here.
void TensorTable::Publish(Step::Kind kind, TraceEntry entry) {
  if (options_.when < caching::RecordContext::ALLOC) entry.context_ = nullptr;
  for (const caching::AllocatorTraceTracker& tracker : trackers_) {
    tracker(entry);
    if (kind != Step::Kind::kFreed) continue;
    TraceEntry completed = entry;
    completed.action_ = TraceEntry::FREE_COMPLETED;
    tracker(completed);
  }
  if (options_.enabled) Keep(kind, std::move(entry));
}

}  // namespace memweir::shim

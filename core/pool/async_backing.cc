#include "core/pool/async_backing.h"

#include <algorithm>

#include "core/pool/usable_cache.h"

namespace memweir {
namespace {

constexpr size_t kFreesBetweenProofs = 1024;

}  // namespace

AsyncBacking::~AsyncBacking() {
  for (auto& [address, block] : blocks_) (void)state_.provider.Release(block);
  for (Unproven& free : unproven_) (void)state_.provider.Release(free.block);
}

RangeId AsyncBacking::TakeCached(const Want& want) {
  Placement& placement = state_.placement;
  placement.Reserve(2);
  if (want.supplied != 0) return placement.CarveAligned(want.supplied, want.size, want.alignment);
  UsableCache cache(state_, want);
  const RangeId best = cache.FindBest(kWholeBlock);
  if (best == 0) return 0;
  // Dividing a block keeps all of it from the driver, so it is for what the driver cannot have.
  const bool ours_anyway = want.refused || (want.stream != nullptr &&
                                            want.stream->Ref(want.stream_handle).source == nullptr);
  return ours_anyway || placement[best].size == want.size ? cache.Take(kWholeBlock) : 0;
}

Status AsyncBacking::Supply(Want& want) {
  Stream* stream = want.stream;
  GiveBack(stream, want.stream_handle);

  const StreamRef order = stream != nullptr ? stream->Ref(want.stream_handle) : StreamRef();
  const Bytes padding = SaturatingSub(want.alignment, state_.traits.block_alignment);
  Blocks fresh{{0, {.form = Physical::Form::kBlock, .size = want.size + padding, .stream = order}}};
  Blocks::node_type entry = fresh.extract(fresh.begin());
  Physical& block = entry.mapped();
  MakeRoom(unproven_, blocks_.size() + in_driver_ + 1);
  if (order.source != nullptr) state_.MakeLists(stream->cache);
  Placement& placement = state_.placement;
  placement.Reserve(1);
  const RangeId id = placement.AddSpan(0, block.size, kWholeBlock);

  ++in_driver_;
  const Status status =
      CallDriver(state_, [&](Provider& provider) { return provider.Acquire(block); });
  --in_driver_;
  if (!status.ok()) {
    placement.RemoveSpan(id);
    return status;
  }
  block.stream = {};
  placement[id].address = entry.key() = block.handle;
  block_bytes_ += block.size;
  RaiseReservedTo(block_bytes_ + state_.counters.unreleasable);
  blocks_.insert(std::move(entry));
  if (order.source == nullptr) {
    want.supplied = placement.PutBack(id, state_.idle()[kWholeBlock]);
  } else {
    stream->NoteCached(stream->submitted);
    want.supplied = placement.PutBack(id, stream->cache[kWholeBlock], stream->submitted);
  }
  return status;
}

AsyncBacking::Blocks::node_type AsyncBacking::TakeBlock(ListId list) noexcept {
  Placement& placement = state_.placement;
  RangeId whole = 0;
  placement.ForEach(list, 0, [&](RangeId id) { whole = placement[id].spans_alone() ? id : whole; });
  if (whole == 0) return {};
  Blocks::node_type entry = blocks_.extract(placement[whole].address);
  placement.RemoveSpan(placement.TakeWhole(whole));
  block_bytes_ -= entry.mapped().size;
  return entry;
}

void AsyncBacking::Lose(Bytes size) noexcept {
  Counters& counters = state_.counters;
  state_.AddUnreleasable(size);
  state_.SubtractReserved(
      {.size = std::min(size, counters.held() - block_bytes_ - counters.unreleasable)});
}

void AsyncBacking::RaiseReservedTo(Bytes held) noexcept {
  state_.AddReserved({.size = SaturatingSub(held, state_.counters.held())});
}

void AsyncBacking::GiveBack(Stream* stream, uint64_t handle) noexcept {
  if (stream != nullptr && stream->has_cache()) GiveBackInOrder(*stream, handle);
  GiveBackIdle();
}

void AsyncBacking::GiveBackIdle() noexcept {
  while (const Blocks::node_type entry = TakeBlock(state_.idle()[kWholeBlock])) {
    Physical& block = entry.mapped();
    if (!CallDriver(state_, [&](Provider& provider) { return provider.Release(block); }).ok()) {
      Lose(block.size);
    }
  }
}

void AsyncBacking::GiveBackInOrder(Stream& stream, uint64_t handle) noexcept {
  const StreamRef order = stream.Ref(handle);
  if (order.source == nullptr || stream.destroyed || (handle | order.source->native()) == 0) return;
  Placement& placement = state_.placement;
  const ListId cache = stream.cache[kWholeBlock];
  while (Blocks::node_type entry = TakeBlock(cache)) {
    Physical& block = entry.mapped();
    // Its record is kept, for a stream that turns out to be capturing.
    const RangeId id = placement.AddSpan(block.handle, block.size, kWholeBlock);
    std::optional<Status> freed;
    ++in_driver_;
    (void)CallDriver(state_, [&](Provider& /*provider*/) {
      freed = driver_.FreeOn(block, order);
      return Status();
    });
    --in_driver_;
    if (!freed) {
      block_bytes_ += block.size;
      RaiseReservedTo(block_bytes_ + state_.counters.unreleasable);
      blocks_.insert(std::move(entry));
      stream.NoteCached(stream.submitted);
      placement.PutBack(id, cache, stream.submitted);
      return;
    }
    placement.RemoveSpan(id);
    // If it was destroyed meanwhile, its last event may have come before the free: no proof will.
    if (!freed->ok() || stream.destroyed) {
      if (!freed->ok()) Lose(block.size);
      continue;
    }
    block.freed = true;
    stream.Want(stream.submitted);
    unproven_.push_back({.block = block, .stream = stream.key, .point = stream.submitted});
  }
}

void AsyncBacking::Prove() noexcept {
  for (size_t index = 0; index < unproven_.size();) {
    if (!state_.streams.Reached(unproven_[index].stream, unproven_[index].point)) {
      ++index;
      continue;
    }
    Physical block = std::exchange(unproven_[index], unproven_.back()).block;
    unproven_.pop_back();
    const Unlocked unlocked(state_);
    (void)state_.provider.Release(block);
  }
  next_proof_ = (2 * unproven_.size()) + kFreesBetweenProofs;
}

bool AsyncBacking::WithholdsMore(Bytes than) noexcept {
  const Counters& counters = state_.counters;
  const Bytes withheld =
      SaturatingSub(block_bytes_ + counters.unreleasable + counters.pending, counters.pooled());
  const bool more = withheld >= withheld_ + than;
  withheld_ = more ? withheld : std::min(withheld_, withheld);
  return more;
}

Bytes AsyncBacking::unproven_bytes() const noexcept {
  Bytes total = 0;
  for (const Unproven& free : unproven_) {
    if (!state_.streams.Reached(free.stream, free.point)) total += free.block.size;
  }
  return total;
}

void AsyncBacking::Reconcile(const DriverPoolUsage& usage) noexcept {
  Counters& counters = state_.counters;
  const Bytes held = std::max(usage.reserved, block_bytes_ + counters.unreleasable);
  RaiseReservedTo(std::max(held, usage.peak_reserved));
  state_.SubtractReserved({.size = counters.held() - held});
}

Bytes AsyncBacking::Trim(Bytes keep, Overshoot /*overshoot*/) {
  GiveBackIdle();
  Prove();
  const LeaveToRelease leave(state_);
  if (!leave.granted()) return 0;
  std::optional<DriverPoolUsage> before;
  std::optional<DriverPoolUsage> after;
  (void)CallDriver(state_, [&](Provider& provider) {
    before = provider.Sample(0, 0).driver_pool;
    const Status status = driver_.TrimTo(keep);
    after = provider.Sample(0, 0).driver_pool;
    return status;
  });
  if (!before || !after) return 0;
  Reconcile(*before);
  Reconcile(*after);
  return SaturatingSub(before->reserved, after->reserved);
}

}  // namespace memweir

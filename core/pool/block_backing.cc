#include "core/pool/block_backing.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/pool/usable_cache.h"

namespace memweir {
namespace {

constexpr Bytes kBlocksInPool = 12;
constexpr Bytes kSmallestBlock = 32 * kMiB;
constexpr Bytes kLargestBlock = 256 * kMiB;
constexpr Bytes kSmallArenaBlock = 2 * kMiB;
// A cached block of its own serves a request that leaves at most this fraction of it unused.
constexpr Bytes kWholeBlockSlackDivisor = 10;

uint64_t OrNoLimit(uint64_t limit) { return limit != 0 ? limit : kNoLimit; }

}  // namespace

BlockBacking::BlockBacking(PoolState& state, const BlockLimits& limits)
    : state_(state),
      limits_(limits),
      smallest_(AlignUp(limits.min_size, state.traits.granularity)),
      largest_(AlignDown(std::min(OrNoLimit(limits.max_size), state.traits.largest_block),
                         state.traits.granularity)),
      most_blocks_(std::min(OrNoLimit(limits.max_count), state.traits.most_blocks)) {
  if (largest_ == 0 || smallest_ > largest_) {
    throw Error(Code::kInvalidArgument,
                "the block sizes contradict each other: no multiple of " +
                    FormatBytes(state.traits.granularity) + " lies between min_block_size (" +
                    FormatBytes(limits.min_size) + ") and max_block_size or the driver's limit (" +
                    FormatBytes(std::min(OrNoLimit(limits.max_size), state.traits.largest_block)) +
                    ")");
  }
}

BlockBacking::~BlockBacking() {
  for (auto& [address, block] : blocks_) (void)state_.provider.Release(block);
}

BlockOffset BlockBacking::Locate(Address address) const {
  const Physical*& block = located_[address / kSmallArenaBlock % located_.size()];
  if (block == nullptr || address - block->handle >= block->size) {
    block = &std::prev(blocks_.upper_bound(address))->second;
  }
  return {block, address - block->handle};
}

void BlockBacking::ForEachHeld(const std::function<void(Extent)>& visit) const {
  for (const auto& [address, block] : blocks_) visit({address, block.size});
}

RangeId BlockBacking::TakeDedicated(const Want& want) {
  RangeId id = want.supplied;
  // A block that was made for one image or buffer serves no other.
  if (id == 0 && want.dedication.size == 0) {
    id = UsableCache(state_, want).FindBest(kWholeBlock);
    if (id == 0 || state_.placement[id].size != want.size) return 0;
  }
  return id != 0 && state_.placement[id].spans_alone() ? state_.placement.TakeWhole(id) : 0;
}

RangeId BlockBacking::TakeCached(const Want& want) {
  if (want.dedicated) return TakeDedicated(want);
  UsableCache cache(state_, want);
  const Arena arena = ArenaFor(want.size);
  if (const RangeId id = cache.Take(arena)) return id;

  const bool cannot_grow = want.refused || want.headroom < LeastBlockFor(want) || AtCountLimit();
  if (const RangeId whole = arena == kLarge || cannot_grow ? cache.FindBest(kWholeBlock) : 0) {
    const Range& block = state_.placement[whole];
    const Bytes slack = (want.size / kWholeBlockSlackDivisor) + state_.traits.granularity;
    const bool snug = arena == kLarge && block.spans_alone() && block.size <= want.size + slack;
    // As a last resort, one that cannot be given back now is divided after all.
    const bool releasable =
        block.spans_alone() && block.list == state_.idle_by_kind[want.kind][kWholeBlock];
    if (snug || (cannot_grow && !releasable)) return cache.Take(kWholeBlock);
  }
  if (want.supplied != 0) {
    return state_.placement.CarveAligned(want.supplied, want.size, want.alignment);
  }
  return cannot_grow ? cache.Take(arena == kSmall ? kLarge : kSmall) : 0;
}

Bytes BlockBacking::LeastBlockFor(const Want& want) const {
  const Bytes padding = SaturatingSub(want.alignment, state_.traits.block_alignment);
  return std::max(AlignUp(want.size + padding, state_.traits.granularity),
                  want.dedicated ? 0 : smallest_);
}

BlockBacking::Shape BlockBacking::ShapeFor(const Want& want) const {
  const Bytes least = LeastBlockFor(want);
  if (want.dedicated) return {kWholeBlock, least};
  const Arena arena = ArenaFor(want.size);
  const Bytes limit = std::min(want.device.budget, OrNoLimit(want.device.total));
  const Bytes floor = state_.traits.scarce ? kSmallArenaBlock : kSmallestBlock;
  Bytes size = std::min(std::clamp(state_.counters.held() / kBlocksInPool, floor, kLargestBlock),
                        std::max(std::bit_floor(limit / kBlocksInPool), 2 * kSmallArenaBlock));
  // Once half of the allowed blocks are used, the rest must go further.
  const bool few_left = 2 * (blocks_.size() + unlisted_ + 1) > most_blocks_;
  if (!few_left && arena == kSmall) size = kSmallArenaBlock;
  if (!few_left && want.size > size / 2 && want.size >= smallest_) return {kWholeBlock, least};
  size = std::min({AlignUp(size, state_.traits.granularity), largest_, want.largest_block});
  return {arena, std::max(size, least)};
}

void BlockBacking::CheckSize(const Want& want) const {
  if (want.size <= largest_) return;
  const bool users = OrNoLimit(limits_.max_size) <= state_.traits.largest_block;
  throw Error(Code::kOutOfRange,
              "the request of " + FormatBytes(want.size) + " is above the maximum block size of " +
                  FormatBytes(largest_) + " (" +
                  (users ? "max_block_size" : state_.traits.largest_block_name) + ")");
}

Status BlockBacking::Supply(Want& want) {
  CheckSize(want);
  Shape shape = ShapeFor(want);
  const Bytes granularity = state_.traits.granularity;
  const Bytes least = LeastBlockFor(want);
  if (AtCountLimit()) {
    if (ReleaseEmpty(1) != 0) return {};
    return Status::OutOfMemory(OrNoLimit(limits_.max_count) <= state_.traits.most_blocks
                                   ? "the pool has as many blocks as max_block_count allows"
                                   : state_.traits.most_blocks_refusal);
  }
  // Only the same heap's blocks make room on the device, but any make room in the budget.
  const Bytes held = state_.counters.held();
  const Bytes room = want.refused ? 0 : std::min(want.headroom, SaturatingSub(most_held_, held));
  const bool over_budget = least > want.headroom && want.device.budget_is_the_limit();
  if (shape.size > room && ReleaseEmpty(shape.size - room, Overshoot::kAllowed,
                                        over_budget ? nullptr : &want.kind) != 0) {
    return {};
  }

  shape.size = std::min(shape.size, AlignDown(want.headroom, granularity));
  if (shape.size < least) return NoRoom(want);
  const Status status = AddBlock(shape, want);
  if (status.ok() || status.kind == Status::Kind::kFailed || shape.size == least) return status;
  want.largest_block = AlignDown(shape.size / 2, granularity);
  return {};
}

Status BlockBacking::AddBlock(Shape shape, Want& want) {
  // Its entry is made first, so that nothing can fail once the driver has given the block.
  std::map<Address, Physical> fresh{{0,
                                     {.form = Physical::Form::kBlock,
                                      .size = shape.size,
                                      .alignment = want.alignment,
                                      .kind = want.kind,
                                      .dedication = want.dedication}}};
  auto entry = fresh.extract(fresh.begin());
  Physical& block = entry.mapped();
  Placement& placement = state_.placement;
  placement.Reserve(1);
  const RangeId id = placement.AddSpan(0, 0, shape.arena, want.kind);

  ++unlisted_;
  const Status status = CallDriver(state_, [&](Provider& provider) {
    if (state_.regions != nullptr) state_.regions->ConformBlock(block);
    if (block.size > largest_) {
      return Status::OutOfMemory("the back end's block is above the maximum block size");
    }
    return provider.Acquire(block);
  });
  --unlisted_;
  if (!status.ok()) {
    placement.RemoveSpan(id);
    return status;
  }
  placement[id].address = entry.key() = block.handle;
  placement[id].size = block.size;
  state_.AddReserved({block.handle, block.size});
  most_held_ = std::max(most_held_, state_.counters.held());
  want.supplied = placement.PutBack(id, state_.idle_by_kind[want.kind][shape.arena]);
  blocks_.insert(std::move(entry));
  return status;
}

Bytes BlockBacking::Trim(Bytes keep, Overshoot overshoot) {
  const Bytes released = ReleaseEmpty(SaturatingSub(state_.counters.held(), keep), overshoot);
  if (released != 0) most_held_ = state_.counters.held();
  return released;
}

std::vector<RangeId> BlockBacking::EmptyBlocks(const MemoryKind* like) const {
  const Placement& placement = state_.placement;
  std::vector<RangeId> empty;
  for (const MemoryKind kind : state_.kinds) {
    if (like != nullptr && state_.traits.heap_of[kind] != state_.traits.heap_of[*like]) continue;
    for (const ListId list : state_.idle_by_kind[kind]) {
      placement.ForEach(list, state_.traits.granularity, [&](RangeId id) {
        if (placement[id].spans_alone()) empty.push_back(id);
      });
    }
  }
  std::ranges::stable_sort(empty, {}, [&](RangeId id) { return placement[id].size; });
  return empty;
}

Bytes BlockBacking::ReleaseEmpty(Bytes wanted, Overshoot overshoot, const MemoryKind* like) {
  const LeaveToRelease leave(state_);
  if (!leave.granted()) return 0;
  Placement& placement = state_.placement;
  std::vector<RangeId> empty = EmptyBlocks(like);

  // Largest first, which takes the fewest calls.
  std::map<Address, Physical> leaving;
  Bytes total = 0;
  for (; total < wanted && !empty.empty(); empty.pop_back()) {
    const Range& range = placement[empty.back()];
    if (overshoot == Overshoot::kNever && total + range.size > wanted) continue;
    total += range.size;
    leaving.insert(blocks_.extract(range.address));
    placement.RemoveSpan(placement.TakeWhole(empty.back()));
  }
  if (total == 0) return 0;
  located_ = {};

  // Counted off first: another thread may take the room as soon as the driver has it back.
  for (const auto& [address, block] : leaving) state_.SubtractReserved({address, block.size});
  Bytes lost = 0;
  size_t gone = 0;
  unlisted_ += leaving.size();
  (void)CallDriver(state_, [&](Provider& provider) {
    for (auto& [address, block] : leaving) {
      const bool released = provider.Release(block).ok();
      gone += released ? 1 : 0;
      lost += released ? 0 : block.size;
    }
    return Status();
  });
  unlisted_ -= gone;
  state_.AddUnreleasable(lost);
  return total - lost;
}

}  // namespace memweir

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

}  // namespace

BlockBacking::~BlockBacking() {
  for (auto& [address, block] : blocks_) (void)state_.provider.Release(block);
}

RangeId BlockBacking::TakeCached(const Want& want) {
  UsableCache cache(state_, want);
  const Arena arena = ArenaFor(want.size);
  if (const RangeId id = cache.Take(arena)) return id;

  const Bytes granularity = state_.traits.granularity;
  const bool cannot_grow = want.refused || want.headroom < AlignUp(want.size, granularity);
  if (const RangeId whole = arena == kLarge || cannot_grow ? cache.FindBest(kWholeBlock) : 0) {
    const Range& block = state_.placement[whole];
    const bool snug = block.size <= want.size + (want.size / kWholeBlockSlackDivisor) + granularity;
    if (snug && arena == kLarge && block.address % want.alignment == 0) {
      return state_.placement.TakeWhole(whole);
    }
    // As a last resort, one that cannot be given back now is divided after all.
    const bool releasable =
        block.list == state_.idle[kWholeBlock] && block.below == 0 && block.above == 0;
    if (cannot_grow && !releasable) return cache.Take(kWholeBlock);
  }
  return cannot_grow ? cache.Take(arena == kSmall ? kLarge : kSmall) : 0;
}

BlockBacking::Shape BlockBacking::ShapeFor(const Want& want) const {
  const Bytes granularity = state_.traits.granularity;
  const Bytes least = AlignUp(want.size, granularity);
  if (ArenaFor(want.size) == kSmall) {
    return {kSmall, want.refused ? least : AlignUp(kSmallArenaBlock, granularity)};
  }
  const Bytes limit = std::min(want.device.budget, want.device.total);
  const Bytes size =
      std::min(std::clamp(state_.counters.held() / kBlocksInPool, kSmallestBlock, kLargestBlock),
               std::max(std::bit_floor(limit / kBlocksInPool), 2 * kSmallArenaBlock));
  if (want.size > size / 2 || want.refused) return {kWholeBlock, least};
  return {kLarge, AlignUp(size, granularity)};
}

Status BlockBacking::Supply(Want& want) {
  Shape shape = ShapeFor(want);
  const Bytes granularity = state_.traits.granularity;
  const Bytes held = state_.counters.held();
  const Bytes room = want.refused ? 0 : std::min(want.headroom, SaturatingSub(most_held_, held));
  if (shape.size > room && ReleaseEmpty(shape.size - room) != 0) return {};

  shape.size = std::min(shape.size, AlignDown(want.headroom, granularity));
  if (shape.size < want.size) return NoRoom(want);
  return AddBlock(shape, want.alignment);
}

Status BlockBacking::AddBlock(Shape shape, Bytes alignment) {
  // Its entry is made first, so that nothing can fail once the driver has given the block.
  std::map<Address, Physical> fresh{
      {0, {.form = Physical::Form::kBlock, .size = shape.size, .alignment = alignment}}};
  auto entry = fresh.extract(fresh.begin());
  Placement& placement = state_.placement;
  placement.Reserve(1);
  const RangeId id = placement.AddSpan(0, shape.size, shape.arena);

  const Status status =
      CallDriver(state_, [&](Provider& provider) { return provider.Acquire(entry.mapped()); });
  if (!status.ok()) {
    placement.RemoveSpan(id);
    return status;
  }
  placement[id].address = entry.key() = entry.mapped().handle;
  placement.PutBack(id, state_.idle[shape.arena]);
  blocks_.insert(std::move(entry));
  state_.counters.reserved.Add(shape.size);
  most_held_ = std::max(most_held_, state_.counters.held());
  return status;
}

Bytes BlockBacking::Trim(Bytes keep, Overshoot overshoot) {
  const Bytes released = ReleaseEmpty(SaturatingSub(state_.counters.held(), keep), overshoot);
  if (released != 0) most_held_ = state_.counters.held();
  return released;
}

Bytes BlockBacking::ReleaseEmpty(Bytes wanted, Overshoot overshoot) {
  Placement& placement = state_.placement;
  std::vector<RangeId> empty;
  for (const ListId list : state_.idle) {
    placement.ForEach(list, state_.traits.granularity, [&](RangeId id) {
      if (placement[id].below == 0 && placement[id].above == 0) empty.push_back(id);
    });
  }
  std::ranges::stable_sort(empty, {}, [&](RangeId id) { return placement[id].size; });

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

  // Counted off first: another thread may take the room as soon as the driver has it back.
  state_.counters.reserved.Subtract(total);
  Bytes lost = 0;
  (void)CallDriver(state_, [&](Provider& provider) {
    for (auto& [address, block] : leaving) {
      if (!provider.Release(block).ok()) lost += block.size;
    }
    return Status();
  });
  state_.counters.AddUnreleasable(lost);
  return total - lost;
}

}  // namespace memweir

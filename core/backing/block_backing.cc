#include "core/backing/block_backing.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/backing/usable_cache.h"

namespace memweir {
namespace {

constexpr Bytes kBlocksInPool = 12;
constexpr Bytes kSmallestBlock = 32 * kMiB;
constexpr Bytes kSmallArenaBlock = 2 * kMiB;
// A cached block of its own serves a request that leaves at most this fraction of it unused.
constexpr Bytes kWholeBlockSlackDivisor = 10;
// A size that is given back and wanted again within this many requests is part of a loop. It may
// use a block of twice its size; and any larger one, once the loop has gone round often enough.
constexpr uint64_t kLongestLoop = 32;
constexpr uint64_t kPatientRounds = 32;

uint64_t OrNoLimit(uint64_t limit) { return limit != 0 ? limit : kNoLimit; }

}  // namespace

BlockBacking::BlockBacking(BackingContext& context, Cache& cache, MemoryFigures& figures,
                           const BlockLimits& limits)
    : Backing(context, cache, figures, {.frees_join_idle = true}),
      limits_(limits),
      smallest_(AlignUp(limits.min_size, context.traits.granularity)),
      largest_(AlignDown(std::min(OrNoLimit(limits.max_size), context.traits.largest_block),
                         context.traits.granularity)),
      most_blocks_(std::min(OrNoLimit(limits.max_count), context.traits.most_blocks)) {
  if (largest_ == 0 || smallest_ > largest_) {
    throw Error(
        Code::kInvalidArgument,
        "the block sizes contradict each other: no multiple of " +
            FormatBytes(context.traits.granularity) + " lies between min_block_size (" +
            FormatBytes(limits.min_size) + ") and max_block_size or the driver's limit (" +
            FormatBytes(std::min(OrNoLimit(limits.max_size), context.traits.largest_block)) + ")");
  }
}

BlockBacking::~BlockBacking() {
  for (auto& [address, block] : blocks_) (void)context_.provider.Release(block);
}

BlockOffset BlockBacking::Locate(Address address) const {
  const Physical*& block = located_[address / kSmallArenaBlock % located_.size()];
  if (block == nullptr || address - block->handle >= block->size) {
    block = &std::prev(blocks_.upper_bound(address))->second;
  }
  return {block, address - block->handle};
}

Pieces BlockBacking::PiecesUnder(const Range& /*range*/, Extent bytes) const {
  const BlockOffset place = Locate(bytes.address);
  const NativeBlock& native = place.block->native;
  const PieceShape shape{.size = place.block->size,
                         .memory_type = native.memory_type,
                         .has_device_address = native.device_address != 0 ? 1U : 0U};
  return {.list = {{.shape = shape, .handle = native.memory}}, .lead = place.offset};
}

void BlockBacking::ForEachHeld(const std::function<void(Extent)>& visit) const {
  for (const auto& [address, block] : blocks_) visit({address, block.size});
}

RangeId BlockBacking::TakeDedicated(const Need& need) {
  RangeId id = need.supplied;
  // A block that was made for one image or buffer serves no other.
  if (id == 0 && need.dedication.size == 0 && !need.overflows) {
    id = UsableCache(placement_, cache_, need).FindBest(kWholeBlock);
    if (id == 0 || placement_[id].size != need.size) return 0;
  }
  return id != 0 && placement_[id].spans_alone() ? placement_.TakeWhole(id) : 0;
}

RangeId BlockBacking::TakeCached(const Need& need) {
  if (need.overflows && !need.dedicated)
    return UsableCache(placement_, cache_, need).Take(kOverflow);
  if (need.dedicated) return TakeDedicated(need);
  UsableCache cache(placement_, cache_, need);
  const Arena arena = ArenaFor(need.size);
  if (const RangeId id = cache.Take(arena)) return id;

  const bool cannot_grow = need.refused || need.headroom < LeastBlockFor(need) || AtCountLimit();
  if (const RangeId whole = arena == kLarge || cannot_grow ? cache.FindBest(kWholeBlock) : 0) {
    const Range& block = placement_[whole];
    const Bytes slack = (need.size / kWholeBlockSlackDivisor) + context_.traits.granularity;
    const bool snug = arena == kLarge && block.spans_alone() && block.size <= need.size + slack;
    // As a last resort, one that cannot be given back now is divided after all.
    const bool releasable =
        block.spans_alone() && block.list == &cache_.idle(need.kind)[kWholeBlock];
    const bool loops =
        arena == kLarge && !snug && block.spans_alone() && SettlesLoop(need, block.size);
    if (snug || loops || (cannot_grow && !releasable)) return cache.Take(kWholeBlock);
  }
  if (need.supplied != 0) {
    return placement_.CarveAligned(need.supplied, need.size, need.alignment);
  }
  return cannot_grow ? cache.Take(arena == kSmall ? kLarge : kSmall) : 0;
}

Bytes BlockBacking::LeastBlockFor(const Need& need) const {
  const Bytes padding = SaturatingSub(need.alignment, context_.traits.block_alignment);
  return std::max(AlignUp(need.size + padding, context_.traits.granularity),
                  need.dedicated ? 0 : smallest_);
}

// Returns the record of a block of this size that was given back a moment ago, or null.
BlockBacking::Released* BlockBacking::JustReleased(Bytes size) {
  for (Released& block : released_) {
    if (block.size != size) continue;
    return figures_.num_allocs - block.at_request <= kLongestLoop ? &block : nullptr;
  }
  return nullptr;
}

void BlockBacking::NoteRelease(Bytes size) {
  Released* block = JustReleased(size);
  if (block == nullptr) {
    std::ranges::rotate(released_, released_.end() - 1);
    block = &(released_.front() = {.size = size});
  }
  block->rounds += block->at_request != figures_.num_allocs ? 1 : 0;
  block->at_request = figures_.num_allocs;
}

// A loop that alternates sizes would otherwise exchange its blocks for ever.
bool BlockBacking::SettlesLoop(const Need& need, Bytes block_size) {
  Released* block = JustReleased(LeastBlockFor(need));
  if (block == nullptr || (block_size / 2 > need.size && block->rounds < kPatientRounds))
    return false;
  block->at_request = figures_.num_allocs;
  return true;
}

BlockBacking::Shape BlockBacking::ShapeFor(const Need& need) const {
  const Bytes least = LeastBlockFor(need);
  if (need.dedicated) return {kWholeBlock, least};
  const Arena arena = ArenaFor(need.size);
  const Bytes limit = std::min(need.device.budget, OrNoLimit(need.device.total));
  const Bytes floor = context_.traits.scarce ? kSmallArenaBlock : kSmallestBlock;
  Bytes size = std::min(std::clamp(held() / kBlocksInPool, floor, kLargestSharedBlock),
                        std::max(std::bit_floor(limit / kBlocksInPool), 2 * kSmallArenaBlock));
  // Once half of the allowed blocks are used, the rest must go further.
  const bool few_left = 2 * (context_.blocks + 1) > most_blocks_;
  if (!few_left && arena == kSmall) size = kSmallArenaBlock;
  if (!few_left && need.size > size / 2 && need.size >= smallest_) return {kWholeBlock, least};
  size = std::min({AlignUp(size, context_.traits.granularity), largest_, need.largest_block});
  return {arena, std::max(size, least)};
}

void BlockBacking::CheckSize(Bytes size) const {
  if (size <= largest_) return;
  const bool users = OrNoLimit(limits_.max_size) <= context_.traits.largest_block;
  throw Error(Code::kOutOfRange,
              "the request of " + FormatBytes(size) + " is above the maximum block size of " +
                  FormatBytes(largest_) + " (" +
                  (users ? "max_block_size" : context_.traits.largest_block_name) + ")");
}

Status BlockBacking::Supply(Need& need) {
  CheckSize(need.size);
  Shape shape = ShapeFor(need);
  const Bytes granularity = context_.traits.granularity;
  const Bytes least = LeastBlockFor(need);
  if (AtCountLimit()) {
    if (ReleaseEmpty(1) != 0) return {};
    const bool users = OrNoLimit(limits_.max_count) <= context_.traits.most_blocks;
    return Status::AtLimit(users ? "max_block_count" : context_.traits.most_blocks_name);
  }
  if (need.overflows) return AddOverflow(need);
  // Only blocks of the same heap of the driver's make room on the device, but any make room in the
  // budget.
  const Bytes room = need.refused ? 0 : std::min(need.headroom, SaturatingSub(most_held_, held()));
  const bool over_budget = least > need.headroom &&
                           context_.driver_heaps.DevicesBudgetIsTheLimit(need.kind, need.device);
  if (shape.size > room && ReleaseEmpty(shape.size - room, Overshoot::kAllowed,
                                        over_budget ? nullptr : &need.kind) != 0) {
    return {};
  }

  shape.size = std::min(shape.size, AlignDown(need.headroom, granularity));
  if (shape.size < least) return NoRoom(need);
  const Status status = AddBlock(shape, need);
  if (status.ok() || status.kind == Status::Kind::kFailed || shape.size == least) return status;
  need.largest_block = AlignDown(shape.size / 2, granularity);
  return {};
}

RangeId BlockBacking::AddRoomForMoves(Need& need, Bytes below) {
  const Bytes size = LeastBlockFor(need);
  if (size >= below || size > std::min(largest_, need.headroom) || AtCountLimit()) return 0;
  const Status status = AddBlock({kLarge, size}, need);
  if (status.kind == Status::Kind::kFailed) throw DriverError(status);
  return status.ok() ? need.supplied : 0;
}

// Small buffers share a block of the host's. Any other has one to itself, which goes when it does.
Status BlockBacking::AddOverflow(Need& need) {
  const Bytes least = LeastBlockFor(need);
  if (least > need.overflow_room) return Status::OverBudget();
  const Bytes shared = AlignDown(std::min({kSmallArenaBlock, need.overflow_room, largest_}),
                                 context_.traits.granularity);
  const AtScopeEnd note([&] { ExpectLeftovers(); });
  return AddBlock({kOverflow, need.dedicated ? least : std::max(least, shared)}, need);
}

Bytes BlockBacking::ReleaseLeftovers() noexcept {
  if (!cache_.detour) return 0;
  Bytes released = 0;
  try {
    cache_.Retire();
    std::vector<RangeId> empty = EmptyBlocks(nullptr);
    std::erase_if(empty, [&](RangeId id) { return placement_[id].origin.arena != kOverflow; });
    released = Release(std::move(empty), kNoLimit, Overshoot::kAllowed);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a later call tries again.
  }
  SetLeftovers(figures_.overflow.current != 0);
  return released;
}

Status BlockBacking::AddBlock(Shape shape, Need& need) {
  DriverHeap& driver_heap = context_.driver_heaps.Of(need.kind);
  if (shape.size > driver_heap.room()) return Status::OverBudget();
  // Its entry is made first, so that nothing can fail once the driver has given the block.
  std::map<Address, Physical> fresh{{0,
                                     {.form = Physical::Form::kBlock,
                                      .size = shape.size,
                                      .alignment = need.alignment,
                                      .kind = need.kind,
                                      .overflow = shape.arena == kOverflow,
                                      .shareable = shareable(),
                                      .dedication = need.dedication}}};
  auto entry = fresh.extract(fresh.begin());
  Physical& block = entry.mapped();
  placement_.Reserve(1);
  const RangeId id = placement_.AddSpan(0, 0, OriginIn(shape.arena, need.kind));

  ++unlisted_;
  ++context_.blocks;
  driver_heap.in_driver_calls += shape.size;
  const Status status = context_.CallDriver([&](Provider& provider) {
    if (context_.regions != nullptr) context_.regions->ConformBlock(block);
    if (block.size > largest_) {
      return Status::OutOfMemory("the back end's block is above max_block_size");
    }
    return provider.Acquire(block);
  });
  --unlisted_;
  driver_heap.in_driver_calls -= shape.size;
  if (!status.ok()) {
    --context_.blocks;
    placement_.RemoveSpan(id);
    return status;
  }
  placement_[id].address = entry.key() = block.handle;
  placement_[id].size = block.size;
  AddReserved({block.handle, block.size}, block.overflow);
  driver_heap.reserved.Add(block.size);
  ++driver_heap.blocks;
  most_held_ = std::max(most_held_, held());
  need.supplied = placement_.PutBack(id, cache_.idle(need.kind)[shape.arena]);
  blocks_.insert(std::move(entry));
  return status;
}

Bytes BlockBacking::Trim(Bytes keep, Overshoot overshoot) {
  const Bytes released = ReleaseEmpty(SaturatingSub(held(), keep), overshoot);
  if (released != 0) most_held_ = held();
  released_ = {};
  return released;
}

std::vector<RangeId> BlockBacking::EmptyBlocks(const MemoryKind* like) const {
  std::vector<RangeId> empty;
  for (const MemoryKind kind : cache_.kinds()) {
    if (like != nullptr &&
        context_.traits.driver_heap_of[kind] != context_.traits.driver_heap_of[*like])
      continue;
    for (const FreeList& list : cache_.idle(kind)) {
      placement_.ForEach(list, context_.traits.granularity, [&](RangeId id) {
        if (placement_[id].spans_alone()) empty.push_back(id);
      });
    }
  }
  std::ranges::stable_sort(empty, {}, [&](RangeId id) { return placement_[id].size; });
  return empty;
}

Bytes BlockBacking::ReleaseEmpty(Bytes wanted, Overshoot overshoot, const MemoryKind* like) {
  return Release(EmptyBlocks(like), wanted, overshoot);
}

Bytes BlockBacking::Release(std::vector<RangeId> empty, Bytes wanted, Overshoot overshoot) {
  const ReleasePermit permit(context_.native_streams);
  if (!permit.granted()) return 0;

  // Largest first, which takes the fewest calls.
  std::map<Address, Physical> leaving;
  Bytes total = 0;
  for (; total < wanted && !empty.empty(); empty.pop_back()) {
    const Range& range = placement_[empty.back()];
    if (overshoot == Overshoot::kNever && total + range.size > wanted) continue;
    total += range.size;
    NoteRelease(range.size);
    leaving.insert(blocks_.extract(range.address));
    placement_.RemoveSpan(placement_.TakeWhole(empty.back()));
  }
  if (total == 0) return 0;
  located_ = {};

  // Counted off first: another thread may take the room as soon as the driver has it back.
  for (const auto& [address, block] : leaving) {
    SubtractReserved({address, block.size}, block.overflow);
    DriverHeap& driver_heap = context_.driver_heaps.Of(block.kind);
    driver_heap.reserved.Subtract(block.size);
    driver_heap.in_driver_calls += block.size;
    --driver_heap.blocks;
  }
  Bytes lost = 0;
  size_t gone = 0;
  unlisted_ += leaving.size();
  (void)context_.CallDriver([&](Provider& provider) {
    for (auto& [address, block] : leaving) {
      const bool released = provider.Release(block).ok();
      gone += released ? 1 : 0;
      lost += released ? 0 : block.size;
    }
    return Status();
  });
  for (const auto& [address, block] : leaving) {
    context_.driver_heaps.Of(block.kind).in_driver_calls -= block.size;
  }
  unlisted_ -= gone;
  context_.blocks -= gone;
  AddUnreleasable(lost);
  return total - lost;
}

}  // namespace memweir

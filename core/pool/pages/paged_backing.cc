#include "core/pool/pages/paged_backing.h"

#include <algorithm>

#include "core/pool/pages/aliasing_stitcher.h"
#include "core/pool/pages/moving_stitcher.h"
#include "core/pool/usable_cache.h"

namespace memweir {
namespace {

// Mapping costs by the page, and a partly used page cannot be stitched: so pages grow with the pool
// and the request, up to a limit.
constexpr Bytes kSmallestPage = 2 * kMiB;
constexpr Bytes kLargestPage = 56 * kMiB;
constexpr Bytes kPagesInPool = 32;
constexpr Bytes kPagesInRequest = 8;

// Growth is preferred while the pool stays within this fraction of the most it has needed.
constexpr Bytes kSlackDivisor = 64;

// A workload that keeps needing new stitches gets memory instead, so that driver calls end. This
// is how many pages it may stitch before that: fewer where they move, since it pays each round.
uint64_t StitchingAllowance(const ProviderTraits& traits, size_t pages_held) {
  return (traits.pages == ProviderTraits::Pages::kAliased ? 16 : 4) * (pages_held + 256);
}

// Up to this size, or a sixteenth of the pool, the small arena grows instead of borrowing.
constexpr Bytes kSmallArenaFloor = 32 * kMiB;
// A smaller request borrows only when it must, since it could pin a large page.
constexpr Bytes kSmallestBorrower = kMiB / 16;

constexpr Bytes kFewestAddresses = 64 * kMiB;
constexpr Bytes kMostAddresses = 1024 * kGiB;

// Returns the bytes whose release failed.
Bytes ReleasePages(Provider& provider, PageTable::Pages& pages) {
  Bytes lost = 0;
  for (auto& [address, page] : pages) {
    if (!provider.Release(page).ok()) lost += page.size;
  }
  return lost;
}

}  // namespace

PagedBacking::PagedBacking(PoolState& state) : state_(state) {
  for (const Arena arena : {kSmall, kLarge}) holes_[arena] = state.placement.NewList();
  if (state.traits.pages == ProviderTraits::Pages::kAliased) {
    stitcher_ = std::make_unique<AliasingStitcher>(state, pages_);
  } else {
    stitcher_ = std::make_unique<MovingStitcher>(state);
  }
}

PagedBacking::~PagedBacking() {
  stitcher_.reset();
  Provider& provider = state_.provider;
  for (const Arena arena : {kSmall, kLarge}) {
    state_.placement.ForEach(state_.idle()[arena], 0, [&](RangeId id) {
      const Range& range = state_.placement[id];
      PageTable::Pages pages = pages_.Extract(range.address, range.size);
      if (provider.Unmap(range.address, range.size).ok()) ReleasePages(provider, pages);
    });
  }
  for (const Extent reservation : reservations_) {
    (void)provider.ReleaseAddresses(reservation.address, reservation.size);
  }
}

Status PagedBacking::Start(const MemoryInfo& device) {
  return AddAddresses(kLarge, kFewestAddresses, kQuantum, device);
}

Status PagedBacking::AddAddresses(Arena arena, Bytes least, Bytes alignment,
                                  const MemoryInfo& device) {
  const Bytes granularity = state_.traits.granularity;
  const Bytes ample = std::min(device.total + (device.total / 4), kMostAddresses);
  least = AlignUp(least, granularity);
  // Its records are made first, so that nothing can fail once the driver has given the addresses.
  std::list<Extent> fresh{{.size = AlignUp(arena == kSmall ? ample / 32 : ample, granularity)}};
  Extent& reservation = fresh.front();
  Placement& placement = state_.placement;
  placement.Reserve(1);
  const RangeId id = placement.AddSpan(0, 0, arena);
  const Status status = CallDriver(state_, [&](Provider& provider) {
    for (;; reservation.size = AlignUp(reservation.size / 8, granularity)) {
      reservation.size = std::max(reservation.size, least);
      const Status step =
          provider.ReserveAddresses(reservation.size, alignment, reservation.address);
      if (step.kind != Status::Kind::kOutOfMemory || reservation.size == least) return step;
    }
  });
  if (!status.ok()) {
    placement.RemoveSpan(id);
    return status;
  }
  placement[id].address = reservation.address;
  placement[id].size = reservation.size;
  placement.PutBack(id, holes_[arena]);
  reservations_.splice(reservations_.end(), fresh);
  return status;
}

RangeId PagedBacking::TakeCached(const Want& want) {
  UsableCache cache(state_, want);
  const Arena arena = ArenaFor(want.size);
  if (const RangeId id = cache.Take(arena)) return id;
  if (arena == kLarge) {
    const RangeId id = cache.Take(kSmall);
    return id != 0 ? id : stitcher_->TakeReady(want);
  }
  const bool cannot_grow = want.refused || want.headroom < state_.traits.granularity;
  const bool grown_enough = small_bytes_ >= std::max(kSmallArenaFloor, state_.counters.held() / 16);
  return cannot_grow || (grown_enough && want.size >= kSmallestBorrower) ? cache.Take(kLarge) : 0;
}

Status PagedBacking::Supply(Want& want) {
  if (stitcher_->BringHome()) return {};
  most_needed_ = std::max(most_needed_, state_.counters.pooled() + want.size);

  std::optional<Part> growth = PlanGrowth(want);
  const Arena arena = ArenaFor(want.size);
  if (!growth) return AddAddresses(arena, want.size, want.alignment, want.device);
  Bytes& size = growth->extent.size;

  const bool can_stitch = arena == kLarge && !want.stitching_failed;
  if (can_stitch && !PrefersGrowth(size, want)) {
    const StitchPlan plan = PlanStitch(state_, pages_, want);
    if (plan.deficit == 0) {
      std::vector<PageRef> pages;
      for (const Extent piece : plan.pieces) pages_.Collect(piece.address, piece.size, pages);
      pages_stitched_ += pages.size();
      want.stitching_failed = !stitcher_->Make(plan, want).ok();
      return {};
    }
    size = std::min(size, AlignUp(plan.deficit, state_.traits.granularity));
  }
  // Without stitching, idle pages can still be exchanged for new ones.
  if (!can_stitch && (size > want.headroom || want.refused) &&
      ReleaseIdle(want.refused ? size : size - want.headroom) != 0) {
    return {};
  }
  if (size > want.headroom) return NoRoom(want);
  growth = can_stitch ? growth : PlanGrowth(want);  // Releasing may have dropped the lock.
  return growth ? Grow(*growth, want) : Status();
}

// The fewest new bytes that make the request fit, counting the cache on both sides of a hole.
std::optional<PagedBacking::Part> PagedBacking::PlanGrowth(const Want& want) const {
  const UsableCache cache(state_, want);
  const Bytes granularity = state_.traits.granularity;
  std::optional<Part> best;
  state_.placement.ForEach(holes_[ArenaFor(want.size)], 0, [&](RangeId id) {
    const Range& hole = state_.placement[id];
    const Address start = AlignUp(cache.ReachBelow(id), want.alignment);
    const Address end = start + want.size;
    if (start >= hole.end() || end <= hole.address || end > cache.ReachAbove(id)) return;
    const Address from = std::max(hole.address, AlignDown(start, granularity));
    const Bytes size = std::min(hole.end(), AlignUp(end, granularity)) - from;
    if (!best || size < best->extent.size) best = Part{id, {from, size}};
  });
  return best;
}

bool PagedBacking::PrefersGrowth(Bytes growth, const Want& want) const {
  if (growth > want.headroom || want.refused) return false;
  return state_.counters.held() + growth <= most_needed_ + (most_needed_ / kSlackDivisor) ||
         pages_stitched_ > StitchingAllowance(state_.traits, pages_.count());
}

Bytes PagedBacking::PageSizeFor(Bytes growth, const Want& want) const {
  const Bytes granularity = state_.traits.granularity;
  // A live page cannot be split later, so a budget means small pages from the start.
  const bool short_of_memory = want.device.budget != kNoLimit || want.refused ||
                               want.headroom - growth < want.device.total / 8;
  if (short_of_memory) return std::max(granularity, kSmallestPage);
  const Bytes scaled = std::max(state_.counters.held() / kPagesInPool, want.size / kPagesInRequest);
  const Bytes largest = std::min(kLargestPage, state_.traits.largest_page);
  return AlignUp(std::clamp(scaled, kSmallestPage, largest), granularity);
}

Status PagedBacking::Grow(const Part& growth, const Want& want) {
  const Extent extent = growth.extent;
  const Bytes page_size = PageSizeFor(extent.size, want);
  PageTable::Pages pages;
  for (Address address = extent.address; address < extent.end(); address += page_size) {
    pages[address].size = std::min(page_size, extent.end() - address);
  }
  std::vector<PageRef> created;
  created.reserve(pages.size());
  // A driver's stream never looks idle, so its cache is where the new pages can merge.
  Stream* keeper = want.stream != nullptr && want.stream->has_open_point() ? want.stream : nullptr;
  if (keeper != nullptr) state_.MakeLists(keeper->cache);
  Placement& placement = state_.placement;
  placement.Reserve(2);
  const RangeId id = placement.Carve(growth.range, extent.address, extent.size);

  Bytes lost = 0;
  const Status status = CallDriver(state_, [&](Provider& provider) {
    Status step;
    for (auto& [address, page] : pages) {
      step = provider.Acquire(page);
      if (!step.ok()) break;
      created.push_back({.handle = page.handle, .size = page.size});
    }
    if (step.ok()) step = provider.Map(extent.address, created);
    if (step.ok()) return step;
    pages.erase(std::next(pages.begin(), std::ssize(created)), pages.end());
    lost = ReleasePages(provider, pages);
    return step;
  });
  const uint8_t arena = placement[id].arena;
  if (status.ok() && keeper != nullptr) {
    keeper->NoteCached(keeper->submitted);
    placement.PutBack(id, keeper->cache[arena], keeper->submitted);
  } else {
    placement.PutBack(id, status.ok() ? state_.idle()[arena] : holes_[arena]);
  }
  state_.AddUnreleasable(lost);
  if (!status.ok()) return status;
  pages_.Insert(pages);
  state_.AddReserved(extent);
  if (arena == kSmall) small_bytes_ += extent.size;
  return status;
}

Bytes PagedBacking::Trim(Bytes keep, Overshoot overshoot) {
  if (state_.counters.held() <= keep) return 0;
  stitcher_->BringHome();
  const Bytes released = ReleaseIdle(SaturatingSub(state_.counters.held(), keep), overshoot);
  if (released != 0) {
    most_needed_ = 0;
    pages_stitched_ = 0;
  }
  return released;
}

Bytes PagedBacking::ReleaseIdle(Bytes wanted, Overshoot overshoot) {
  const LeaveToRelease leave(state_);
  if (!leave.granted()) return 0;
  Placement& placement = state_.placement;
  std::vector<Part> runs;
  for (const Arena arena : {kLarge, kSmall}) {
    placement.ForEach(state_.idle()[arena], state_.traits.granularity, [&](RangeId id) {
      const Address first = pages_.BoundaryAtOrAbove(placement[id].address);
      const Address end = pages_.BoundaryAtOrBelow(placement[id].end());
      if (wanted == 0 || end <= first) return;
      const Address exact = end - std::min(wanted, end - first);
      const Address start = overshoot == Overshoot::kAllowed ? pages_.BoundaryAtOrBelow(exact)
                                                             : pages_.BoundaryAtOrAbove(exact);
      if (start == end) return;
      runs.push_back({id, {start, end - start}});
      wanted = SaturatingSub(wanted, end - start);
    });
  }
  placement.Reserve(2 * runs.size());
  for (Part& run : runs)
    run.range = placement.Carve(run.range, run.extent.address, run.extent.size);
  Bytes released = 0;
  for (const Part& run : runs) released += ReleaseRun(run.range);
  return released;
}

Bytes PagedBacking::ReleaseRun(RangeId run) noexcept {
  Placement& placement = state_.placement;
  const Extent extent{placement[run].address, placement[run].size};
  const uint8_t arena = placement[run].arena;
  if (!stitcher_->UnmapAliases(extent)) {
    placement.PutBack(run, state_.idle()[arena]);
    return 0;
  }
  PageTable::Pages pages = pages_.Extract(extent.address, extent.size);
  // Counted off first: another thread may take the room as soon as the driver has it back.
  state_.SubtractReserved(extent);
  Bytes lost = 0;
  const Status unmapped = CallDriver(state_, [&](Provider& provider) {
    const Status step = provider.Unmap(extent.address, extent.size);
    if (step.ok()) lost = ReleasePages(provider, pages);
    return step;
  });
  if (!unmapped.ok()) {
    pages_.Insert(pages);
    state_.AddReserved(extent);
    placement.PutBack(run, state_.idle()[arena]);
    return 0;
  }
  placement.PutBack(run, holes_[arena]);
  state_.AddUnreleasable(lost);
  if (arena == kSmall) small_bytes_ -= extent.size;
  return extent.size - lost;
}

}  // namespace memweir

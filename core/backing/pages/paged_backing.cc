#include "core/backing/pages/paged_backing.h"

#include <algorithm>

#include "core/backing/usable_cache.h"

namespace memweir {
namespace {

// Up to this size, or a sixteenth of the pool, the small arena grows instead of borrowing.
constexpr Bytes kSmallArenaFloor = 32 * kMiB;
// A smaller request borrows only when it must, since it could pin a large page.
constexpr Bytes kSmallestBorrower = kMiB / 16;

// A review looks at every buffer and hole, so the more there are, the rarer it is.
constexpr uint64_t kBuffersBetweenReviews = 16;
constexpr uint64_t kReviewSpacing = 32;
// An exchange of pages may wait for a stream, so it must concern this part of the heap at least.
constexpr Bytes kWorthExchangingDivisor = 256;

constexpr Bytes kFewestAddresses = 64 * kMiB;

// Whatever is free in these is a leftover.
constexpr std::initializer_list<Arena> kUncachedArenas = {kOverflow, kGrowable};

}  // namespace

PagedBacking::PagedBacking(BackingContext& context, Cache& cache, MemoryFigures& figures)
    : Backing(context, cache, figures, {.stitches = true}),
      policy_(context.traits, figures),
      store_(context, *this, cache) {}

Status PagedBacking::Start(const MemoryInfo& device) {
  return store_.AddAddresses(kLarge, kFewestAddresses, kQuantum, device);
}

RangeId PagedBacking::TakeCached(const Need& need) {
  if (need.overflows_wholly) return overflow_.TakeCached(need);
  UsableCache cache(placement_, cache_, need);
  const Arena arena = ArenaFor(need.size);
  if (const RangeId id = cache.Take(arena)) return id;
  if (arena == kLarge) {
    const RangeId id = cache.Take(kSmall);
    return id != 0 ? id : store_.stitcher().TakeReady(need);
  }
  const bool cannot_grow = need.refused || need.headroom < context_.traits.granularity;
  const bool grown_enough = store_.bytes_in(kSmall) >= std::max(kSmallArenaFloor, held() / 16);
  return cannot_grow || (grown_enough && need.size >= kSmallestBorrower) ? cache.Take(kLarge) : 0;
}

Status PagedBacking::Supply(Need& need) {
  if (need.overflows) return overflow_.Supply(need);
  if (store_.stitcher().BringHome()) return {};
  policy_.NoteMiss(need, counters().pending + cache_.BytesInFlight(need.stream) != 0);

  const Arena arena = ArenaFor(need.size);
  std::optional<RangePart> growth = store_.PlanGrowth(arena, need);
  if (!growth) return store_.AddAddresses(arena, need.size, need.alignment, need.device);
  Bytes& size = growth->extent.size;

  const bool can_stitch = arena == kLarge && !need.stitching_failed;
  if (can_stitch && !policy_.PrefersGrowth(size, need)) {
    const Bytes deficit = TryStitch(need);
    if (deficit == 0) return {};
    size = std::min(size, AlignUp(deficit, context_.traits.granularity));
  }
  // Without stitching, idle pages can still be exchanged for new ones.
  if (!can_stitch && (size > need.headroom || need.refused)) {
    cache_.Retire();
    if (store_.ReleaseIdle({kLarge, kSmall}, need.refused ? size : size - need.headroom) != 0)
      return {};
    // The plan is stale, since memory may have retired, or the lock may have been dropped.
    growth = store_.PlanGrowth(arena, need);
    if (!growth) return {};
  }
  if (growth->extent.size > need.headroom) return NoRoom(need);
  Extent& extent = growth->extent;
  extent.size = std::min({policy_.GrowthFor(extent.size, need),
                          AlignDown(need.headroom, context_.traits.granularity),
                          placement_[growth->range].end() - extent.address});
  return Grow(*growth, need);
}

Bytes PagedBacking::TryStitch(Need& need) {
  StitchPlan plan = PlanStitch(context_, cache_, pages_, need);
  if (plan.deficit != 0 && !std::exchange(need.searches_all_ranges, true)) {
    plan = PlanStitch(context_, cache_, pages_, need);
  }
  if (plan.deficit != 0) return plan.deficit;
  std::vector<PageRef> pages;
  for (const Extent piece : plan.pieces) pages_.Collect(piece.address, piece.size, pages);
  policy_.NoteStitch(pages.size());
  if (IsAtRisk(need.headroom) && ++stitches_since_review_ > stitches_between_reviews_) {
    cache_.review_at = 0;
  }
  need.stitching_failed = !store_.stitcher().Make(plan, need).ok();
  return 0;
}

bool PagedBacking::IsAtRisk(Bytes headroom) const {
  return largest_page_ > policy_.smallest_page() && policy_.IsShort(headroom);
}

uint64_t PagedBacking::NextReview() const {
  return figures_.live_buffers() +
         std::max(kBuffersBetweenReviews, figures_.live_buffers() / kReviewSpacing);
}

bool PagedBacking::Review(const Need& need) {
  if (cache_.review_at != 0) buffers_at_next_review_ = NextReview();
  cache_.review_at = IsAtRisk(need.headroom) ? buffers_at_next_review_ : UINT64_MAX;
  stitches_since_review_ = 0;
  if (!IsAtRisk(need.headroom)) return false;

  PagePolicy::Census census;
  context_.buffers.ForEachLive([&](RangeId id) {
    const Range& range = placement_[id];
    if (range.origin.heap == cache_.heap() &&
        (range.origin.arena == kLarge || range.origin.arena == kStitched)) {
      ++census.buffers;
      census.buffer_bytes += range.size;
    }
  });
  std::vector<Extent> whole_pages;
  const auto count_holes = [&](const FreeList& list) {
    placement_.ForEach(list, 0, [&](RangeId id) {
      const Extent whole = pages_.WholePagesIn({placement_[id].address, placement_[id].size});
      census.stranded += placement_[id].size - whole.size;
      ++census.holes;
      if (whole.size != 0) whole_pages.push_back(whole);
    });
  };
  count_holes(cache_.idle()[kLarge]);
  cache_.ForEachStream([&](const StreamCache& cache) { count_holes(cache.lists[kLarge]); });
  stitches_between_reviews_ = census.holes / kReviewSpacing;
  policy_.Review(census, need);

  Bytes oversized = 0;
  for (const Extent extent : whole_pages) {
    pages_.ForEachRunAbove(policy_.largest_safe_page(), extent,
                           [&](Extent run) { oversized += run.size; });
  }
  return oversized > held() / kWorthExchangingDivisor;
}

void PagedBacking::ReleaseOversized() {
  const ReleasePermit permit(context_.native_streams);
  // A trim since the review has started the policy afresh.
  if (!permit.granted() || policy_.largest_safe_page() == kNoLimit) return;
  std::vector<RangePart> runs;
  placement_.ForEach(cache_.idle()[kLarge], policy_.largest_safe_page(), [&](RangeId id) {
    const Extent whole = pages_.WholePagesIn({placement_[id].address, placement_[id].size});
    pages_.ForEachRunAbove(policy_.largest_safe_page(), whole,
                           [&](Extent run) { runs.push_back({id, run}); });
  });
  // What is left below a run keeps the range's id, so the highest is carved first.
  std::ranges::reverse(runs);
  store_.ReleaseRuns(runs);
}

Status PagedBacking::Grow(const RangePart& growth, const Need& need) {
  const Extent extent = growth.extent;
  const Bytes page_size = policy_.PageSizeFor(need);
  const Status status = store_.Grow(growth, page_size, need.stream);
  if (!status.ok()) return status;
  largest_page_ = std::max(largest_page_, std::min(page_size, extent.size));
  if (IsAtRisk(need.headroom - extent.size)) {
    buffers_at_next_review_ = std::min(buffers_at_next_review_, NextReview());
    cache_.review_at = std::min(cache_.review_at, buffers_at_next_review_);
  }
  return status;
}

Bytes PagedBacking::Trim(Bytes keep, Overshoot overshoot) {
  // A sleeping heap holds nothing, but forgets the pages that it need not bring back.
  if (held() <= keep && !sleep_.asleep()) return 0;
  store_.stitcher().BringHome();
  const Bytes wanted = sleep_.asleep() || keep == 0 ? kNoLimit : SaturatingSub(held(), keep);
  const Bytes released = store_.ReleaseIdle({kLarge, kSmall}, wanted, overshoot);
  if (released != 0) policy_.NoteTrim();
  return released;
}

bool PagedBacking::HasWholePages(const FreeLists& lists) const {
  bool any = false;
  for (const Arena arena : kUncachedArenas) {
    placement_.ForEach(lists[arena], context_.traits.granularity, [&](RangeId id) {
      any = any || pages_.WholePagesIn({placement_[id].address, placement_[id].size}).size != 0;
    });
  }
  return any;
}

bool PagedBacking::MayHaveLeftovers() const {
  if (store_.bytes_in(kOverflow) + store_.bytes_in(kGrowable) == 0) return false;
  bool any = HasWholePages(cache_.idle()) || growables_.LeftoverBytes() != 0;
  // Even a sliver may complete a page once its work has finished.
  cache_.ForEachStream([&](const StreamCache& cache) {
    for (const Arena arena : kUncachedArenas) any = any || !cache.lists[arena].empty();
  });
  return any || counters().pending != 0;
}

Bytes PagedBacking::ReleaseLeftovers() noexcept {
  if (!cache_.detour) return 0;
  cache_.ForEachStream([&](StreamCache& cache) {
    for (const Arena arena : kUncachedArenas) {
      placement_.ForEach(cache.lists[arena], 0, [&](RangeId id) {
        if (!cache.stream.Reached(placement_[id].links.point)) return;
        placement_.PutBack(placement_.TakeWhole(id), cache_.idle()[arena]);
      });
    }
  });
  Bytes released = growables_.ReleaseLeftovers();
  try {
    released += store_.ReleaseIdle(kUncachedArenas, kNoLimit);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a later call tries again.
  }
  if (const ReleasePermit permit(context_.native_streams); permit.granted()) {
    store_.ReleaseOutsizedAddresses(kGrowable);
  }
  SetLeftovers(MayHaveLeftovers());
  return released;
}

void PagedBacking::AfterFree(Stream* /*stream*/, uint64_t /*handle*/) noexcept {
  if (!cache_.detour || residence() != Residence::kAwake || !MayHaveLeftovers()) return;
  context_.native_streams.LookForCaptures();
  if (residence() == Residence::kAwake) ReleaseLeftovers();
}

Bytes PagedBacking::InFlightUnlisted() const noexcept {
  return cache_.detour && !sleep_.asleep() ? growables_.LeftoverBytes() : 0;
}

Pieces PagedBacking::PiecesUnder(const Range& range, Extent bytes) const {
  const Extent unstitched{range.address, range.size};
  Pieces pieces;
  Address next = range.address;
  for (const Extent home :
       range.origin.arena == kStitched ? HomeOf(range.address) : std::span(&unstitched, 1)) {
    const Address start = std::exchange(next, next + home.size);
    const Address from = std::max(start, bytes.address);
    const Address to = std::min(next, bytes.end());
    if (from < to) pages_.AddPieces({home.address + (from - start), to - from}, pieces);
  }
  return pieces;
}

size_t PagedBacking::piece_count() const {
  if (!sleep_.asleep()) return pages_.count();
  size_t count = 0;
  ForEachHeld([&](Extent /*page*/) { ++count; });
  return count;
}

void PagedBacking::ForEachHeld(const std::function<void(Extent)>& visit) const {
  for (const auto& [address, page] : pages_.all()) {
    if (page.acquired()) visit({address, page.size});
  }
}

}  // namespace memweir

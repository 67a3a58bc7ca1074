#include "core/backing/pages/overflow.h"

#include "core/backing/usable_cache.h"

namespace memweir {

RangeId Overflow::TakeCached(const Need& need) {
  const RangeId id = UsableCache(placement_, store_.cache(), need).Take(kOverflow);
  return id != 0 || ArenaFor(need.size) == kSmall ? id : store_.stitcher().TakeReady(need);
}

StitchPlan Overflow::PlanOnDevice(Need need) const {
  need.overflows = false;
  need.searches_all_ranges = true;
  if (ArenaFor(need.size) == kSmall || need.stitching_failed) return {.deficit = need.size};
  return PlanStitch(context_, store_.cache(), store_.pages(), need);
}

Bytes Overflow::Shortfall(const Need& need) const {
  const Bytes granularity = context_.traits.granularity;
  return SaturatingSub(AlignUp(PlanOnDevice(need).deficit, granularity),
                       AlignDown(need.headroom, granularity));
}

Status Overflow::Supply(Need& need) {
  const Bytes granularity = context_.traits.granularity;
  need.searches_all_ranges = true;
  UsableCache(placement_, store_.cache(), need).MergeNeighbours();
  StitchPlan plan = need.overflows_wholly ? StitchPlan() : PlanOnDevice(need);
  const bool can_grow = need.headroom >= granularity && !need.refused && !need.stitching_failed;
  if (plan.deficit != 0 && can_grow) {
    const Bytes size = std::min(AlignUp(plan.deficit, granularity), need.headroom);
    const Status status = GrowAnywhere(kLarge, AlignDown(size, granularity), need);
    if (status.kind == Status::Kind::kFailed) return status;
    need.refused = !status.ok();
    return {};
  }
  if (plan.pieces.empty() && !std::exchange(need.overflows_wholly, true)) return {};
  if (ArenaFor(need.size) == kSmall || need.stitching_failed) return GrowHost(need);

  if (plan.pieces.empty() || plan.deficit != 0) {
    Need rest = need;
    rest.overflows_wholly = true;
    if (!plan.pieces.empty()) rest.size = plan.deficit;
    const StitchPlan on_host =
        PlanStitch(context_, store_.cache(), store_.pages(), rest,
                   plan.pieces.empty() ? StitchStart::kAnywhere : StitchStart::kAtPage);
    if (on_host.deficit != 0) {
      // Where it needs only new pages, they serve it as they lie.
      if (plan.pieces.empty() && on_host.pieces.empty()) return GrowHost(need);
      return GrowAnywhere(kOverflow, AlignUp(on_host.deficit, granularity), need);
    }
    plan.pieces.insert(plan.pieces.end(), on_host.pieces.begin(), on_host.pieces.end());
  }
  need.stitching_failed = !store_.stitcher().Make(plan, need).ok();
  return {};
}

// The pages are stitched, so they can lie anywhere.
Status Overflow::GrowAnywhere(Arena arena, Bytes size, const Need& need) {
  const RangeId hole = placement_.FindThoroughly(store_.unmapped(arena), size, kQuantum);
  if (hole == 0) return store_.AddAddresses(arena, size, kQuantum, need.device);
  return Grow({hole, {placement_[hole].address, size}}, need);
}

Status Overflow::GrowHost(const Need& need) {
  const std::optional<RangePart> growth = store_.PlanGrowth(kOverflow, need);
  if (!growth) return store_.AddAddresses(kOverflow, need.size, need.alignment, need.device);
  return Grow(*growth, need);
}

// The pages have the least size, so that none holds more than is lacking.
Status Overflow::Grow(const RangePart& growth, const Need& need) {
  const bool on_host = placement_[growth.range].origin.arena == kOverflow;
  if (on_host && growth.extent.size > need.overflow_room) return Status::OverBudget();
  // They are leftovers if the request fails after all. This is noted once the lock is back.
  const AtScopeEnd note([&] {
    if (on_host) store_.owner().ExpectLeftovers();
  });
  return store_.Grow(growth, context_.traits.granularity, need.stream);
}

Bytes Overflow::BytesIn(Address stitched) const {
  Bytes bytes = 0;
  for (const Extent piece : store_.stitcher().HomeOf(stitched)) {
    if (store_.pages().At(piece.address).overflow) bytes += piece.size;
  }
  return bytes;
}

}  // namespace memweir

#include "core/pool/pages/aliasing_stitcher.h"

#include <algorithm>
#include <optional>

namespace memweir {
namespace {

// Bounds on what is remembered, for the search's time and the driver's page tables.
constexpr size_t kMostStitches = 1024;
constexpr Bytes kMostMappedPerHeldByte = 64;

Status UnmapAndRelease(Provider& provider, Extent mapping) {
  const Status status = provider.Unmap(mapping.address, mapping.size);
  if (status.ok()) (void)provider.ReleaseAddresses(mapping.address, mapping.size);
  return status;
}

}  // namespace

AliasingStitcher::~AliasingStitcher() {
  for (const Stitch& stitch : stitches_) (void)UnmapAndRelease(state_.provider, stitch.mapping);
}

RangeId AliasingStitcher::TakeReady(const Want& want) {
  std::optional<PieceFinder> finder;
  for (Stitch& stitch : stitches_) {
    if (want.size < stitch.least || want.size > stitch.most || stitch.busy ||
        stitch.address % want.alignment != 0) {
      continue;
    }
    if (!finder) finder.emplace(state_, want);
    stitch.pieces.back().size = want.size - stitch.before_last;
    if (!std::ranges::all_of(stitch.pieces,
                             [&](Extent piece) { return finder->Find(piece) != 0; })) {
      continue;
    }
    state_.placement.Reserve((2 * stitch.pieces.size()) + 1);
    finder->Take(stitch.pieces, stitch.taken);
    stitch.busy = true;
    return state_.placement.AddSpan(stitch.address, want.size, kStitched);
  }
  return 0;
}

Status AliasingStitcher::Make(const StitchPlan& plan, const Want& want) {
  std::vector<PageRef> pages;
  for (const Extent piece : plan.pieces) pages_.Collect(piece.address, piece.size, pages);
  const Extent first = plan.pieces.front();
  const Extent last = plan.pieces.back();
  const Bytes lead = first.address - pages_.BoundaryAtOrBelow(first.address);

  Stitches made(1);
  Stitch& stitch = made.front();
  stitch.mapping.size = TotalSize(pages);
  stitch.most = stitch.mapping.size - lead;
  stitch.least = SaturatingSub(stitch.most, pages.back().size) + 1;
  stitch.pieces = plan.pieces;
  stitch.before_last = want.size - last.size;
  stitch.taken.resize(plan.pieces.size());
  // The first piece may start in the very page that the last one ends in.
  for (const Extent piece : plan.pieces) {
    if (piece.address > last.address) {
      stitch.most = std::min(stitch.most, stitch.before_last + piece.address - last.address);
    }
  }

  PieceFinder(state_, want).Take(stitch.pieces, stitch.taken);
  const Status status = CallDriver(state_, [&](Provider& provider) {
    Extent& mapping = stitch.mapping;
    Status step = provider.ReserveAddresses(mapping.size, want.alignment, mapping.address);
    if (!step.ok()) return step;
    step = provider.Map(mapping.address, pages);
    if (!step.ok()) (void)provider.ReleaseAddresses(mapping.address, mapping.size);
    return step;
  });
  const AtScopeEnd put_back([&] {
    for (const PieceFinder::Taken& piece : stitch.taken) {
      state_.placement.PutBack(piece.id, piece.list, piece.point);
    }
    stitch.busy = false;
  });
  if (!status.ok()) return status;

  stitch.address = stitch.mapping.address + lead;
  stitch.busy = true;
  mapped_ += stitch.mapping.size;
  stitches_.splice(stitches_.end(), made);
  EvictIfTooMany();
  return status;
}

void AliasingStitcher::Unstitch(RangeId id, const Lists& lists, Key stream,
                                uint64_t point) noexcept {
  Placement& placement = state_.placement;
  Stitch& stitch = *std::ranges::find(stitches_, placement[id].address, &Stitch::address);
  for (const PieceFinder::Taken& piece : stitch.taken) {
    placement.PutBack(piece.id, lists[placement[piece.id].arena], point);
  }
  placement.RemoveSpan(id);
  stitch.busy = false;
  stitch.last_stream = stream;
  stitch.last_point = point;
  stitch.last_use = state_.counters.num_allocs;
}

std::span<const Extent> AliasingStitcher::HomeOf(Address stitched) const {
  return std::ranges::find(stitches_, stitched, &Stitch::address)->pieces;
}

void AliasingStitcher::EvictIfTooMany() noexcept {
  const LeaveToRelease leave(state_);
  if (!leave.granted()) return;
  while (stitches_.size() > kMostStitches ||
         mapped_ / kMostMappedPerHeldByte > state_.counters.held()) {
    auto oldest = stitches_.end();
    for (auto stitch = stitches_.begin(); stitch != stitches_.end(); ++stitch) {
      if (stitch->busy || !state_.streams.Reached(stitch->last_stream, stitch->last_point))
        continue;
      if (oldest == stitches_.end() || stitch->last_use < oldest->last_use) oldest = stitch;
    }
    state_.wants_retirement |= oldest == stitches_.end();
    if (oldest == stitches_.end() || !Drop(oldest)) return;
  }
}

bool AliasingStitcher::UnmapAliases(Extent pages) noexcept {
  const auto overlaps = [&](Extent piece) {
    return piece.address < pages.end() && pages.address < piece.end();
  };
  for (;;) {
    const auto stitch = std::ranges::find_if(stitches_, [&](const Stitch& other) {
      return std::ranges::any_of(other.pieces, overlaps);
    });
    if (stitch == stitches_.end()) return true;
    if (stitch->busy || !Drop(stitch)) return false;
  }
}

bool AliasingStitcher::Drop(Stitches::iterator stitch) noexcept {
  stitch->busy = true;
  const Extent mapping = stitch->mapping;
  const Status status =
      CallDriver(state_, [&](Provider& provider) { return UnmapAndRelease(provider, mapping); });
  stitch->busy = false;
  if (!status.ok()) return false;
  mapped_ -= mapping.size;
  stitches_.erase(stitch);
  return true;
}

}  // namespace memweir

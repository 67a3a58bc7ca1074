#include "core/backing/pages/moving_stitcher.h"

#include <algorithm>

namespace memweir {
namespace {

// Each piece splits the process's mappings at both of its addresses, and vm.max_map_count allows
// 65,530 by default. Beyond this, pages are released and created instead.
constexpr size_t kMostPiecesAway = 4096;

Bytes OffsetOf(const std::vector<Extent>& pieces, size_t index) {
  Bytes offset = 0;
  for (size_t i = 0; i < index; ++i) offset += pieces[i].size;
  return offset;
}

}  // namespace

MovingStitcher::~MovingStitcher() {
  for (Stitch& stitch : unused_) (void)MoveHome(context_.provider, stitch);
}

RangeId MovingStitcher::TakeReady(const Need& need) {
  const auto ready = std::ranges::find_if(unused_, [&](const Stitch& stitch) {
    return stitch.mapping.size == AlignUp(need.size, context_.traits.granularity) &&
           stitch.mapping.address % need.alignment == 0 && stitch.away == stitch.pieces.size();
  });
  if (ready == unused_.end()) return 0;
  context_.buffers.placement.Reserve(1);
  live_.splice(live_.begin(), unused_, ready);
  return context_.buffers.placement.AddSpan(ready->mapping.address, need.size,
                                            {.arena = kStitched, .heap = cache_.heap()});
}

Status MovingStitcher::Make(const StitchPlan& plan, const Need& need) {
  size_t away = plan.pieces.size();
  for (const Stitch& stitch : live_) away += stitch.away;
  if (away > kMostPiecesAway) return Status::OutOfMemory("too many pages are away from home");

  std::list<Stitch> made(1);
  Stitch& stitch = made.front();
  stitch.mapping.size = OffsetOf(plan.pieces, plan.pieces.size());
  stitch.pieces = plan.pieces;
  stitch.file = pages_.At(plan.pieces.front().address).file;
  stitch.taken.resize(plan.pieces.size());
  PieceFinder(context_, cache_, need).Take(stitch.pieces, stitch.taken);
  if (context_.buffers.observer != nullptr) {
    for (const Extent piece : stitch.pieces) context_.buffers.observer->Leaving(piece);
  }

  const Status status = context_.CallDriver([&](Provider& provider) {
    Status step =
        provider.ReserveAddresses(stitch.mapping.size, need.alignment, stitch.mapping.address);
    if (!step.ok()) return step;
    Address to = stitch.mapping.address;
    for (const Extent piece : stitch.pieces) {
      step = provider.Move(piece.address, to, stitch.RunAt(piece));
      if (!step.ok()) break;
      to += piece.size;
      ++stitch.away;
    }
    if (!step.ok()) (void)MoveHome(provider, stitch);
    return step;
  });
  if (status.ok() && context_.buffers.observer != nullptr)
    context_.buffers.observer->Arrived(stitch.mapping);
  PutBackThoseAtHome(stitch);
  if (stitch.away != 0) unused_.splice(unused_.begin(), made);
  return status;
}

void MovingStitcher::Unstitch(RangeId id, FreeLists& /*lists*/, Key /*stream*/,
                              uint64_t /*point*/) noexcept {
  const Address address = context_.buffers.placement[id].address;
  unused_.splice(unused_.begin(), live_, std::ranges::find_if(live_, [&](const Stitch& stitch) {
                   return stitch.mapping.address == address;
                 }));
  context_.buffers.placement.RemoveSpan(id);
}

std::span<const Extent> MovingStitcher::HomeOf(Address stitched) const {
  const auto is_it = [&](const Stitch& stitch) { return stitch.mapping.address == stitched; };
  return std::ranges::find_if(live_, is_it)->pieces;
}

bool MovingStitcher::BringHome() {
  if (unused_.empty()) return false;
  std::list<Stitch> returning;
  returning.swap(unused_);
  if (context_.buffers.observer != nullptr) {
    for (const Stitch& stitch : returning) context_.buffers.observer->Leaving(stitch.mapping);
  }
  (void)context_.CallDriver([&](Provider& provider) {
    for (Stitch& stitch : returning) (void)MoveHome(provider, stitch);
    return Status();
  });
  for (Stitch& stitch : returning) PutBackThoseAtHome(stitch);
  const bool any = returning.remove_if([](const Stitch& stitch) { return stitch.away == 0; }) != 0;
  unused_.splice(unused_.end(), returning);
  return any;
}

Status MovingStitcher::MoveHome(Provider& provider, Stitch& stitch) noexcept {
  for (Address end = stitch.mapping.address + OffsetOf(stitch.pieces, stitch.away);
       stitch.away != 0; --stitch.away) {
    const Extent piece = stitch.pieces[stitch.away - 1];
    end -= piece.size;
    const Status status = provider.Move(end, piece.address, stitch.RunAt(piece));
    if (!status.ok()) return status;
  }
  return provider.ReleaseAddresses(stitch.mapping.address, stitch.mapping.size);
}

void MovingStitcher::PutBackThoseAtHome(Stitch& stitch) noexcept {
  for (; stitch.taken.size() > stitch.away; stitch.taken.pop_back()) {
    if (context_.buffers.observer != nullptr)
      context_.buffers.observer->Arrived(stitch.pieces[stitch.taken.size() - 1]);
    context_.buffers.placement.PutBack(stitch.taken.back().id, *stitch.taken.back().list);
  }
}

}  // namespace memweir

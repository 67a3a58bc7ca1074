#include "core/backing/pages/page_store.h"

#include <algorithm>

#include "core/backing/pages/aliasing_stitcher.h"
#include "core/backing/pages/moving_stitcher.h"
#include "core/backing/usable_cache.h"

namespace memweir {
namespace {

constexpr Bytes kMostAddresses = 1024 * kGiB;

// Returns the bytes whose release failed.
Bytes ReleasePages(Provider& provider, PageTable::Pages& pages) {
  Bytes lost = 0;
  for (auto& [address, page] : pages) {
    if (page.acquired() && !provider.Release(page).ok()) lost += page.size;
  }
  return lost;
}

}  // namespace

PageStore::PageStore(BackingContext& context, Backing& owner, Cache& cache)
    : context_(context),
      placement_(context.buffers.placement),
      owner_(owner),
      cache_(cache),
      pages_(context.traits.pages == ProviderTraits::Pages::kAliased) {
  if (pages_.aliased()) {
    stitcher_ = std::make_unique<AliasingStitcher>(context, cache, pages_);
  } else {
    stitcher_ = std::make_unique<MovingStitcher>(context, cache, pages_);
  }
}

PageStore::~PageStore() {
  stitcher_.reset();
  Provider& provider = context_.provider;
  const auto remove = [&](Extent run) {
    PageTable::Pages pages = pages_.Extract(run.address, run.size);
    if (!pages.empty() && pages.begin()->second.acquired() &&
        provider.Unmap(run.address, run.size).ok()) {
      ReleasePages(provider, pages);
    }
  };
  for (const FreeList& list : cache_.idle()) {
    placement_.ForEach(list, 0, [&](RangeId id) {
      const Extent idle{placement_[id].address, placement_[id].size};
      for (Address address = idle.address; address < idle.end();) {
        const Extent rest{address, idle.end() - address};
        const Bytes size = pages_.IsPartlyAsleep(rest) ? pages_.At(address).size : rest.size;
        remove({address, size});
        address += size;
      }
    });
  }
  for (const Extent reservation : reservations_) {
    (void)provider.ReleaseAddresses(reservation.address, reservation.size);
  }
}

Status PageStore::AddAddresses(Arena arena, Bytes least, Bytes alignment,
                               const MemoryInfo& device) {
  const Bytes granularity = context_.traits.granularity;
  const Bytes ample = std::min(device.total + (device.total / 4), kMostAddresses);
  least = AlignUp(least, granularity);
  usual_reservation_ = AlignUp(ample, granularity);
  // Its records are made first, so that nothing can fail once the driver has given the addresses.
  std::list<Extent> fresh{{.size = AlignUp(arena == kSmall ? ample / 32 : ample, granularity)}};
  Extent& reservation = fresh.front();
  placement_.Reserve(1);
  const RangeId id = placement_.AddSpan(0, 0, {.arena = arena, .heap = cache_.heap()});
  const Status status = context_.CallDriver([&](Provider& provider) {
    for (;; reservation.size = AlignUp(reservation.size / 8, granularity)) {
      reservation.size = std::max(reservation.size, least);
      const Status step =
          provider.ReserveAddresses(reservation.size, alignment, reservation.address);
      if (step.kind != Status::Kind::kOutOfMemory || reservation.size == least) return step;
    }
  });
  if (!status.ok()) {
    placement_.RemoveSpan(id);
    return status;
  }
  placement_[id].address = reservation.address;
  placement_[id].size = reservation.size;
  placement_.PutBack(id, unmapped_[arena]);
  reservations_.splice(reservations_.end(), fresh);
  return status;
}

void PageStore::ReleaseOutsizedAddresses(Arena arena) noexcept {
  for (;;) {
    RangeId unused = 0;
    placement_.ForEach(unmapped_[arena], 0, [&](RangeId id) {
      if (placement_[id].size > usual_reservation_ && placement_[id].spans_alone()) unused = id;
    });
    if (unused == 0) return;
    const Extent addresses{placement_[unused].address, placement_[unused].size};
    placement_.RemoveSpan(placement_.TakeWhole(unused));
    reservations_.erase(std::ranges::find(reservations_, addresses.address, &Extent::address));
    (void)context_.CallDriver([&](Provider& provider) {
      return provider.ReleaseAddresses(addresses.address, addresses.size);
    });
  }
}

std::optional<RangePart> PageStore::PlanGrowth(Arena arena, const Need& need) const {
  const UsableCache cache(placement_, cache_, need);
  const Bytes granularity = context_.traits.granularity;
  std::optional<RangePart> best;
  placement_.ForEach(unmapped_[arena], 0, [&](RangeId id) {
    const Range& hole = placement_[id];
    const Address start = AlignUp(cache.ReachBelow(id), need.alignment);
    const Address end = start + need.size;
    if (start >= hole.end() || end <= hole.address || end > cache.ReachAbove(id)) return;
    const Address from = std::max(hole.address, AlignDown(start, granularity));
    const Bytes size = std::min(hole.end(), AlignUp(end, granularity)) - from;
    if (!best || size < best->extent.size) best = RangePart{id, {from, size}};
  });
  return best;
}

Status PageStore::Grow(const RangePart& growth, Bytes page_size, Stream* stream) {
  // The new pages join the stream's cache if its frees go there, since only there can they merge.
  StreamCache* own =
      stream != nullptr && context_.traits.stream_ordered ? owner_.CacheFor(*stream) : nullptr;
  placement_.Reserve(2);
  const RangeId id = placement_.Carve(growth.range, growth.extent.address, growth.extent.size);
  const auto arena = static_cast<Arena>(placement_[id].origin.arena);
  Status status = Status::NoBookkeeping();
  const AtScopeEnd put_back([&] {
    if (status.ok() && own != nullptr) {
      own->Note(own->stream.submitted);
      placement_.PutBack(id, own->lists[arena], own->stream.submitted);
    } else {
      placement_.PutBack(id, status.ok() ? cache_.idle()[arena] : unmapped_[arena]);
    }
  });
  status = AddPages(arena, growth.extent, page_size);
  return status;
}

Status PageStore::AddPages(Arena arena, Extent extent, Bytes page_size) {
  const bool overflow = arena == kOverflow;
  PageTable::Pages pages;
  for (Address address = extent.address; address < extent.end(); address += page_size) {
    pages[address] = {.size = std::min(page_size, extent.end() - address),
                      .overflow = overflow,
                      .file = owner_.file(),
                      .handle = owner_.file() ? address : 0};
  }
  std::vector<PageRef> created;
  created.reserve(pages.size());

  Bytes lost = 0;
  const Status status = context_.CallDriver([&](Provider& provider) {
    Status step;
    for (auto& [address, page] : pages) {
      step = provider.Acquire(page);
      if (!step.ok()) break;
      created.push_back(RefTo(page));
    }
    if (step.ok()) step = provider.Map(extent.address, created);
    if (!step.ok()) lost = ReleasePages(provider, pages);
    return step;
  });
  owner_.AddUnreleasable(lost, overflow);
  if (!status.ok()) return status;
  pages_.Insert(pages);
  owner_.AddReserved(extent, overflow);
  bytes_in_[arena] += extent.size;
  return status;
}

Bytes PageStore::ReleaseIdle(std::initializer_list<Arena> arenas, Bytes wanted,
                             Overshoot overshoot) {
  const ReleasePermit permit(context_.native_streams);
  if (!permit.granted()) return 0;
  const bool awake = owner_.residence() == Residence::kAwake;
  std::vector<RangePart> runs;
  for (const Arena arena : arenas) {
    placement_.ForEach(cache_.idle()[arena], context_.traits.granularity, [&](RangeId id) {
      const Address first = pages_.BoundaryAtOrAbove(placement_[id].address);
      const Address end = pages_.BoundaryAtOrBelow(placement_[id].end());
      if (wanted == 0 || end <= first) return;
      const Address exact = end - std::min(wanted, end - first);
      const Address start = overshoot == Overshoot::kAllowed ? pages_.BoundaryAtOrBelow(exact)
                                                             : pages_.BoundaryAtOrAbove(exact);
      if (start == end || (!awake && pages_.IsPartlyAsleep({start, end - start}))) return;
      runs.push_back({id, {start, end - start}});
      wanted = SaturatingSub(wanted, end - start);
    });
  }
  return ReleaseRuns(runs);
}

Bytes PageStore::ReleaseRuns(std::vector<RangePart>& runs) {
  placement_.Reserve(2 * runs.size());
  for (RangePart& run : runs) {
    run.range = placement_.Carve(run.range, run.extent.address, run.extent.size);
  }
  Bytes released = 0;
  for (const RangePart& run : runs) {
    const auto arena = static_cast<Arena>(placement_[run.range].origin.arena);
    const std::optional<Bytes> gone = RemovePages(arena, run.extent);
    placement_.PutBack(run.range, gone ? unmapped_[arena] : cache_.idle()[arena]);
    released += gone.value_or(0);
  }
  return released;
}

std::optional<Bytes> PageStore::RemovePages(Arena arena, Extent extent) noexcept {
  if (!stitcher_->UnmapAliases(extent)) return std::nullopt;
  const bool overflow = arena == kOverflow;
  const bool resident = pages_.At(extent.address).acquired();
  PageTable::Pages pages = pages_.Extract(extent.address, extent.size);
  // It is counted off first: another thread may take the room as soon as the driver has it back.
  if (resident) owner_.SubtractReserved(extent, overflow);
  Bytes lost = 0;
  const Status unmapped = context_.CallDriver([&](Provider& provider) {
    // The host's pages stay mapped in their sleep, to a file.
    if (!resident && !context_.traits.host_accessible) return Status();
    const Status step = provider.Unmap(extent.address, extent.size);
    if (step.ok()) lost = ReleasePages(provider, pages);
    return step;
  });
  if (!unmapped.ok()) {
    pages_.Insert(pages);
    if (resident) owner_.AddReserved(extent, overflow);
    return std::nullopt;
  }
  owner_.AddUnreleasable(lost, overflow);
  bytes_in_[arena] -= extent.size;
  return resident ? extent.size - lost : 0;
}

}  // namespace memweir

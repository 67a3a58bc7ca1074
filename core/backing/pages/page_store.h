#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "core/backing/pages/stitcher.h"

namespace memweir {

// This is some of a free range, or of an unmapped one.
struct RangePart {
  RangeId range;
  Extent extent;
};

// A heap's addresses and the pages behind them. It obtains and gives back both, and decides
// nothing. Each arena has large reservations of its own. All but the const methods drop the lock.
class PageStore : Immovable {
 public:
  PageStore(BackingContext& context, Backing& owner, Cache& cache);
  ~PageStore();

  [[nodiscard]] BackingContext& context() const { return context_; }
  [[nodiscard]] Backing& owner() const { return owner_; }
  [[nodiscard]] Cache& cache() const { return cache_; }
  [[nodiscard]] Stitcher& stitcher() const { return *stitcher_; }
  [[nodiscard]] const PageTable& pages() const { return pages_; }
  [[nodiscard]] PageTable& pages() { return pages_; }
  [[nodiscard]] FreeList& unmapped(Arena arena) { return unmapped_.at(arena); }
  [[nodiscard]] Bytes bytes_in(Arena arena) const { return bytes_in_.at(arena); }

  Status AddAddresses(Arena arena, Bytes least, Bytes alignment, const MemoryInfo& device);
  // Gives back the reservations that were made larger than usual for one request, and are unused
  // again. The caller has a ReleasePermit.
  void ReleaseOutsizedAddresses(Arena arena) noexcept;

  // Finds the fewest new bytes that make the request fit in an arena, counting the cache on both
  // sides of a hole.
  [[nodiscard]] std::optional<RangePart> PlanGrowth(Arena arena, const Need& need) const;
  // Puts new pages behind unmapped addresses, which become free memory for the stream, or for all.
  Status Grow(const RangePart& growth, Bytes page_size, Stream* stream);

  // These give back the whole pages of idle ranges, and return how much.
  Bytes ReleaseIdle(std::initializer_list<Arena> arenas, Bytes wanted,
                    Overshoot overshoot = Overshoot::kAllowed);
  // The caller has a ReleasePermit. Within one range, the highest run comes first.
  Bytes ReleaseRuns(std::vector<RangePart>& runs);

  // These two are for addresses that the caller has taken. The second returns the bytes that went
  // back, or nothing if the pages had to stay.
  Status AddPages(Arena arena, Extent extent, Bytes page_size);
  std::optional<Bytes> RemovePages(Arena arena, Extent extent) noexcept;

 private:
  BackingContext& context_;
  Placement& placement_;
  Backing& owner_;
  Cache& cache_;
  PageTable pages_;
  std::unique_ptr<Stitcher> stitcher_;
  FreeLists unmapped_;
  std::array<Bytes, kListedArenas> bytes_in_{};
  std::list<Extent> reservations_;
  Bytes usual_reservation_ = 0;
};

}  // namespace memweir

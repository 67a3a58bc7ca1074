#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "core/pool/pages/stitcher.h"

namespace memweir {

// The pool with virtual memory. Each arena has large address reservations, in which placement
// works as in one heap; the unmapped parts are "holes". A request that fits nowhere is stitched
// from idle pages, and the pool grows by what they lack.
class PagedBacking final : public Backing {
 public:
  explicit PagedBacking(PoolState& state);
  ~PagedBacking() override;

  // Reserves the first addresses. If that fails, the pool has to go without virtual memory.
  Status Start(const MemoryInfo& device);

  RangeId TakeCached(const Want& want) override;
  Status Supply(Want& want) override;
  void Unstitch(RangeId id, const Lists& lists, Key stream, uint64_t point) noexcept override {
    stitcher_->Unstitch(id, lists, stream, point);
  }
  Bytes Trim(Bytes keep, Overshoot overshoot) override;

  [[nodiscard]] size_t piece_count() const override { return pages_.count(); }
  void ForEachHeld(const std::function<void(Extent)>& visit) const override {
    for (const auto& [address, page] : pages_.all()) visit({address, page.size});
  }
  [[nodiscard]] std::span<const Extent> HomeOf(Address stitched) const override {
    return stitcher_->HomeOf(stitched);
  }

 private:
  // Some of a free range or of a hole.
  struct Part {
    RangeId range;
    Extent extent;
  };

  Status AddAddresses(Arena arena, Bytes least, Bytes alignment, const MemoryInfo& device);
  [[nodiscard]] std::optional<Part> PlanGrowth(const Want& want) const;
  [[nodiscard]] bool PrefersGrowth(Bytes growth, const Want& want) const;
  [[nodiscard]] Bytes PageSizeFor(Bytes growth, const Want& want) const;
  Status Grow(const Part& growth, const Want& want);
  Bytes ReleaseIdle(Bytes wanted, Overshoot overshoot = Overshoot::kAllowed);
  Bytes ReleaseRun(RangeId run) noexcept;

  PoolState& state_;
  PageTable pages_;
  std::unique_ptr<Stitcher> stitcher_;
  Lists holes_{};
  std::list<Extent> reservations_;
  Bytes small_bytes_ = 0;
  // Both since the last trim.
  Bytes most_needed_ = 0;
  uint64_t pages_stitched_ = 0;
};

}  // namespace memweir

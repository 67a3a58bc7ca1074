#pragma once

#include "core/backing/pages/growables.h"
#include "core/backing/pages/overflow.h"
#include "core/backing/pages/page_policy.h"
#include "core/backing/pages/sleep.h"

namespace memweir {

// A heap with virtual memory. A request that fits nowhere is stitched from idle pages, and the heap
// grows by what they lack.
class PagedBacking final : public Backing {
 public:
  PagedBacking(BackingContext& context, Cache& cache, MemoryFigures& figures);

  // Reserves the first addresses. If that fails, the device has to go without virtual memory.
  Status Start(const MemoryInfo& device);

  RangeId TakeCached(const Need& need) override;
  Status Supply(Need& need) override;
  void Unstitch(RangeId id, FreeLists& lists, Key stream, uint64_t point) noexcept override {
    store_.stitcher().Unstitch(id, lists, stream, point);
  }
  bool TakeWishForProof() override { return store_.stitcher().TakeWishForProof(); }
  Bytes Trim(Bytes keep, Overshoot overshoot) override;
  bool Review(const Need& need) override;
  void ReleaseOversized() override;

  Overflow* overflow() override { return &overflow_; }
  Growables* growables() override { return &growables_; }
  Sleep* sleep() override { return &sleep_; }
  Bytes ReleaseLeftovers() noexcept override;
  void AfterFree(Stream* stream, uint64_t handle) noexcept override;
  [[nodiscard]] Bytes InFlightUnlisted() const noexcept override;

  [[nodiscard]] Pieces PiecesUnder(const Range& range, Extent bytes) const override;
  [[nodiscard]] size_t piece_count() const override;
  void ForEachHeld(const std::function<void(Extent)>& visit) const override;
  void ForEachUsable(const std::function<void(Extent)>& visit) const override {
    ForEachHeld(visit);
    store_.stitcher().ForEachAway(visit);
  }
  [[nodiscard]] std::span<const Extent> HomeOf(Address stitched) const override {
    return store_.stitcher().HomeOf(stitched);
  }

 private:
  // Returns what the idle pages lack, or 0 once it has tried to stitch them.
  Bytes TryStitch(Need& need);
  [[nodiscard]] bool IsAtRisk(Bytes headroom) const;
  [[nodiscard]] uint64_t NextReview() const;
  Status Grow(const RangePart& growth, const Need& need);
  [[nodiscard]] bool HasWholePages(const FreeLists& lists) const;
  [[nodiscard]] bool MayHaveLeftovers() const;

  PagePolicy policy_;
  PageStore store_;
  const PageTable& pages_ = store_.pages();
  Overflow overflow_{store_};
  Growables growables_{store_};
  Sleep sleep_{store_, figures_};
  Bytes largest_page_ = 0;
  uint64_t buffers_at_next_review_ = UINT64_MAX;
  uint64_t stitches_since_review_ = 0;
  uint64_t stitches_between_reviews_ = 0;
};

}  // namespace memweir

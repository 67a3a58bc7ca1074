#pragma once

#include <list>

#include "core/pool/pages/stitcher.h"

namespace memweir {

// For pages that can be mapped twice. A mapping stays after its buffer is freed and costs no
// memory, so the next round's miss finds it and calls no driver.
class AliasingStitcher final : public Stitcher {
 public:
  AliasingStitcher(PoolState& state, const PageTable& pages) : state_(state), pages_(pages) {}
  ~AliasingStitcher() override;

  RangeId TakeReady(const Want& want) override;
  Status Make(const StitchPlan& plan, const Want& want) override;
  void Unstitch(RangeId id, const Lists& lists, Key stream, uint64_t point) noexcept override;
  [[nodiscard]] std::span<const Extent> HomeOf(Address stitched) const override;
  bool BringHome() override { return false; }
  bool UnmapAliases(Extent pages) noexcept override;

 private:
  struct Stitch {
    // A request must reach into the last page. Every use then touches every page, so one idle page
    // proves that no work uses the mapping.
    Bytes least = 0;
    Bytes most = 0;
    bool busy = false;    // Live, or being unmapped.
    Address address = 0;  // Of its first piece.
    Extent mapping;
    std::vector<Extent> pieces;  // The last one's size follows the request.
    Bytes before_last = 0;
    std::vector<PieceFinder::Taken> taken;
    Key last_stream = 0;
    uint64_t last_point = 0;
    uint64_t last_use = 0;
  };
  using Stitches = std::list<Stitch>;

  void EvictIfTooMany() noexcept;
  bool Drop(Stitches::iterator stitch) noexcept;

  PoolState& state_;
  const PageTable& pages_;
  // Oldest first, and searched so: a later stitch never changes what an earlier miss gets.
  Stitches stitches_;
  Bytes mapped_ = 0;
};

}  // namespace memweir

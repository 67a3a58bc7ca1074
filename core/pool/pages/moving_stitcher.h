#pragma once

#include <list>

#include "core/pool/pages/stitcher.h"

namespace memweir {

// For pages that have one address. A free makes no system call, so the pages stay away, where a
// request of the same size finds them, until some other miss or a trim brings them home.
class MovingStitcher final : public Stitcher {
 public:
  explicit MovingStitcher(PoolState& state) : state_(state) {}
  ~MovingStitcher() override;

  RangeId TakeReady(const Want& want) override;
  Status Make(const StitchPlan& plan, const Want& want) override;
  void Unstitch(RangeId id, const Lists& lists, Key stream, uint64_t point) noexcept override;
  [[nodiscard]] std::span<const Extent> HomeOf(Address stitched) const override;
  bool BringHome() override;
  bool UnmapAliases(Extent /*pages*/) noexcept override { return true; }

 private:
  struct Stitch {
    Extent mapping;
    std::vector<Extent> pieces;
    std::vector<PieceFinder::Taken> taken;
    size_t away = 0;  // The first pieces are away; fewer than all after a failed move.
  };

  static Status MoveHome(Provider& provider, Stitch& stitch) noexcept;
  void PutBackThoseAtHome(Stitch& stitch) noexcept;

  PoolState& state_;
  std::list<Stitch> live_;
  std::list<Stitch> unused_;
};

}  // namespace memweir

#pragma once

#include <list>

#include "core/backing/pages/stitcher.h"

namespace memweir {

// This is for pages that have one address. A free makes no system call, so the pages stay away,
// where a request of the same size finds them, until some other miss or a trim brings them home.
class MovingStitcher final : public Stitcher {
 public:
  MovingStitcher(BackingContext& context, const Cache& cache, const PageTable& pages)
      : context_(context), cache_(cache), pages_(pages) {}
  ~MovingStitcher() override;

  RangeId TakeReady(const Need& need) override;
  Status Make(const StitchPlan& plan, const Need& need) override;
  void Unstitch(RangeId id, FreeLists& lists, Key stream, uint64_t point) noexcept override;
  [[nodiscard]] std::span<const Extent> HomeOf(Address stitched) const override;
  void ForEachAway(const std::function<void(Extent)>& visit) const override {
    for (const Stitch& stitch : unused_) visit(stitch.mapping);
  }
  std::vector<StitchMapping*> Mappings() override { return MappingsIn(live_, unused_); }
  bool BringHome() override;
  bool UnmapAliases(Extent /*pages*/) noexcept override { return true; }

 private:
  struct Stitch : StitchMapping {
    std::vector<PieceFinder::Taken> taken;
    size_t away = 0;  // The first pieces are away; fewer than all after a failed move.
    std::shared_ptr<const os::SharedFile> file;

    [[nodiscard]] PageRef RunAt(Extent home) const { return {home.address, home.size, file.get()}; }
  };

  static Status MoveHome(Provider& provider, Stitch& stitch) noexcept;
  void PutBackThoseAtHome(Stitch& stitch) noexcept;

  BackingContext& context_;
  const Cache& cache_;
  const PageTable& pages_;
  std::list<Stitch> live_;
  std::list<Stitch> unused_;
};

}  // namespace memweir

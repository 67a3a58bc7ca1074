#pragma once

#include <map>

#include "core/backing/backing.h"

namespace memweir {

// The pool chooses no larger size for a block that buffers share.
inline constexpr Bytes kLargestSharedBlock = 256 * kMiB;

// A user's limits on blocks. 0 is no limit.
struct BlockLimits {
  Bytes min_size = 0;
  Bytes max_size = 0;
  uint64_t max_count = 0;

  [[nodiscard]] bool any() const { return (min_size | max_size | max_count) != 0; }
};

// A heap without virtual memory. Blocks scale with the heap, a request that would fill much of
// one gets a block of its own, and empty blocks go back only when a new one would raise the peak.
class BlockBacking final : public Backing {
 public:
  // Throws if the limits contradict each other or the device.
  BlockBacking(BackingContext& context, Cache& cache, MemoryFigures& figures,
               const BlockLimits& limits);
  ~BlockBacking() override;

  RangeId TakeCached(const Need& need) override;
  Status Supply(Need& need) override;
  Bytes Trim(Bytes keep, Overshoot overshoot) override;
  Bytes ReleaseLeftovers() noexcept override;
  void AfterFree(Stream* /*stream*/, uint64_t /*handle*/) noexcept override { ReleaseLeftovers(); }
  [[nodiscard]] BlockOffset Locate(Address address) const override;
  [[nodiscard]] Pieces PiecesUnder(const Range& range, Extent bytes) const override;
  void CheckSize(Bytes size) const override;
  RangeId AddRoomForMoves(Need& need, Bytes below) override;
  Bytes TrimDriverHeap(MemoryKind kind, Bytes wanted) override {
    return ReleaseEmpty(wanted, Overshoot::kAllowed, &kind);
  }
  [[nodiscard]] size_t piece_count() const override { return blocks_.size() + unlisted_; }
  void ForEachHeld(const std::function<void(Extent)>& visit) const override;

 private:
  struct Shape {
    Arena arena;
    Bytes size;
  };

  struct Released {
    Bytes size = 0;
    uint64_t at_request = 0;  // The heap had served this many when the size was last in play.
    uint64_t rounds = 0;
  };

  [[nodiscard]] bool AtCountLimit() const { return context_.blocks >= most_blocks_; }
  [[nodiscard]] Bytes LeastBlockFor(const Need& need) const;
  Released* JustReleased(Bytes size);
  void NoteRelease(Bytes size);
  bool SettlesLoop(const Need& need, Bytes block_size);
  [[nodiscard]] Shape ShapeFor(const Need& need) const;
  RangeId TakeDedicated(const Need& need);
  Status AddOverflow(Need& need);
  Status AddBlock(Shape shape, Need& need);
  // Smallest first. With `like`, these two take only blocks of that kind's heap.
  [[nodiscard]] std::vector<RangeId> EmptyBlocks(const MemoryKind* like) const;
  Bytes ReleaseEmpty(Bytes wanted, Overshoot overshoot = Overshoot::kAllowed,
                     const MemoryKind* like = nullptr);
  Bytes Release(std::vector<RangeId> empty, Bytes wanted, Overshoot overshoot);

  BlockLimits limits_;
  Bytes smallest_;
  Bytes largest_;
  uint64_t most_blocks_;
  std::map<Address, Physical> blocks_;
  // Saves Locate the search, whose branches cost more than the rest of a warm request's region.
  mutable std::array<const Physical*, 256> located_{};
  std::array<Released, 16> released_{};  // The latest is first.
  size_t unlisted_ = 0;                  // Blocks in a driver call, or whose release failed.
  Bytes most_held_ = 0;                  // Since the last trim.
};

}  // namespace memweir

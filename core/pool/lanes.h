#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/pool/backing.h"
#include "core/pool/buffers.h"
#include "core/pool/shelf.h"

namespace memweir {

// Lets threads that crowd a pool of pages serve small requests side by side.
//
// A lane owns chunks of the small arena, each fenced off by two empty taken ranges. It is a kind of
// memory to the rest of the pool, so any free finds its way back to it. While lanes are *lent*, the
// pool stands still and each lane is guarded by a lock of its own (device/crowd.h).
//
// Peaks stay exact: the room below each peak is shared out, and a lane refuses what would pass its
// share. Only the pool itself, with the lanes recalled, ever raises a peak.
class Lanes : Immovable {
 public:
  static constexpr size_t kCount = size_t{1} << kLaneBits;
  static constexpr Bytes kLargestRequest = kMiB / 8;
  using Set = uint32_t;  // A bit for each lane.

  Lanes(PoolState& state, Buffers& buffers) : state_(state), buffers_(buffers) {}

  // For a lane that is lent, under its lock alone. They change nothing if they refuse. They are
  // defined in plain_path.h.
  inline Grant TryAllocate(size_t index, Bytes requested, Key stream) noexcept;
  inline bool TryFree(size_t index, BufferKey key, Key stream) noexcept;

  // The rest is under the pool's lock. This opens the lane, and says if it can serve the request.
  bool Prepare(size_t index, Bytes requested);
  // Takes from another lane or from the cache, or else grows, which drops the lock.
  bool AddChunk(size_t index, Backing& backing);
  // After Prepare. It may raise the peaks.
  Grant Allocate(size_t index, Bytes requested, Stream* stream) noexcept;

  Set Lend() noexcept;
  struct Service {
    uint64_t calls = 0;
    int lanes = 0;  // Those that served any.
  };
  Service Recall() noexcept;

  [[nodiscard]] bool any_chunks() const { return !chunks_.empty(); }
  void ClearShelves() noexcept;
  // Gives all chunks back, live buffers and all. Returns whether there were any.
  bool Dissolve() noexcept;

 private:
  // Of one lending.
  struct Tally {
    Bytes active_room = 0;
    Bytes requested_room = 0;
    Bytes largest = 0;
    uint64_t allocs = 0;
    uint64_t frees = 0;
    Key idle_stream = 0;  // The last that was found so. Streams stand still while lanes are lent.
  };
  struct alignas(128) Lane {
    Tally tally;
    MemoryKind kind = 0;
    ListId list = kTaken;
    RangeId scratch = 0;
    Spares spares;
    Shelf shelf;
  };

  ListEditor EditorOf(Lane& lane) noexcept {
    return state_.placement.Edit(lane.list, lane.spares, lane.scratch);
  }
  inline bool IsNullOrIdle(Tally& tally, Key stream) const noexcept;
  inline RangeId Take(Lane& lane, Bytes size) noexcept;
  RangeId ClearShelfAndTake(Lane& lane, Bytes size) noexcept;
  void ClearShelf(Lane& lane) noexcept;
  RangeId TakeEmptyChunk() noexcept;
  bool LittleIsIdle() noexcept;
  RangeId FindRoomForChunk() noexcept;
  RangeId CutChunk(Backing& backing);
  template <class Visitor>
  void ForEachOpen(const Visitor& visit);

  PoolState& state_;
  Buffers& buffers_;
  Set open_ = 0;
  Tally share_;  // What each lane started with when it was last lent.
  std::array<std::unique_ptr<Lane>, kCount> lanes_;
  std::vector<Placement::Fences> chunks_;
};

}  // namespace memweir

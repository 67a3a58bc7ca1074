#pragma once

#include <functional>
#include <span>

#include "core/accounting/failure_tracker.h"
#include "core/backing/backing_context.h"
#include "core/backing/cache.h"
#include "core/provider/exporter.h"

namespace memweir {

// What a request on the slow path needs, and what its search has learnt so far.
struct Need {
  Bytes size = 0;  // It has been rounded.
  Bytes alignment = kQuantum;
  MemoryKind kind = 0;
  bool dedicated = false;
  Dedication dedication;
  Stream* stream = nullptr;  // It is pinned.
  uint64_t stream_handle = 0;
  Bytes headroom = kNoLimit;  // The heap may grow by this much for it.
  MemoryInfo device;
  bool refused = false;  // The driver has refused what the headroom allowed.
  bool stitching_failed = false;
  bool searches_all_ranges = false;  // The largest free ranges were not enough for a stitch.
  Bytes largest_block = kNoLimit;    // This is lowered each time that a block is refused.
  bool overflows = false;            // It may have the host's pages for what the device lacks.
  bool overflows_wholly = false;     // The device has no part of it to give.
  Bytes overflow_room = 0;
  RangeId supplied = 0;  // Supply has just added this block. It is stale once the lock is dropped.

  // True if a range would serve as it is, which is how one that has an object is reused.
  [[nodiscard]] bool IsExactly(const Range& range) const {
    return range.size == size && range.origin.kind == kind &&
           (range.origin.arena == kOverflow) == overflows && range.address % alignment == 0 &&
           (!dedicated || range.spans_alone());
  }
};

// Whether a trim gives back a page or block that takes it below what it should keep.
enum class Overshoot : uint8_t { kAllowed, kNever };

struct BackingTraits {
  // It can join free ranges that are not neighbours. A stream's own cache then serves any request
  // as it is, and need never become idle first.
  bool stitches = false;
  // A stream's free takes in its idle neighbours. In blocks that ties little to the stream, and
  // keeps the block whole; among pages it could tie up the whole cache.
  bool frees_join_idle = false;
  // Freed memory stays in the heap's free lists. If not, AfterFree must follow each free.
  bool keeps_frees = true;
};

class Growables;
class Overflow;
class Sleep;

enum class Residence : uint8_t { kAwake, kChanging, kAsleep };

// How a heap holds physical memory: in pages, in blocks, or in the driver's own pool. Its
// destructor gives all of it back, and runs with no lock held.
class Backing : Immovable {
 public:
  virtual ~Backing() = default;

  [[nodiscard]] const BackingTraits& traits() const { return traits_; }

  // Searches all the cache that the request may use, and keeps the lock. Returns 0 if none fits.
  virtual RangeId TakeCached(const Need& need) = 0;
  // Takes one step towards making TakeCached succeed. Success means "look again".
  virtual Status Supply(Need& need) = 0;
  // Gives back idle memory until the heap holds `keep` or none is left. Returns how much.
  virtual Bytes Trim(Bytes keep, Overshoot overshoot) = 0;

  // These two are called once the cache's `review_at` is reached. The first keeps the lock, and
  // says whether free memory is held in pages that are too large for the heap's present buffers.
  // The second gives back those of them that are idle.
  virtual bool Review(const Need& /*need*/) { return false; }
  virtual void ReleaseOversized() {}

  // These are null unless the memory behind an address can change.
  virtual Overflow* overflow() { return nullptr; }
  virtual Growables* growables() { return nullptr; }
  virtual Sleep* sleep() { return nullptr; }
  // Leftovers are pages that no request will use again: freed overflow, and what a growable buffer
  // has let go. This gives back those that no work uses, and returns how much.
  virtual Bytes ReleaseLeftovers() noexcept { return 0; }

  // Sends requests to the slow path, until ReleaseLeftovers finds that none can be left.
  void ExpectLeftovers() noexcept { cache_.detour = true; }

  // All memory that it obtains from now on can be exported. On the host it lies in the file.
  void SetShareable(bool shareable, std::shared_ptr<const os::SharedFile> file) noexcept;
  [[nodiscard]] bool shareable() const { return shareable_; }
  [[nodiscard]] const std::shared_ptr<const os::SharedFile>& file() const { return file_; }
  // Returns what lies under some bytes of a taken range.
  [[nodiscard]] virtual Pieces PiecesUnder(const Range& /*range*/, Extent /*bytes*/) const {
    return {};
  }
  // This process is a forked child, and the memory is still the parent's.
  void MarkInherited() noexcept;
  [[nodiscard]] bool inherited() const { return inherited_; }

  [[nodiscard]] Residence residence() const { return residence_; }
  void SetResidence(Residence residence) noexcept;

  // Frees a kStitched range into some lists. Its stream, or none, is done with it at `point`.
  virtual void Unstitch(RangeId /*id*/, FreeLists& /*lists*/, Key /*stream*/,
                        uint64_t /*point*/) noexcept {}
  // Returns the home addresses of an active kStitched range. They may be longer than it is.
  [[nodiscard]] virtual std::span<const Extent> HomeOf(Address /*stitched*/) const { return {}; }
  // True once, after unused mappings have had to stay because their streams were not asked.
  virtual bool TakeWishForProof() { return false; }
  // Returns the block under a taken range's address. It stays for as long as the range does.
  [[nodiscard]] virtual BlockOffset Locate(Address /*address*/) const { return {}; }
  // Throws for a size that is above a limit on blocks.
  virtual void CheckSize(Bytes /*size*/) const {}
  // Adds a block for buffers to move into, as small as holds `need` and smaller than `below`.
  // Returns its one free range, or 0 if a limit or the driver refuses. It drops the lock.
  virtual RangeId AddRoomForMoves(Need& /*need*/, Bytes /*below*/) { return 0; }
  // Gives back empty blocks in one kind's heap of the driver's. Returns how much.
  virtual Bytes TrimDriverHeap(MemoryKind /*kind*/, Bytes /*wanted*/) { return 0; }
  // Counts its blocks or pages.
  [[nodiscard]] virtual size_t piece_count() const = 0;
  // Visits them at their home addresses, unless the driver keeps the cache.
  virtual void ForEachHeld(const std::function<void(Extent)>& /*visit*/) const {}
  // Visits them wherever they can be reached, which for a page that has moved is not its home.
  virtual void ForEachUsable(const std::function<void(Extent)>& visit) const { ForEachHeld(visit); }

  // The rest is for a backing with memory outside its free lists, as where the driver keeps part of
  // the cache. All but the const ones and Reconcile may drop the lock.

  // Supplies an admitted request without the slow path's survey of the device, if it can.
  virtual bool SupplyAtOnce(Need& /*need*/) { return false; }
  // The stream, which may be null, is pinned.
  virtual void AfterFree(Stream* /*stream*/, uint64_t /*handle*/) noexcept {}
  // Brings the reserved bytes and the ledger up to date.
  virtual void UpdateFigures() noexcept {}
  // Takes what it needs from a new sample of the device.
  virtual void Reconcile(MemoryInfo& /*device*/) noexcept {}
  // Returns the cached bytes that are in no free list, and that work may still use.
  [[nodiscard]] virtual Bytes InFlightUnlisted() const noexcept { return 0; }
  [[nodiscard]] virtual std::optional<PoolSample> SampleForFailure(
      const MemoryInfo& /*device*/) const {
    return PoolSample{.reserved = counters().held(), .used = counters().pooled()};
  }

  // Returns the cache that the stream's frees go to now, or null.
  StreamCache* CacheFor(Stream& stream) {
    return cache_.ForFreeOn(stream, !stream.idle(), context_.streams.size() == 1);
  }

  // These change the reserved bytes of the heap and the device. Address 0 is unknown.
  void AddReserved(Extent memory, bool overflow = false) noexcept;
  void SubtractReserved(Extent memory, bool overflow = false) noexcept;
  // Memory whose release failed stays charged, and is never given out again.
  void AddUnreleasable(Bytes size, bool overflow = false) noexcept;

 protected:
  Backing(BackingContext& context, Cache& cache, MemoryFigures& figures, BackingTraits traits)
      : context_(context),
        placement_(context.buffers.placement),
        cache_(cache),
        figures_(figures),
        traits_(traits) {}

  [[nodiscard]] const Counters& counters() const { return context_.buffers.counters; }
  [[nodiscard]] Bytes held() const { return figures_.on_device(); }
  [[nodiscard]] Origin OriginIn(Arena arena, MemoryKind kind = 0) const {
    return {.arena = arena, .kind = kind, .heap = cache_.heap()};
  }

  // Opens the fast path again, unless anything still calls for the slow one.
  void SetLeftovers(bool possible) noexcept {
    cache_.detour = possible || residence_ != Residence::kAwake || inherited_;
  }

  BackingContext& context_;
  Placement& placement_;
  Cache& cache_;
  MemoryFigures& figures_;

 private:
  BackingTraits traits_;
  Residence residence_ = Residence::kAwake;
  bool shareable_ = false;
  bool inherited_ = false;
  std::shared_ptr<const os::SharedFile> file_;
};

inline Status NoRoom(const Need& need) {
  return need.device.budget_is_the_limit() ? Status::OverBudget() : Status::OutOfMemory("");
}

}  // namespace memweir

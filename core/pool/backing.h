#pragma once

#include <functional>
#include <span>

#include "core/pool/pool_state.h"

namespace memweir {

// A request that the warm path could not serve.
struct Want {
  Bytes size = 0;  // Rounded.
  Bytes alignment = kQuantum;
  MemoryKind kind = 0;
  bool dedicated = false;
  Dedication dedication;
  const Lists* own = nullptr;  // Its stream's cache, if it has one.
  Stream* stream = nullptr;    // Pinned.
  uint64_t stream_handle = 0;
  Bytes headroom = kNoLimit;  // How much the pool may grow for it.
  MemoryInfo device;
  bool refused = false;  // The driver has refused what the headroom allowed.
  bool stitching_failed = false;
  Bytes largest_block = kNoLimit;  // Lowered each time that a block is refused.
  RangeId supplied = 0;  // The block that Supply has just added, until the lock is next dropped.
};

// Whether a trim gives back a page or block that takes it below what it should keep.
enum class Overshoot : uint8_t { kAllowed, kNever };

// How a pool holds physical memory: in pages or in blocks. Its destructor gives all of it back, and
// runs with no lock held.
class Backing : Immovable {
 public:
  virtual ~Backing() = default;

  // Searches all the cache that the request may use, without dropping the lock. 0 if none fits.
  virtual RangeId TakeCached(const Want& want) = 0;

  // One step towards making TakeCached succeed. Success means "look again".
  virtual Status Supply(Want& want) = 0;

  // Frees a kStitched range into the lists of a stream, or of none, that is done with it at
  // `point`.
  virtual void Unstitch(RangeId id, const Lists& lists, Key stream, uint64_t point) noexcept = 0;

  // Gives back idle memory until `keep` is held or none is left. Returns how much.
  virtual Bytes Trim(Bytes keep, Overshoot overshoot) = 0;

  // The block under a taken range's address. It stays for as long as the range does.
  [[nodiscard]] virtual BlockOffset Locate(Address /*address*/) const { return {}; }
  // Its blocks or pages.
  [[nodiscard]] virtual size_t piece_count() const = 0;
  // Visits them at their home addresses, unless the driver keeps the cache.
  virtual void ForEachHeld(const std::function<void(Extent)>& /*visit*/) const {}
  // The home addresses of an active kStitched range, in order. They may be longer than it is.
  [[nodiscard]] virtual std::span<const Extent> HomeOf(Address /*stitched*/) const { return {}; }
};

inline Status NoRoom(const Want& want) {
  return want.device.budget_is_the_limit() ? Status::OverBudget() : Status::OutOfMemory("");
}

}  // namespace memweir

#pragma once

#include <memory>
#include <vector>

#include "core/accounting/holders.h"
#include "core/pool/address_index.h"
#include "core/pool/pool_state.h"

namespace memweir {

// A buffer's generation above its range's id.
using BufferKey = uint64_t;
inline constexpr uint64_t kGenerationMask = (uint64_t{1} << (kKeyBits - kRangeIdBits)) - 1;

struct Grant {
  BufferKey key = 0;
  Address address = 0;
};

// What few buffers need, kept out of the record that all have.
struct Extras {
  std::vector<Key> uses;  // Further streams.
  std::unique_ptr<Foreign> adopted;
  bool read_only = false;
  bool host_accessible = false;
  // Once freed: the streams that it waits for, and the one whose cache it then goes to.
  uint32_t waits = 0;
  Key home = 0;
  uint64_t home_point = 0;
};

// Turns taken ranges into buffers and back, and keeps every figure that this changes.
// A buffer is live from Begin to End, and active from Begin to Deactivate.
class Buffers {
 public:
  // Generations count on from `first_generation`, so that a former device's handles stay stale.
  Buffers(PoolState& state, uint64_t first_generation)
      : state_(state), addresses_(state.placement), first_generation_(first_generation) {}

  Accounts& accounts() { return accounts_; }
  [[nodiscard]] const Accounts& accounts() const { return accounts_; }
  Holders& holders() { return holders_; }
  [[nodiscard]] uint64_t next_generation() const {
    return first_generation_ + state_.counters.num_allocs;
  }

  // Both throw unless there is such a live buffer.
  [[nodiscard]] RangeId ByKey(BufferKey key) const {
    const auto id = static_cast<RangeId>(key & ((1U << kRangeIdBits) - 1));
    if (id >= state_.placement.record_count() ||
        state_.placement[id].generation != key >> kRangeIdBits) [[unlikely]] {
      ThrowStale();
    }
    return id;
  }
  RangeId ByAddress(Address address);

  static Bytes ActiveBytes(const Range& range) {
    return range.arena == kWrapped ? range.tenant.requested : RoundRequest(range.tenant.requested);
  }

  Grant Begin(RangeId id, Bytes requested, Stream* stream, HolderId holder) noexcept {
    Counters& counters = state_.counters;
    Range& range = state_.placement[id];
    const uint64_t generation = next_generation() & kGenerationMask;
    range.generation = static_cast<uint32_t>(generation);
    range.tenant = {.requested = requested, .holder = holder};
    if (stream != nullptr) {
      range.tenant.stream = static_cast<uint32_t>(stream->key);
      stream->inherited = stream->newest_cached;
    }
    const Bytes active = ActiveBytes(range);
    ++counters.num_allocs;
    counters.requested.Add(requested);
    counters.active.Add(active);
    counters.largest_allocation = std::max(counters.largest_allocation, active);
    counters.recently_needed = std::max(counters.recently_needed, counters.pooled());
    if (holder != 0) BeginHeld(range);
    if (addresses_.built()) addresses_.Add(id);
    return {.key = (generation << kRangeIdBits) | id, .address = range.address};
  }

  void End(RangeId id) noexcept {
    Range& range = state_.placement[id];
    range.generation = Range::kNoBuffer;
    ++state_.counters.num_frees;
    state_.counters.requested.Subtract(range.tenant.requested);
    if (range.tenant.holder != 0) EndHeld(range);
    if (addresses_.built()) addresses_.Remove(id);
  }

  void Deactivate(RangeId id) noexcept {
    const Range& range = state_.placement[id];
    state_.counters.active.Subtract(ActiveBytes(range));
    if (range.tenant.holder != 0) DeactivateHeld(range);
    if (range.tenant.extras != 0) DropExtras(range);
  }

  // Marks the time between End and Deactivate, where that is not at once.
  void SetPending(RangeId id, bool pending) noexcept;

  // After ReserveExtras, the next ExtrasOf cannot fail. It makes them if the buffer has none.
  void ReserveExtras();
  Extras& ExtrasOf(RangeId id);

 private:
  [[noreturn]] static void ThrowStale();
  void BeginHeld(const Range& range) noexcept;
  void EndHeld(const Range& range) noexcept;
  void DeactivateHeld(const Range& range) noexcept;
  void DropExtras(const Range& range) noexcept;

  PoolState& state_;
  AddressIndex addresses_;
  uint64_t first_generation_;
  Accounts accounts_;
  Holders holders_;
  std::vector<Extras> extras_;
  std::vector<uint32_t> vacant_extras_;
};

}  // namespace memweir

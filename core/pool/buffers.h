#pragma once

#include <memory>
#include <vector>

#include "core/accounting/holders.h"
#include "core/pool/address_index.h"
#include "core/pool/pool_state.h"

namespace memweir {

// A buffer's generation above its range's id.
using BufferKey = uint64_t;
inline constexpr unsigned kGenerationBits = kKeyBits - kRangeIdBits;

// A generation with its top bit set names the lane that served it (lanes.h), so that a free knows
// which lock to take before it reads any record.
inline constexpr unsigned kLaneBits = 4;
inline constexpr uint64_t kGenerationMask = (uint64_t{1} << (kGenerationBits - 1)) - 1;

constexpr uint32_t GenerationInLane(size_t lane, uint64_t serial) {
  return static_cast<uint32_t>((kGenerationMask + 1) | ((serial << kLaneBits) & kGenerationMask) |
                               lane);
}

// 2^kLaneBits if it names none.
constexpr size_t LaneOf(BufferKey key) {
  constexpr size_t kNone = size_t{1} << kLaneBits;
  return key >> kRangeIdBits > kGenerationMask ? (key >> kRangeIdBits) % kNone : kNone;
}

struct Grant {
  BufferKey key = 0;
  Address address = 0;

  explicit operator bool() const { return key != 0; }
};

// What few buffers need, kept out of the record that all have.
struct Extras {
  std::vector<Key> uses;  // Further streams.
  uint64_t references = 1;
  uint64_t holds = 0;  // By crops, and by calls that have dropped the lock.
  uint64_t mappings = 0;
  uint64_t mappings_in_family = 0;  // Of a root and its crops together.
  RangeId owner = 0;                // A crop's root.
  bool exported = false;
  bool syncing = false;
  // What earlier frees asked for, until the last.
  bool was_shared = false;
  bool after_all_work = false;
  bool reclaim = false;

  uint64_t object = 0;  // The driver's, for this buffer alone.
  bool unmappable = false;
  std::unique_ptr<Foreign> adopted;
  std::unique_ptr<Import> import;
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
      : state_(state), addresses_(state.placement), next_generation_(first_generation) {}

  Accounts& accounts() { return accounts_; }
  [[nodiscard]] const Accounts& accounts() const { return accounts_; }
  Holders& holders() { return holders_; }
  [[nodiscard]] uint64_t next_generation() const { return next_generation_; }
  // Then it must be shown every buffer that comes or goes.
  [[nodiscard]] bool watched() const { return state_.watcher != nullptr; }

  void SkipGenerations(uint64_t count) { next_generation_ += count; }

  // 0 unless there is such a live buffer.
  [[nodiscard]] static RangeId Find(const Placement& placement, BufferKey key) {
    const auto id = static_cast<RangeId>(key & ((1U << kRangeIdBits) - 1));
    if (Rarely(id >= placement.record_count())) return 0;
    return Rarely(placement[id].generation != key >> kRangeIdBits) ? 0 : id;
  }
  // Both throw unless there is one.
  [[nodiscard]] RangeId ByKey(BufferKey key) const {
    const RangeId id = Find(state_.placement, key);
    if (id == 0) [[unlikely]] {
      ThrowStale();
    }
    return id;
  }
  RangeId ByAddress(Address address);
  [[nodiscard]] bool indexed() const { return addresses_.built(); }

  static BufferKey KeyOf(const Range& range, RangeId id) {
    return (BufferKey{range.generation} << kRangeIdBits) | id;
  }

  // Gives a taken range a handle. By itself, that is all a crop needs.
  BufferKey Name(Range& range, RangeId id, Bytes requested, HolderId holder,
                 uint32_t stream) noexcept {
    range.generation = static_cast<uint32_t>(next_generation_++ & kGenerationMask);
    range.tenant = {.requested = requested, .holder = holder, .stream = stream};
    return KeyOf(range, id);
  }

  [[gnu::always_inline]] Grant Begin(RangeId id, Bytes requested, Stream* stream,
                                     HolderId holder) noexcept {
    Range& range = state_.placement[id];
    const BufferKey key = Name(range, id, requested, holder,
                               stream != nullptr ? static_cast<uint32_t>(stream->key) : 0);
    if (stream != nullptr) stream->inherited = stream->newest_cached;
    state_.counters.CountBegun(requested, range.size);
    if (holder != 0) BeginHeld(range);
    ShowBegun(id);
    return {.key = key, .address = range.address};
  }

  [[gnu::always_inline]] void End(RangeId id) noexcept {
    Range& range = state_.placement[id];
    range.generation = Range::kNoBuffer;
    state_.counters.CountEnded(range.tenant.requested);
    if (range.tenant.holder != 0) EndHeld(range);
    if (indexed()) addresses_.Remove(id);
    if (Rarely(watched())) state_.watcher->Ended(id);
  }

  [[gnu::always_inline]] void Deactivate(RangeId id) noexcept {
    if (Rarely(watched())) state_.watcher->Deactivated(id);
    const Range& range = state_.placement[id];
    state_.counters.active.Subtract(range.size);
    if (range.tenant.holder != 0) DeactivateHeld(range);
    if (range.tenant.extras != 0) DropExtras(range);
  }

  // Tell the index and the watcher, for a plain call that does the rest by itself.
  void ShowBegun(RangeId id) noexcept {
    if (Rarely(indexed())) addresses_.Add(id);
    if (Rarely(watched())) state_.watcher->Began(id);
  }
  void ShowEndedAndDeactivated(RangeId id) noexcept {
    if (Rarely(indexed())) addresses_.Remove(id);
    if (Rarely(watched())) state_.watcher->EndedAndDeactivated(id);
  }

  // Marks the time between End and Deactivate, where that is not at once.
  void SetPending(RangeId id, bool pending) noexcept;

  // After ReserveExtras, the next ExtrasOf cannot fail. It makes them if the buffer has none.
  void ReserveExtras();
  Extras& ExtrasOf(RangeId id);
  void DropExtras(const Range& range) noexcept;

 private:
  [[noreturn]] static void ThrowStale();
  void BeginHeld(const Range& range) noexcept;
  void EndHeld(const Range& range) noexcept;
  void DeactivateHeld(const Range& range) noexcept;

  PoolState& state_;
  AddressIndex addresses_;
  uint64_t next_generation_;
  Accounts accounts_;
  Holders holders_;
  std::vector<Extras> extras_;
  std::vector<uint32_t> vacant_extras_;
};

}  // namespace memweir

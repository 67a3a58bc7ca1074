#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "core/accounting/holders.h"
#include "core/buffer/address_index.h"
#include "core/buffer/observer.h"
#include "core/provider/object.h"
#include "core/provider/physical.h"
#include "core/stream/work.h"

namespace memweir {

// A buffer's generation above its range's id.
using BufferKey = uint64_t;
inline constexpr uint64_t kGenerationMask = (uint64_t{1} << (kKeyBits - kRangeIdBits)) - 1;

struct Grant {
  BufferKey key = 0;
  Address address = 0;

  explicit operator bool() const { return key != 0; }
};

using Secret = std::array<std::byte, 16>;

// Lets a process that knows the secret open a buffer, once this work has finished.
struct Offer {
  Secret secret{};
  Work work;
};

// Few buffers need these, so they are kept out of the record that all have.
struct Extras {
  std::vector<Key> uses;  // These streams use it besides its own.
  uint64_t references = 1;
  uint64_t holds = 0;  // Crops have these, and so do calls that have dropped the lock.
  uint64_t mappings = 0;
  uint64_t mappings_in_family = 0;  // This counts those of a root and its crops together.
  RangeId owner = 0;                // For a crop, this is its root.
  bool exported = false;
  bool syncing = false;
  // These remember what earlier frees asked for, until the last.
  bool was_shared = false;
  bool after_all_work = false;
  bool reclaim = false;

  bool asleep = false;
  bool resizing = false;
  Bytes overflow = 0;  // So much of it lies in the host's memory.
  DriverObject object;
  bool unmappable = false;
  bool moving = false;       // A move is proposed, and the CPU has had no way to write it since.
  uint8_t move_tries = 0;    // These count within one round of passes.
  Bytes move_alignment = 0;  // It is 0 unless the buffer is movable.
  std::unique_ptr<ObjectRecipe> recipe;
  // On an in_order stream, work up to this point may still use its bytes for a former buffer.
  uint64_t inherited = 0;
  std::unique_ptr<Foreign> adopted;
  std::unique_ptr<Import> import;
  std::unique_ptr<Offer> offer;
  bool imported = false;  // It is another process's memory.
  bool read_only = false;
  bool host_accessible = false;
  // Once freed, it waits for so many streams and leases, and then goes to the cache of this one.
  uint32_t waits = 0;
  Key cache_stream = 0;
  uint64_t cache_point = 0;
};

// Turns taken ranges into buffers and back, and keeps every figure that this changes: those of the
// device, the heap, the accounts and the holder. A buffer is live from Begin to End, and active
// from Begin to Deactivate.
class BufferTable {
 public:
  // Generations count on from `first_generation`, so that a former device's handles stay stale.
  BufferTable(std::pmr::memory_resource* bookkeeping, os::DeviceLock& lock,
              uint64_t first_generation)
      : placement(bookkeeping), next_generation_(first_generation), lock_(lock) {}

  Placement placement;
  Counters counters;
  Accounts accounts;
  Holders holders;
  Observer* observer = nullptr;  // It is set only while the device is recorded or checked.
  std::map<RangeId, uint32_t>
      lent;  // This counts the leases that other processes have on each root.

  [[nodiscard]] uint32_t LeasesOn(RangeId id) const {
    const auto found = lent.find(id);
    return found != lent.end() ? found->second : 0;
  }

  [[nodiscard]] uint64_t next_generation() const { return next_generation_; }

  [[nodiscard, gnu::always_inline]] bool IsLive(BufferKey key) const {
    return !Rarely(IdIn(key) >= placement.record_count()) &&
           !Rarely(placement[IdIn(key)].generation != key >> kRangeIdBits);
  }
  // Both throw unless there is such a live buffer.
  [[nodiscard, gnu::always_inline]] RangeId ByKey(BufferKey key) const {
    if (Rarely(!IsLive(key))) ThrowStale();
    return IdIn(key);
  }
  [[gnu::always_inline]] RangeId ByAddress(Address address) {
    const RangeId id = addresses_.Find(placement, address);
    if (Rarely(id == 0)) ThrowUnknown(address);
    return id;
  }

  [[nodiscard]] BufferKey KeyOf(RangeId id) const {
    return (BufferKey{placement[id].generation} << kRangeIdBits) | id;
  }

  // Gives a taken range a handle. By itself, that is all a crop needs.
  [[gnu::always_inline]] BufferKey Name(Range& range, RangeId id, Bytes requested, HolderId holder,
                                        uint32_t stream) noexcept {
    const uint64_t generation = next_generation_++ & kGenerationMask;
    range.generation = static_cast<uint32_t>(generation);
    range.buffer = {.requested = requested, .holder = holder, .stream = stream};
    return (generation << kRangeIdBits) | id;
  }

  [[gnu::always_inline]] Grant Begin(RangeId id, Bytes requested, Stream* stream, HolderId holder,
                                     BufferFigures& heap) noexcept {
    os::AssertLocked();
    Range& range = placement[id];
    const Bytes size = range.size;
    const Grant grant{.key = Name(range, id, requested, holder,
                                  stream != nullptr ? static_cast<uint32_t>(stream->key) : 0),
                      .address = range.address};
    if (stream != nullptr) stream->inherited = stream->newest_cached;
    counters.CountAllocation(requested, size);
    if (Rarely(size > counters.largest_allocation)) counters.largest_allocation = size;
    heap.CountAllocation(requested, size);
    if (holder != 0) {
      Holders::Holder& owner = holders[holder];
      owner.requested += requested;
      ++owner.buffers;
      accounts.CountAllocation(owner.account.get(), requested, size, IsWrapped(range));
    }
    if (addresses_.built()) addresses_.Add(range, id);
    if (Rarely(observer != nullptr)) observer->Began(id);
    return grant;
  }

  [[gnu::always_inline]] void End(RangeId id, BufferFigures& heap) noexcept {
    os::AssertLocked();
    Range& range = placement[id];
    const Bytes requested = range.buffer.requested;
    range.generation = Range::kNoBuffer;
    counters.CountFree(requested);
    heap.CountFree(requested);
    if (range.buffer.holder != 0) {
      Holders::Holder& owner = holders[range.buffer.holder];
      owner.requested -= requested;
      --owner.buffers;
      ForEachUpwards(owner.account.get(), [&](Account& account) { account.CountFree(requested); });
    }
    if (addresses_.built()) addresses_.Remove(placement, range, id);
    if (Rarely(observer != nullptr)) observer->Ended(id);
  }

  [[gnu::always_inline]] void Deactivate(RangeId id, BufferFigures& heap) noexcept {
    if (Rarely(observer != nullptr)) observer->Deactivated(id);
    const Range& range = placement[id];
    const Bytes size = range.size;
    counters.active.Subtract(size);
    heap.active.Subtract(size);
    if (range.buffer.holder != 0) {
      accounts.Deactivate(holders[range.buffer.holder].account.get(), size, IsWrapped(range));
    }
    if (Rarely(range.buffer.extras != 0)) DropExtras(range);
  }

  // Gives each of two live buffers of one size the other's place. Their keys stay.
  void ExchangePlaces(RangeId one, RangeId other) noexcept;

  // Marks the time between End and Deactivate, where that is not at once.
  void SetPending(RangeId id, bool pending) noexcept;

  // These three are for a buffer that has extras. The first takes a sleeping one's bytes out of the
  // figures of residency, or puts them back, which raises no peak. Its accounts stay charged.
  void SetResident(RangeId id, MemoryFigures& heap, bool resident) noexcept;
  void SetOverflow(RangeId id, Bytes bytes) noexcept;
  // The range takes from, or gives to, the taken one above it.
  void Resize(RangeId id, Bytes requested, Bytes size, BufferFigures& heap) noexcept;

  [[nodiscard]] bool IsAsleep(RangeId id) const {
    const Extras* extras = FindExtras(id);
    return Rarely(extras != nullptr) && extras->asleep;
  }

  // After ReserveExtras, the next ExtrasOf cannot fail. It makes them if the buffer has none.
  void ReserveExtras();
  Extras& ExtrasOf(RangeId id);
  [[nodiscard]] const Extras* FindExtras(RangeId id) const {
    const uint32_t number = placement[id].buffer.extras;
    return number != 0 ? &extras_[number - 1] : nullptr;
  }
  void DropExtras(const Range& range) noexcept;
  // Notes what a new buffer's properties came to. It follows ReserveExtras.
  void Mark(RangeId id, bool unmappable, bool movable, Bytes alignment) {
    Extras& extras = ExtrasOf(id);
    extras.unmappable = unmappable;
    extras.move_alignment = movable ? std::max(alignment, kQuantum) : 0;
  }

  // Visits a buffer's own stream and its other users, as far as they still exist.
  template <class StreamTable, class Visitor>
  void ForEachStreamOf(RangeId id, const StreamTable& streams, const Visitor& visit) const {
    if (auto* own = streams.Find(placement[id].buffer.stream)) visit(*own);
    const Extras* extras = FindExtras(id);
    if (extras == nullptr) return;
    for (const Key use : extras->uses) {
      if (auto* other = streams.Find(use)) visit(*other);
    }
  }

  // Visits the live buffers and crops. The visitor may end them.
  template <class Visitor>
  void ForEachLive(const Visitor& visit) const {
    for (RangeId id = 1; id < placement.record_count(); ++id) {
      if (placement[id].generation != Range::kNoBuffer) visit(id);
    }
  }

 private:
  static RangeId IdIn(BufferKey key) {
    return static_cast<RangeId>(key & ((1U << kRangeIdBits) - 1));
  }
  static bool IsWrapped(const Range& range) { return Rarely(range.origin.arena == kWrapped); }
  [[noreturn]] static void ThrowStale();
  [[noreturn]] static void ThrowUnknown(Address address);

  AddressIndex addresses_;
  uint64_t next_generation_;
  os::DeviceLock& lock_;
  std::vector<Extras> extras_;
  std::vector<uint32_t> vacant_extras_;
};

}  // namespace memweir

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/accounting/logging_provider.h"
#include "core/accounting/measurements.h"
#include "core/region/adopt.h"
#include "core/region/defragmenter.h"
#include "core/region/lender.h"
#include "core/watch/watch.h"

namespace memweir {

// One device's handles, accounts, budget and figures, and the heaps that hold its memory. Its
// methods are called with its mutex held, and may drop that for a while: see os/device_lock.h. It
// is made with the mutex held too, but destroyed without.
class Device : Immovable {
 public:
  Device(os::DeviceMutex& mutex, std::unique_ptr<Provider> provider, DeviceConfig config);

  // ---- Buffers

  // The key is 0 only for a cached_only request that missed. The heap 0 is the default one.
  [[gnu::always_inline]] Grant Allocate(const Request& request, StreamName stream = {},
                                        Key heap = 0) {
    NoteCaller();
    const ResolvedStream resolved = context_.native_streams.Resolve(stream);
    return heaps_.Open(heap).Allocate(request, resolved);
  }

  // This takes Allocate's place for a request whose properties have a create info.
  Grant CreateAndBind(const Request& request, const StreamName& stream, Key heap);
  Grant AllocateGrowable(const Request& request, Bytes max_size, StreamName stream = {},
                         Key heap = 0);
  // Only the request's size, its callback and its parking are read.
  void Resize(RangeId id, const Request& request);

  // Drops a reference. A driver's raw `handle`, with its identity if known, may take the place of
  // the order's stream.
  [[gnu::always_inline]] void Free(RangeId id, const FreeOrder& order = {}, uint64_t handle = 0,
                                   uint64_t identity = 0) {
    const Range& range = context_.buffers.placement[id];
    Heap& heap = heaps_.Of(range);
    Stream* own = context_.streams.Find(range.buffer.stream);
    if (Rarely(range.buffer.extras != 0) || Rarely(order.point != 0 || order.after_all_work) ||
        Rarely(!IsOnlyUser(own, order.stream, handle, identity)) ||
        Rarely(context_.over_budget || !heap.keeps_frees())) {
      FreeWithOptions(id, order, handle);
    } else {
      heap.Free(id, own);
    }
  }
  // Frees a buffer that no work has used, which cannot fail for lack of bookkeeping memory.
  void FreeUnused(RangeId id);

  // Both throw unless there is such a live buffer.
  [[nodiscard, gnu::always_inline]] RangeId BufferByKey(BufferKey key) const {
    return context_.buffers.ByKey(key);
  }
  [[gnu::always_inline]] RangeId BufferByAddress(Address address) {
    return context_.buffers.ByAddress(address);
  }

  void RecordUse(RangeId id, StreamName stream, bool wait);
  References& references() { return references_; }
  Contents ContentsOf(RangeId id) { return {context_, heaps_, references_, id}; }
  Adopter adopter() {
    NoteCaller();
    return {context_, heaps_, references_};
  }

  Lender& lender() { return lender_; }
  // Throws, with the reason, unless the device can share memory with other processes.
  [[nodiscard]] Exporter& exporter() const { return heaps_.RequireExporter(); }

  Fit Conform(Bytes size, Bytes alignment, const Properties* properties) {
    return context_.rounding.Conform(size, alignment, properties);
  }
  // Throws as Allocate would for a request that no state of the pool could serve. It drops the
  // lock.
  void CheckPossible(const Fit& fit, Bytes offset);
  Defragmenter& defragmenter() { return defragmenter_; }
  // Throws for a stale stream or account, even if there are no requests.
  bool WouldFit(std::span<const Fit> fits, StreamName stream, Key account);

  // ---- Streams

  // Wraps the driver's stream or semaphore, or makes one if `native` is 0. The source is null if
  // the device has neither.
  struct NativeSource {
    std::unique_ptr<StreamSource> source;
    DriverStream* driver = nullptr;
  };
  NativeSource MakeNativeSource(uint64_t native);
  // `source`, which may be null, is taken on success only. `driver` is null, or a part of it.
  Key CreateStream(std::unique_ptr<StreamSource>& source, DriverStream* driver = nullptr,
                   bool in_order = false);
  void DestroyStream(Key key, bool work_finished) { context_.streams.Destroy(key, work_finished); }
  // A point of 0 means the next one to Submit, and the last submitted to Advance.
  uint64_t Submit(Key key, uint64_t point) { return context_.streams.Submit(key, point); }
  void Advance(Key key, uint64_t point);
  struct Progress {
    uint64_t submitted;
    uint64_t completed;
    uint64_t native;
  };
  Progress Query(Key key);
  void AnnounceCapture(bool ended);
  [[nodiscard]] StreamDriver* stream_driver() const { return context_.native_streams.driver(); }

  // ---- Heaps and accounts

  Key CreateHeap(std::string_view name, bool shareable = false) {
    return heaps_.Create(name, shareable);
  }
  void CloseHeap(Key key) { heaps_.Close(key); }
  void SleepHeap(Key key, bool keep, const Parking* parking = nullptr);
  void WakeHeap(Key key, const Request& request = {});
  [[nodiscard]] const Heap& heap(Key key) const { return heaps_.Open(key); }
  [[nodiscard]] std::vector<Key> OpenHeaps() const;
  // Gives back what closed heaps have come to hold idle. It drops the lock.
  void TrimClosedHeaps();
  Bytes Trim(Bytes keep, bool idle_only) { return heaps_.Trim(keep, idle_only); }
  void SetBudget(Bytes budget) { heaps_.SetBudget(budget); }

  struct DriverHeapState {
    DriverHeapFacts facts;
    DriverHeap blocks;
    Bytes cached = 0;
    Bytes largest_free = 0;
    MemoryInfo sample;
    bool is_default = false;
  };
  // These two drop the lock.
  std::vector<DriverHeapState> ReadDriverHeaps();
  void SetDriverHeapBudget(size_t driver_heap, Bytes budget);

  // The size of `room` is the account's reserve.
  Key CreateAccount(Key parent, std::string_view name, Bytes limit, Request room);
  void CloseAccount(Key key);
  void SetAccountLimit(Key key, Bytes limit);
  [[nodiscard]] const Account& account(Key key) const { return context_.buffers.accounts.Get(key); }

  // ---- Figures. The first three drop the lock, so read the others after them.

  void UpdateFigures() { heaps_.UpdateFigures(); }
  void ReleaseLeftovers();
  MemoryInfo Sample() { return heaps_.SampleDevice(); }
  [[nodiscard]] const Counters& counters() const { return context_.buffers.counters; }
  [[nodiscard]] std::vector<HolderTotal> HolderTotals() const {
    return context_.buffers.holders.Totals(counters(), SIZE_MAX);
  }
  LedgerSnapshot ReadLedger();
  [[nodiscard]] size_t CountBlocks() const;
  // There is no answer where the driver keeps the cache.
  [[nodiscard]] std::optional<Bytes> LargestFreeRange() const;
  void ResetPeaks();
  Measurements& measurements() { return measurements_; }
  Failures& failures() { return context_.failures; }
  LoggingProvider& log() { return log_; }
  Watch& watch() { return watch_; }

  [[nodiscard]] const DeviceConfig& config() const { return context_.config; }
  [[nodiscard]] const ProviderTraits& traits() const { return context_.traits; }
  [[nodiscard]] Bytes budget() const { return budget_.limit(); }
  [[nodiscard]] const std::string& fallback_reason() const { return heaps_.fallback_reason(); }

  // ---- Its lifetime

  os::DeviceLock& lock() { return context_.lock; }
  // Once the caller has ended all that it had, ends the implicit streams, for which it may wait.
  void WindDown(bool wait) noexcept;
  // Waits for all work, then ends every buffer, stream, heap and account. Returns what was live.
  HolderTotal EndEverything();
  // True if nothing of the user's is left in it, and neither a call nor a capture is under way.
  [[nodiscard]] bool unused() const;
  // In a forked child, the calls of other threads will never end.
  void ForgetOtherThreads();
  [[nodiscard]] uint64_t next_generation() const { return context_.buffers.next_generation(); }
  // It is empty if all is well.
  [[nodiscard]] std::string FirstBrokenInvariant() const;

 private:
  [[gnu::always_inline]] void NoteCaller() const noexcept {
    if (Rarely(context_.buffers.observer != nullptr)) context_.buffers.observer->NoteCaller();
  }

  // True if a free names no stream but the buffer's own, and no capture can be under way on that.
  [[nodiscard, gnu::always_inline]] bool IsOnlyUser(const Stream* own, Key named, uint64_t handle,
                                                    uint64_t identity) const {
    if (own == nullptr) return (named | handle) == 0;
    if (own->may_be_capturing()) return false;
    if (handle != 0) return named == 0 && context_.native_streams.Known(identity) == own;
    return named == 0 || (named == own->key && !own->destroyed);
  }

  bool TryDestroyAtOnce(RangeId id, const FreeOrder& order);
  void FreeWithOptions(RangeId id, FreeOrder order, uint64_t handle);
  ResolvedStream ResolveForFree(BufferKey key, FreeOrder& order, uint64_t handle);
  void Release(RangeId id, const FreeOrder& order);
  void WaitForAllWork();

  std::unique_ptr<Provider> terminal_;
  LoggingProvider log_;
  BudgetProvider budget_;
  HeapContext context_;
  Heaps heaps_;
  References references_;
  Defragmenter defragmenter_{context_, heaps_, references_};
  Lender lender_{context_, heaps_, references_};
  uint64_t objects_created_ = 0;
  Measurements measurements_;
  Watch watch_;
};

}  // namespace memweir

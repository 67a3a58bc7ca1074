#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/accounting/budget_provider.h"
#include "core/accounting/failure_tracker.h"
#include "core/accounting/logging_provider.h"
#include "core/accounting/measurements.h"
#include "core/os/table_memory.h"
#include "core/pool/async_backing.h"
#include "core/pool/block_backing.h"
#include "core/pool/driver_streams.h"
#include "core/pool/lanes.h"
#include "core/pool/regions/known_fits.h"
#include "core/pool/regions/references.h"

namespace memweir {

enum class PoolMode : uint8_t { kAuto, kPages, kBlocks, kAsync };

inline constexpr std::chrono::milliseconds kDefaultParkTimeout{2000};

struct PoolConfig {
  std::string name;
  PoolMode mode = PoolMode::kAuto;
  Bytes budget = kNoLimit;
  std::chrono::milliseconds park_timeout = kDefaultParkTimeout;
  bool track_failures = true;
  uint64_t first_generation = 0;
  int64_t ordinal = 0;
  BlockLimits blocks;
  Bytes nearest_multiple = 0;
  std::pmr::memory_resource* bookkeeping = os::TableMemory();
};

struct Request {
  Bytes size = 0;
  Bytes alignment = 0;  // 0: the default.
  Key stream = 0;
  Key account = 0;
  std::string_view tag;
  void (*reclaim)(void*) = nullptr;  // Tried once, before the failure handlers.
  void* reclaim_context = nullptr;
  bool cached_only = false;
  const Properties* properties = nullptr;
  uint64_t stream_handle = 0;  // As PinnedStream gives it.
};

struct Adoption {
  Address address = 0;
  Bytes size = 0;
  bool read_only = false;
  bool host_accessible = false;
  Key account = 0;
  std::string_view tag;
};

// One device's memory. Its methods are called with the mutex held, and may drop it for a while (see
// PoolState); it is made with the mutex held too, but destroyed without.
class Pool : Immovable {
 public:
  using FailureHandlers = HookList<bool(const Error&, uint32_t retries)>;
  static constexpr uint32_t kMostRetries = 8;

  Pool(os::Mutex& mutex, std::unique_ptr<Provider> provider, PoolConfig config);
  ~Pool();

  // The plain calls of device/plain_calls.h. A call that has dropped the lock counts on being told
  // of frees, and on finding all idle memory in the lists, so there must be none.
  [[nodiscard]] bool takes_plain_calls() const {
    return admits_freely() && state_.pins == 0 &&
           !(buffers_.watched() && state_.watcher->notes_callers());
  }
  // Whether a stream is open, with no work pending and no cache. Only a general call changes that.
  [[nodiscard]] bool NoteIfQuiet(Key key) const noexcept {
    Stream* stream = state_.streams.FindOpen(key);
    if (stream == nullptr || !stream->idle() || stream->has_cache()) return false;
    stream->inherited = stream->newest_cached;
    return true;
  }

  // These change nothing if they refuse. The size is from 1 to kLargestSize, and the stream is a
  // quiet one's key, cut short as in Tenant, or 0. They are defined in plain_path.h.
  inline Grant TryAllocate(Bytes requested, uint32_t stream) noexcept;
  inline bool TryFree(BufferKey key, uint32_t stream) noexcept;

  [[nodiscard]] bool can_use_lanes() const {
    return admits_freely() && config_.mode == PoolMode::kPages && !buffers_.indexed() &&
           !buffers_.watched();
  }
  // Like TryAllocate. Unless `cached_only`, it may take a chunk, and drop the lock to grow for it.
  Grant AllocateInLane(size_t lane, Bytes requested, Key stream, bool cached_only);
  Lanes& lanes() { return lanes_; }

  [[nodiscard]] bool has_shelved() const { return !shelf_.empty() || lanes_.any_chunks(); }
  void ClearShelves() noexcept;

  // The key is 0 only for a cached_only request that missed.
  [[gnu::always_inline]] Grant Allocate(const Request& request) {
    const Bytes alignment = std::max(request.alignment, kQuantum);
    const bool ordinary = request.size - 1 < kLargestSize && alignment <= kLargestSize &&
                          (request.alignment & (request.alignment - 1)) == 0;
    static constexpr KnownFits::Known kDefaultFit;
    const KnownFits::Known* fit =
        request.properties != nullptr ? known_fits_.Find(*request.properties) : &kDefaultFit;
    if (!ordinary || fit == nullptr || over_budget_ || conforms_all_) [[unlikely]] {
      return AllocateSlowly(request);
    }
    const Bytes size = RoundRequest(request.size);
    Stream* stream = request.stream != 0 ? &state_.streams.Open(request.stream) : nullptr;
    HolderId holder = 0;
    if (request.account != 0 || !request.tag.empty() || buffers_.accounts().unspent() != 0) {
      Account* account = AccountOrNull(request.account);
      if (Admit(account, size).excess != 0) return AllocateSlowly(request);
      holder = buffers_.holders().Intern(account, request.tag);
    }

    Placement& placement = state_.placement;
    placement.Reserve(2);
    if (fit->unmappable) buffers_.ReserveExtras();
    RangeId id = 0;
    if (stream != nullptr && stream->has_cache()) {
      const Arena arena = ArenaFor(size);
      id = placement.Find(stream->cache[arena], size, alignment);
      if (id != 0 && state_.frees_join_idle) {
        const RangeId idle = placement.Find(state_.idle()[arena], size, alignment);
        if (idle != 0 && placement[idle].size < placement[id].size) id = idle;
      }
      if (id != 0) id = placement.CarveAligned(id, size, alignment);
    }
    if (id == 0) id = TakeIdle(size, alignment, fit->kind);
    if (id == 0) [[unlikely]] {
      return AllocateSlowly(request);
    }
    const Grant grant = buffers_.Begin(id, request.size, stream, holder);
    if (fit->unmappable) buffers_.ExtrasOf(id).unmappable = true;
    return grant;
  }

  void Free(RangeId buffer, const FreeOrder& order) {
    if (state_.placement[buffer].tenant.extras == 0) [[likely]] {
      recycler_.Free(buffer, order);
    } else {
      Release(buffer, order);
    }
    if (over_budget_) [[unlikely]] {
      ShrinkToBudget();
    }
  }
  // The size is rounded here and nowhere else, but for the warm path's RoundRequest.
  Fit Conform(Bytes size, Bytes alignment, const Properties* properties);
  // `owner` and `import` are taken on success only, and destroyed when the memory leaves.
  Grant Adopt(const Adoption& adoption, std::unique_ptr<Foreign>& owner,
              std::unique_ptr<Import>& import);

  // On a device whose streams are the driver's, calls must go through the next two. On any other
  // they are only slower.
  [[nodiscard]] bool has_driver_streams() const { return state_.stream_driver != nullptr; }
  [[gnu::noinline]] Grant AllocateOnDriverStream(Request request, uint64_t capture_group);
  void FreeOnDriverStream(BufferKey buffer, FreeOrder order, uint64_t handle);
  void RecordUse(BufferKey buffer, Key key, uint64_t handle, bool wait);
  // A buffer from a stream's cache is safe only in that stream's order, which our copies are not
  // in.
  void OutwaitFormerUsers(RangeId root);
  PinnedStream ResolveStream(Key key, uint64_t handle) {
    return driver_streams_.Resolve(key, handle);
  }

  // `source`, which may be null, is taken on success only. `driver` is null, or a part of it.
  Key CreateStream(std::unique_ptr<StreamSource>& source, DriverStream* driver = nullptr);
  void DestroyStream(Key key, bool work_finished);
  // A point of 0 means the next one to Submit, and the last submitted to Advance.
  uint64_t Submit(Key key, uint64_t point);
  void Advance(Key key, uint64_t point);
  struct Progress {
    uint64_t submitted;
    uint64_t completed;
    uint64_t native;
  };
  Progress Query(Key key);

  Key CreateAccount(Key parent, std::string_view name, Bytes limit, Request room);
  void CloseAccount(Key key);
  void SetAccountLimit(Key key, Bytes limit);

  void SetBudget(Bytes budget);
  Bytes Trim(Bytes keep, bool idle_only);
  void ResetPeaks();
  // The first does what the figures need, and the second what a miss would.
  void PollStreams();
  void PollForMemory() {
    recycler_.PollSources();
    PollStreams();
  }

  // Once the caller has ended all that it had, ends the pool's own streams, for which it may wait.
  void WindDown(bool wait) noexcept;
  // Waits for all work, then ends every buffer, stream and account. Returns what was still live.
  // `once_certain` runs when it can no longer be refused.
  HolderTotal EndEverything(void (*once_certain)(Pool&));

  // Drops the lock, so read the counters after it.
  MemoryInfo SampleDevice(Bytes about_to_acquire = 0, MemoryKind kind = 0);
  [[nodiscard]] BlockOffset Locate(Address address) const { return backing_->Locate(address); }
  [[nodiscard]] size_t block_count() const { return backing_->piece_count(); }
  // In idle memory, and in the caches of the streams that `counts` accepts.
  [[nodiscard]] Bytes LargestFreeRange(const std::function<bool(const Stream&)>& counts) const;

  // Nothing of the user's is left in it, and neither a call nor a capture is under way.
  [[nodiscard]] bool unused() const;
  // In a forked child, other threads' calls will never end.
  void ForgetOtherThreads() {
    state_.driver_calls_running = DriverCallsOnThisThread();
    state_.ordering_streams = false;
    lost_in_fork_ = state_.traits.ends_at_fork;
    conforms_all_ |= lost_in_fork_;
  }

  // From now on each buffer has at least this many bytes beyond those that it asked for.
  void AddGuards(Bytes least) {
    guard_ = least;
    conforms_all_ = true;
  }
  std::unique_ptr<Watcher>& watch() { return watch_; }
  [[nodiscard]] const Backing& backing() const { return *backing_; }
  [[nodiscard]] Bytes last_device_total() const { return last_device_total_; }

  PoolState& state() { return state_; }
  Buffers& buffers() { return buffers_; }
  References& references() { return references_; }
  [[nodiscard]] const PoolConfig& config() const { return config_; }
  FailureTracker& failures() { return failures_; }
  Measurements& measurements() { return measurements_; }
  FailureHandlers& failure_handlers() { return failure_handlers_; }
  LoggingProvider& log() { return log_; }
  [[nodiscard]] Bytes budget() const { return budget_.limit(); }
  [[nodiscard]] const std::string& name() const { return config_.name; }
  [[nodiscard]] PoolMode mode() const { return config_.mode; }
  [[nodiscard]] const std::string& fallback_reason() const { return fallback_reason_; }
  [[nodiscard]] const std::optional<Error>& last_out_of_memory() const { return last_oom_; }

 private:
  friend class Miss;

  // A request without options needs nothing but idle memory: no driver's word, and no admission.
  [[nodiscard]] bool admits_freely() const {
    return !over_budget_ && !conforms_all_ && !has_driver_streams() &&
           buffers_.accounts().unspent() == 0;
  }

  // 0 if nothing fits. It uses up records as Placement::CarveAligned does.
  [[gnu::always_inline]] RangeId TakeIdle(Bytes size, Bytes alignment, MemoryKind kind) noexcept {
    Placement& placement = state_.placement;
    if (size <= largest_shelved_ && alignment == kQuantum && kind == 0) {
      if (const RangeId id = shelf_.Take(placement, size)) return id;
    }
    const ListId list = state_.idle_by_kind[kind][ArenaFor(size)];
    const RangeId id = placement.Find(list, size, alignment);
    return Rarely(id == 0) ? 0 : placement.CarveAligned(id, size, alignment, list);
  }

  // The first step of a miss, which finds remembered stitches among other things.
  [[gnu::noinline]] RangeId SearchIdle(Bytes size) noexcept;

  std::unique_ptr<Backing> ChooseBacking();
  void Release(RangeId buffer, const FreeOrder& order);
  void ShrinkToBudget() noexcept;
  void LookForCaptures() noexcept;
  // By value, so that the warm path need not lay the request out in memory.
  Grant AllocateSlowly(Request request);
  Account* AccountOrNull(Key key) { return key != 0 ? &buffers_.accounts().Get(key) : nullptr; }
  // The accounts' limits, then the room that others' reservations or a lowered budget leave. With
  // an excess and no refuser, it is the latter that refuses.
  Admission Admit(const Account* account, Bytes size, bool reserving = false);

  PoolConfig config_;
  std::string fallback_reason_;
  std::unique_ptr<Provider> terminal_;
  LoggingProvider log_;
  BudgetProvider budget_;
  std::unique_ptr<Watcher> watch_;  // It outlives the backing, which tells it of its end.
  Bytes guard_ = 0;
  Bytes last_device_total_ = 0;
  PoolState state_;
  Buffers buffers_;
  bool conforms_all_;
  bool lost_in_fork_ = false;
  bool over_budget_ = false;       // Since it was lowered below what is held.
  Bytes ceiling_ = 0;              // The most that the pool could hold, when that was last sampled.
  AsyncBacking* async_ = nullptr;  // The backing, in that mode.
  std::unique_ptr<Backing> backing_;
  ObjectCache objects_;
  Recycler recycler_;
  References references_;
  DriverStreams driver_streams_{state_, buffers_, recycler_, references_};
  // CUDA's frees are never plain, and a simulated device must place buffers exactly as CUDA does.
  const Bytes largest_shelved_ = state_.traits.stream_ordered ? 0 : Shelf::kLargest;
  Shelf shelf_;
  Lanes lanes_{state_, buffers_};
  KnownFits known_fits_;
  FailureTracker failures_;
  Measurements measurements_{state_.counters};
  FailureHandlers failure_handlers_;
  std::optional<Error> last_oom_;
};

}  // namespace memweir

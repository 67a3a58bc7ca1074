#include "core/pool/miss.h"

#include <algorithm>
#include <utility>

#include "core/accounting/out_of_memory.h"
#include "core/pool/usable_cache.h"

namespace memweir {
namespace {

// Bounds on a search that other threads keep overtaking. Alone, it takes a few steps.
constexpr int kMostSteps = 100'000;
constexpr int kMostContests = 256;
constexpr std::chrono::seconds kLongestDriverWait{10};
constexpr size_t kHoldersInError = 5;

// A time limit runs from a request's first wait.
os::Clock::time_point StartOrGet(std::optional<os::Clock::time_point>& deadline,
                                 os::Clock::duration limit) {
  if (!deadline) deadline = os::Clock::now() + limit;
  return *deadline;
}

}  // namespace

Miss::Miss(Pool& pool, const Request& request, const Fit& fit, Goal goal)
    : pool_(pool),
      state_(pool.state_),
      request_(request),
      fit_(fit),
      goal_(goal),
      stream_(request.stream != 0 ? &state_.streams.Open(request.stream) : nullptr),
      want_{.size = fit.size,
            .alignment = fit.alignment,
            .dedicated = fit.dedicated,
            .dedication = fit.dedication,
            .stream = stream_,
            .stream_handle = request.stream_handle},
      spares_own_(stream_ != nullptr && stream_->driver != nullptr &&
                  pool.mode() == PoolMode::kPages) {
  TurnTo(0);
  if (stream_ != nullptr) ++stream_->pins;
}

Miss::~Miss() {
  if (stream_ != nullptr) pool_.recycler_.Unpin(*stream_);
}

void Miss::TurnTo(size_t candidate) {
  want_.kind = fit_.kinds.at(candidate);
  want_.refused = want_.stitching_failed = false;
  want_.largest_block = kNoLimit;
  state_.UseKind(want_.kind);
}

Grant Miss::Run() {
  if ((goal_ == Goal::kBuffer && TryServe()) || request_.cached_only) return grant_;
  if (pool_.async_ != nullptr && goal_ == Goal::kBuffer && TryDriversPool()) return grant_;
  // Pinned memory retires only when its streams are asked, so a repeating workload comes here each
  // round. It must not pay for the search, which reads the system's figures from files.
  if (state_.traits.host_accessible && state_.stream_driver != nullptr && goal_ == Goal::kBuffer) {
    if (request_.stream_handle != 0 && stream_->worth_asking()) {
      pool_.recycler_.AskSource(*stream_, {}, request_.stream_handle);
    }
    pool_.recycler_.PollSources(Poll::kAll);
    if (TryServe()) return grant_;
  }
  bool recorded = false;
  bool reclaimed = request_.reclaim == nullptr;
  while (!Search()) {
    const Error error = Diagnose();
    object_refusal_ = {};
    const OutOfMemory& state = *error.out_of_memory();
    const bool physical =
        state.account.empty() && (!state.budget_is_the_limit || !state.driver_refusal.empty());
    if (physical && !std::exchange(recorded, true)) {
      pool_.failures_.RecordFailure(request_.size, Sample());
    }
    if (!std::exchange(reclaimed, true)) {
      const Unlocked unlocked(state_);
      request_.reclaim(request_.reclaim_context);
    } else if (!AskHandlers(error)) {
      ForEachUpwards(pool_.AccountOrNull(request_.account),
                     [](Account& account) { ++account.num_oom; });
      ++state_.counters.num_oom;
      pool_.last_oom_ = error;
      if (state_.watcher != nullptr) {
        state_.watcher->Failed(error, pool_.AccountOrNull(request_.account), request_.tag);
      }
      throw Error(error);
    }
  }
  return grant_;
}

// Over the driver's cache every request is a miss, so it must not pay for the search.
bool Miss::TryDriversPool() {
  AsyncBacking& backing = *pool_.async_;
  backing.GiveBack(stream_, request_.stream_handle);
  if (backing.WithholdsMore(want_.size)) {
    pool_.PollStreams();
    backing.WithholdsMore(kLargestSize);
  }
  return Placeable() && backing.Supply(want_).ok() && TryServe();
}

// In the caches of all streams but one, or of the driver.
Bytes Miss::CachedInFlight(const Stream* usable) const {
  const Bytes in_driver = pool_.async_ != nullptr ? pool_.async_->unproven_bytes() : 0;
  return std::min(pool_.recycler_.CachedByStreams(usable) + in_driver, state_.counters.cached());
}

std::optional<PoolSample> Miss::Sample() const {
  if (pool_.async_ == nullptr) {
    return PoolSample{.reserved = state_.counters.held(), .used = state_.counters.pooled()};
  }
  const std::optional<DriverPoolUsage>& usage = want_.device.driver_pool;
  if (!usage) return std::nullopt;
  return PoolSample{.reserved = usage->reserved, .used = usage->used};
}

bool Miss::TryServe() {
  const AtScopeEnd stale([&] { want_.supplied = 0; });
  if (TryTake()) return true;
  if (!fit_.own_object || request_.cached_only || !Placeable() || !object_refusal_.ok())
    return false;
  // The object is made first and cached, since the request must be admitted again afterwards.
  const RangeId id = pool_.backing_->TakeCached(want_);
  if (id == 0) return false;
  object_refusal_ = pool_.objects_.Make(id);
  if (object_refusal_.kind == Status::Kind::kFailed) throw DriverError(object_refusal_);
  return TryTake();
}

bool Miss::Placeable() const {
  return admission_.excess == 0 && want_.size <= kLargestSize && want_.alignment <= kLargestSize;
}

bool Miss::TryTake() {
  // Looked up each time: another thread may have closed it while the lock was dropped.
  Account* account = pool_.AccountOrNull(request_.account);
  admission_ = pool_.Admit(account, want_.size, goal_ == Goal::kRoom);
  if (admission_.excess != 0) return false;
  if (goal_ == Goal::kRoom) return MissingRoom() == 0;
  if (!Placeable()) return false;

  const HolderId holder = pool_.buffers_.holders().Intern(account, request_.tag);
  want_.own = stream_ != nullptr && stream_->cache.back() != kTaken ? &stream_->cache : nullptr;
  const bool has_extras = fit_.own_object || fit_.unmappable;
  if (has_extras) pool_.buffers_.ReserveExtras();
  const ObjectCache::Region region =
      fit_.own_object ? pool_.objects_.Take(want_)
                      : ObjectCache::Region{.id = pool_.backing_->TakeCached(want_)};
  if (region.id == 0) return false;
  grant_ = pool_.buffers_.Begin(region.id, request_.size, stream_, holder);
  if (has_extras) {
    Extras& extras = pool_.buffers_.ExtrasOf(region.id);
    extras.object = region.object;
    extras.unmappable = fit_.unmappable;
  }
  return true;
}

// Reserved room must lie in the headroom: in the cache, others could cut it to pieces.
Bytes Miss::MissingRoom() const {
  if (admission_.unreserved == 0) return 0;
  const Bytes needed = pool_.buffers_.accounts().unspent() + admission_.unreserved;
  return SaturatingSub(needed, want_.device.headroom());
}

bool Miss::Search() {
  do {
    TurnTo(0);
    if (SearchKind()) return true;
    // If no other kind serves either, it is the first choice that is waited for and explained.
    const Want first = want_;
    const Status refusal = refusal_;
    for (size_t candidate = 1; candidate < fit_.kind_count && admission_.excess == 0; ++candidate) {
      TurnTo(candidate);
      if (SearchKind()) return true;
    }
    want_ = first;
    refusal_ = refusal;
  } while (WaitForInFlight());
  return false;
}

bool Miss::SearchKind() {
  for (;;) {
    Refresh();
    if (TryServe()) return true;
    const bool progress = admission_.excess == 0 && ++steps_ < kMostSteps && Supply();
    // Before the lock is dropped again, so that no other thread takes what was supplied.
    if (TryServe()) return true;
    if (!progress && !std::exchange(spares_own_, false) && !WaitForDriverCalls()) return false;
  }
}

void Miss::Refresh() {
  if (spares_own_ && (!stream_->waits.empty() || std::exchange(state_.wants_retirement, false))) {
    spares_own_ = false;
  }
  // With its handle at hand, this stream needs no event on the whole context.
  if (!spares_own_ && request_.stream_handle != 0 && stream_->worth_asking()) {
    pool_.recycler_.AskSource(*stream_, {}, request_.stream_handle);
  }
  pool_.recycler_.PollSources(Poll::kAll, spares_own_ ? stream_ : nullptr);
  pool_.LookForCaptures();

  const uint64_t calls_before = state_.driver_calls_done;
  want_.device = pool_.SampleDevice(want_.size, want_.kind);
  if (!want_.device.health.ok()) throw DriverError(want_.device.health);
  contested_ = state_.driver_calls_done != calls_before ||
               state_.driver_calls_running > DriverCallsOnThisThread();

  // Growth for a request that no reservation covers must leave the reservations their room.
  const Bytes unreserved =
      Accounts::Admit(pool_.AccountOrNull(request_.account), want_.size).unreserved;
  const Bytes set_aside =
      unreserved != 0 ? pool_.buffers_.accounts().unspent() - (want_.size - unreserved) : 0;
  want_.headroom = SaturatingSub(want_.device.headroom(), set_aside);
}

bool Miss::Supply() {
  refusal_ = {};
  if (pool_.lanes_.Dissolve()) return true;
  if (pool_.objects_.DestroyAll()) {
    object_refusal_ = {};
    return true;
  }
  if (!object_refusal_.ok()) {  // More memory would not help.
    refusal_ = object_refusal_;
    return false;
  }
  if (goal_ == Goal::kRoom) {
    const Bytes keep = SaturatingSub(state_.counters.held(), MissingRoom());
    return pool_.backing_->Trim(keep, Overshoot::kAllowed) != 0;
  }
  if (want_.size > state_.counters.cached() + want_.device.headroom()) return false;
  if (!Placeable()) {
    refusal_ = Status::OutOfMemory("the device has no addresses of that size and alignment");
    return false;
  }
  const uint64_t calls_before = state_.driver_calls_done;
  const Status status = pool_.backing_->Supply(want_);
  if (stream_ != nullptr) pool_.recycler_.Recheck(*stream_);
  if (status.ok()) return true;
  if (status.kind == Status::Kind::kFailed) throw DriverError(status);
  if (state_.driver_calls_done == calls_before) {  // The figures or a limit said no.
    if (status.kind == Status::Kind::kOutOfMemory) refusal_ = status;
    return false;
  }
  if (status.kind == Status::Kind::kOverBudget) {
    contested_ = true;
    return false;
  }
  refusal_ = status;
  return !std::exchange(want_.refused, true);
}

// Memory that another thread is mapping or giving back is in neither the cache nor the headroom.
bool Miss::WaitForDriverCalls() {
  const auto running = [&] { return state_.driver_calls_running > DriverCallsOnThisThread(); };
  if (admission_.refuser != nullptr || !(contested_ || running()) || ++contests_ > kMostContests) {
    return false;
  }
  const uint64_t calls_before = state_.driver_calls_done;
  const os::Clock::time_point deadline = StartOrGet(driver_deadline_, kLongestDriverWait);
  while (running() && state_.driver_calls_done == calls_before && os::Clock::now() < deadline) {
    state_.WaitForChange(deadline);
  }
  return true;
}

bool Miss::WaitForInFlight() {
  const Counters& counters = state_.counters;
  if (admission_.excess != 0) {
    const Bytes pending =
        admission_.refuser != nullptr ? admission_.refuser->pending : counters.pending;
    return pending >= admission_.excess && Park();
  }
  if (counters.pending + CachedInFlight(nullptr) == 0 ||
      counters.cached() + counters.pending + want_.device.headroom() < want_.size) {
    return false;
  }
  if (stream_ != nullptr && state_.traits.stream_ordered && ++steps_ < kMostSteps &&
      (UsableCache(state_, want_).MergeOwn() ||
       pool_.recycler_.WaitOnDevice(*stream_, request_.stream_handle))) {
    return true;
  }
  return Park();
}

bool Miss::Park() {
  const os::Clock::time_point deadline = StartOrGet(park_deadline_, pool_.config_.park_timeout);
  if (os::Clock::now() >= deadline) return false;
  if (!std::exchange(parked_, true)) ++state_.counters.num_parks;
  pool_.recycler_.WaitForStreams(deadline);
  return true;
}

bool Miss::AskHandlers(const Error& error) {
  static thread_local bool in_handler = false;
  if (in_handler || retries_ >= Pool::kMostRetries) return false;
  bool retry = false;
  {
    const Unlocked unlocked(state_);
    const Pool::FailureHandlers::Snapshot handlers = pool_.failure_handlers_.Current();
    in_handler = true;
    const AtScopeEnd leave([] { in_handler = false; });
    retry = handlers && std::ranges::any_of(*handlers, [&](const auto& handler) {
              return handler.call(error, retries_);
            });
  }
  if (!retry) return false;
  ++retries_;
  pool_.failures_.RecordRetry();
  return true;
}

Error Miss::Diagnose() {
  const Counters& counters = state_.counters;
  const MemoryInfo& device = want_.device;
  // Without pages to stitch, its own stream's cache would have had to retire and be given back.
  const Stream* usable = pool_.mode() == PoolMode::kPages ? stream_ : nullptr;
  const Bytes streams_cache = CachedInFlight(usable);
  const Bytes granularity = state_.traits.granularity;
  // A back end may not say how much it has, and then only its refusal shows that it is full.
  const Bytes total = std::max(device.total, counters.held());
  const Bytes free = std::min(device.grantable, total - counters.held());
  OutOfMemory state{
      .device = pool_.name(),
      .requested = request_.size,
      .rounded = want_.size,
      .reserved = counters.reserved.current,
      .live = counters.active.current - counters.pending,
      .in_flight = counters.pending + streams_cache,
      .cached = counters.cached() - streams_cache,
      .wrapped = counters.wrapped,
      .largest_free =
          pool_.LargestFreeRange([&](const Stream& stream) { return &stream == usable; }),
      .headroom = AlignDown(std::min(free, device.budget_room), granularity),
      .granularity = granularity,
      .budget = device.budget,
      .budget_is_the_limit = device.budget_is_the_limit(),
      .device_total = total,
      .device_free = free,
      .outside = total - counters.held() - free,
      .driver_refusal = refusal_.why,
      .holders = pool_.buffers_.holders().Totals(counters, kHoldersInError),
  };
  const Accounts& accounts = pool_.buffers_.accounts();
  const Account* refuser = admission_.refuser;
  const bool kept_out =
      admission_.excess != 0 ||
      (want_.headroom < device.headroom() &&
       (state.cached + want_.headroom < want_.size || state.headroom >= want_.size));
  const bool active_over_budget = pool_.async_ != nullptr && admission_.excess != 0 &&
                                  refuser == nullptr && accounts.unspent() == 0;
  state.over_budget = (pool_.over_budget_ && admission_.excess != 0) || active_over_budget;
  state.budget_is_the_limit |= active_over_budget;
  state.only_until_retired = active_over_budget && counters.pending >= admission_.excess;
  state_.streams.ForEach(
      [&](const Stream& stream) { state.held_by_graphs |= !stream.settled() && stream.held(); });
  if (refuser == nullptr && kept_out && state.cached + state.headroom >= want_.size) {
    refuser = accounts.LargestReservation();
    state.set_aside = accounts.unspent();
  }
  if (refuser != nullptr) {
    state.account = refuser->path;
    state.account_limit = refuser->limit;
    state.account_used = refuser->used;
  }
  return Explain(std::move(state));
}

}  // namespace memweir

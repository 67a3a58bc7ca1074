#include "core/heap/slow_path.h"

#include <algorithm>
#include <utility>

#include "core/accounting/out_of_memory.h"
#include "core/backing/pages/overflow.h"
#include "core/backing/usable_cache.h"
#include "core/heap/diagnosis.h"
#include "core/heap/driver_heap_usage.h"
#include "core/os/output.h"

namespace memweir {
namespace {

// These bound a search that other threads keep overtaking. Alone, it takes a few steps.
constexpr int kMostSteps = 100'000;
constexpr int kMostContests = 256;
constexpr std::chrono::seconds kLongestDriverWait{10};
// While a heap may have leftovers, one request in so many asks the streams about them.
constexpr uint32_t kRequestsBetweenPolls = 16;

}  // namespace

SlowPath::SlowPath(HeapContext& context, Heaps& heaps, Key heap, const Request& request,
                   ResolvedStream stream, const Fit& fit, Goal goal)
    : context_(context),
      buffers_(context.buffers),
      heaps_(heaps),
      heap_key_(heap),
      heap_(heaps.Open(heap)),
      request_(request),
      fit_(fit),
      goal_(goal),
      stream_(stream.stream),
      need_{.size = fit.size,
            .alignment = fit.alignment,
            .dedicated = fit.dedicated,
            .dedication = fit.dedication,
            .stream = stream_,
            .stream_handle = stream.handle},
      spares_own_(stream_ != nullptr && stream_->driver != nullptr &&
                  heap_.backing().traits().stitches),
      parker_(&context.lock, request.parking, context.config.park_timeout) {
  // The CPU is not in the stream's order, and a new object for a region needs idle memory.
  if (stream_ != nullptr && stream_->in_order && (fit.for_host || fit.own_object)) {
    need_.stream = nullptr;
  }
  TurnTo(0);
}

void SlowPath::TurnTo(size_t candidate) {
  need_.kind = fit_.kinds.at(candidate);
  need_.refused = need_.stitching_failed = false;
  need_.largest_block = kNoLimit;
  heap_.cache().UseKind(need_.kind);
}

void SlowPath::Fill(const PageOrder& order) {
  order_ = &order;
  Run();
}

Grant SlowPath::Run() {
  ++heap_.requests;
  const AtScopeEnd done([&] { --heap_.requests; });
  if (goal_ == Goal::kBuffer && !DoChores()) return grant_;
  if ((goal_ == Goal::kBuffer && TryWithoutSurvey()) || request_.cached_only) return grant_;
  if (goal_ == Goal::kPages && TryTake()) return grant_;
  bool recorded = false;
  bool reclaimed = request_.reclaim == nullptr;
  while (!Search()) {
    const bool reclaim_rests =
        buffers_.counters.live_overflow != 0 && os::Clock::now() < context_.reclaim_rests_until;
    if ((reclaimed || reclaim_rests) && TryOverflow()) break;
    const Error error =
        Diagnose(context_, heaps_, heap_, request_.size, need_, admission_, refusal_,
                 goal_ == Goal::kBuffer && (fit_.overflow_kind || context_.regions == nullptr));
    object_refusal_ = {};
    const OutOfMemory& state = *error.out_of_memory();
    const bool physical =
        state.account.empty() && (!state.budget_is_the_limit || *refusal_.why != 0);
    const bool may_yet_overflow = !reclaimed && need_.overflow_room != 0;
    if (physical && !may_yet_overflow && !std::exchange(recorded, true)) {
      context_.failures.tracker.RecordFailure(request_.size,
                                              heap_.backing().SampleForFailure(need_.device));
    }
    if (!std::exchange(reclaimed, true)) {
      Reclaim();
    } else if (!AskHandlers(error)) {
      Fail(error);
    }
  }
  return grant_;
}

// The callback may be a garbage collection. A spike overflows again and again, so meanwhile the
// callback gets at most a tenth of the time.
void SlowPath::Reclaim() {
  constexpr int kRestPerWork = 9;
  const os::Clock::time_point start = os::Clock::now();
  {
    const Unlocked unlocked(context_.lock);
    request_.reclaim(request_.reclaim_context);
  }
  const os::Clock::time_point end = os::Clock::now();
  context_.reclaim_rests_until = end + (kRestPerWork * (end - start));
}

// A caller that tries the cache first misses once, so that its next call does them. This returns
// false for that miss.
bool SlowPath::DoChores() {
  Cache& cache = heap_.cache();
  const bool poll_due = cache.detour && ++cache.requests_on_detour >= kRequestsBetweenPolls;
  if (!poll_due && !heap_.review_due()) return true;
  const bool has_missed = std::exchange(cache.missed_for_review, request_.cached_only);
  if (request_.cached_only) return has_missed;
  if (poll_due) ReleaseLeftovers();
  if (heap_.review_due()) ReviewPages();
  return true;
}

void SlowPath::ReleaseLeftovers() {
  heap_.cache().requests_on_detour = 0;
  AskOwnStream();
  context_.streams.PollAll();
  context_.native_streams.LookForCaptures();
  heap_.RequireAwake();
  heap_.backing().ReleaseLeftovers();
}

void SlowPath::ReviewPages() {
  Survey();
  heap_.RequireAwake();
  // Unmapping may wait for the device, so it is left out unless the stream has finished.
  if (!heap_.backing().Review(need_) || !DrainOwnStream()) return;
  context_.native_streams.LookForCaptures();
  heap_.RequireAwake();
  heap_.cache().Retire();
  heap_.backing().ReleaseOversized();
}

// The stream's work may itself be waiting for this thread, so one timeout is the last.
bool SlowPath::DrainOwnStream() {
  if (stream_ == nullptr) return true;
  if (context_.native_streams.capturing()) return false;
  const uint64_t point = stream_->awaited();
  AskOwnStream();
  // The device's time limit starts afresh for a wait that the request depends on.
  const bool has_own_limit = parker_.has_callers_limit();
  const AtScopeEnd restart([&] {
    if (!has_own_limit) parker_.RestartLimit();
  });
  while (!stream_->Reached(point) && stream_->worth_asking()) {
    if (!stream_->slow_to_drain && Park(Awaited::kOwnStream)) continue;
    stream_->slow_to_drain |= !has_own_limit;
    return false;
  }
  return true;
}

// Some repeating workloads come here in each round. They must not pay for the survey, which asks
// the driver or the system for its figures.
bool SlowPath::TryWithoutSurvey() {
  if (TryServe() || (RetireOthers() && TryServe())) return true;
  if (request_.cached_only) return false;
  if (Placeable() && heap_.backing().SupplyAtOnce(need_) && TryServe()) return true;
  // Pinned host memory becomes idle only when its streams are asked.
  if (!context_.traits.host_accessible || context_.native_streams.driver() == nullptr) return false;
  AskOwnStream();
  context_.streams.PollAll();
  return TryServe();
}

bool SlowPath::RetireOthers() {
  return heap_.cache().Retire(heap_.backing().traits().stitches ? stream_ : nullptr);
}

bool SlowPath::TryServe() {
  const AtScopeEnd stale([&] { need_.supplied = 0; });
  if (TryTake()) return true;
  if (!fit_.own_object || request_.cached_only || !Placeable() || !object_refusal_.ok()) {
    return false;
  }
  // The object is made first and cached, since the request must be admitted again afterwards.
  const RangeId id = heap_.backing().TakeCached(need_);
  if (id == 0) return false;
  object_refusal_ = heap_.objects().Make(id);
  if (object_refusal_.kind == Status::Kind::kFailed) throw DriverError(object_refusal_);
  return TryTake();
}

bool SlowPath::Placeable() const {
  return admission_.excess == 0 && need_.size <= kLargestSize && need_.alignment <= kLargestSize;
}

bool SlowPath::TryTake() {
  // Another thread may have closed either of these while the lock was dropped.
  (void)heaps_.Open(heap_key_);
  if (goal_ == Goal::kBuffer) heap_.RequireAwake();
  if (goal_ == Goal::kPages && order_->is_done()) return true;
  Account* account = buffers_.accounts.GetOrNull(request_.account);
  admission_ = context_.Admit(account, need_.size, goal_ == Goal::kRoom);
  ReviewAdmission(context_, heaps_, need_.kind, admission_);
  if (need_.overflows && admission_.excess != 0 && admission_.refuser == nullptr) {
    // The device's own memory is promised to reservations, or lies above a lowered budget.
    need_.overflows_wholly = true;
    admission_ = {};
  }
  if (admission_.excess != 0) return false;
  if (goal_ == Goal::kRoom) return MissingRoom() == 0;
  if (goal_ == Goal::kPages) return order_->finish();
  if (!Placeable()) return false;

  const HolderId holder = buffers_.holders.Intern(account, request_.tag);
  const bool in_order = stream_ != nullptr && stream_->in_order;
  const bool has_extras = fit_.own_object || fit_.unmappable || fit_.movable || in_order;
  if (has_extras || need_.overflows) buffers_.ReserveExtras();
  const ObjectCache::Region region = TakeRegion();
  if (region.id == 0) return false;
  grant_ = buffers_.Begin(region.id, request_.size, stream_, holder, heap_.figures());
  if (has_extras) {
    buffers_.Mark(region.id, fit_.unmappable, fit_.movable, fit_.alignment);
    Extras& extras = buffers_.ExtrasOf(region.id);
    extras.object = region.object;
    extras.inherited = region.point;
  }
  if (need_.overflows) NoteOverflow(region.id);
  return true;
}

ObjectCache::Region SlowPath::TakeRegion() {
  if (!fit_.own_object) {
    const RangeId id = heap_.backing().TakeCached(need_);
    return {.id = id, .point = buffers_.placement[id].links.point};
  }
  const ObjectCache::Region idle = heap_.objects().Take(need_);
  if (idle.id != 0 || stream_ == nullptr || !stream_->in_order || fit_.for_host) return idle;
  return heaps_.deferred().TakeBackRegion(heap_, *stream_, need_);
}

// Reserved room must lie in the headroom: in the cache, others could cut it to pieces.
Bytes SlowPath::MissingRoom() const {
  if (admission_.unreserved == 0) return 0;
  return SaturatingSub(buffers_.accounts.unspent() + admission_.unreserved,
                       need_.device.headroom());
}

bool SlowPath::Search() {
  do {
    TurnTo(0);
    if (SearchKind()) return true;
    // If no other kind serves either, it is the first choice that is waited for and explained.
    const Need first = need_;
    const Status refusal = refusal_;
    const Admission admission = admission_;
    for (size_t candidate = 1; candidate < fit_.kind_count && !admission.refuser; ++candidate) {
      TurnTo(candidate);
      if (SearchKind()) return true;
    }
    need_ = first;
    refusal_ = refusal;
    admission_ = admission;
  } while (WaitForInFlight());
  return false;
}

bool SlowPath::SearchKind() {
  for (;;) {
    Survey();
    if (TryServe()) return true;
    const bool progress = admission_.excess == 0 && ++steps_ < kMostSteps && Supply();
    // This comes before the lock is dropped again, so no other thread takes what was supplied.
    if (TryServe()) return true;
    if (!progress && !std::exchange(spares_own_, false) && !WaitForDriverCalls()) return false;
  }
}

// With its handle at hand, the stream needs no event on the whole context.
void SlowPath::AskOwnStream() {
  if (need_.stream_handle != 0 && stream_->worth_asking()) {
    context_.streams.Ask(*stream_, {}, need_.stream_handle);
  }
}

void SlowPath::Survey() {
  if (spares_own_ && (!stream_->waits.empty() || heap_.backing().TakeWishForProof())) {
    spares_own_ = false;
  }
  if (!spares_own_) AskOwnStream();
  context_.streams.PollAll(Poll::kAll, spares_own_ ? stream_ : nullptr);
  context_.native_streams.LookForCaptures();
  heaps_.TrimClosed();

  const uint64_t calls_before = context_.lock.memory_calls_done();
  need_.device = heaps_.SampleDevice(need_.size, need_.kind);
  if (!need_.device.health.ok()) throw DriverError(need_.device.health);
  contested_ =
      context_.lock.memory_calls_done() != calls_before || context_.lock.others_in_memory_call();
  const Account* account = buffers_.accounts.GetOrNull(request_.account);
  need_.headroom =
      HeadroomFor(context_, need_.device, need_.kind, context_.SetAside(account, need_.size));
  need_.overflow_room = goal_ == Goal::kBuffer ? context_.overflow_room() : 0;
  RetireOthers();
}

bool SlowPath::Supply() {
  refusal_ = {};
  bool destroyed = false;
  // A driver that refuses an object may have too many, in any heap.
  heaps_.ForEach([&](Heap& heap) {
    if (&heap == &heap_ || !object_refusal_.ok()) destroyed |= heap.objects().DestroyAll();
  });
  if (destroyed) {
    object_refusal_ = {};
    return true;
  }
  if (!object_refusal_.ok()) {  // More memory would not help.
    refusal_ = object_refusal_;
    return false;
  }
  if (goal_ == Goal::kRoom) return heaps_.TakeBackFromOthers(nullptr, MissingRoom()) != 0;
  const bool awake = heap_.backing().residence() == Residence::kAwake;
  if (awake && heap_.backing().ReleaseLeftovers() != 0) return true;
  const Bytes size = order_ != nullptr ? order_->lacking() : need_.size;
  if (size > buffers_.counters.cached() + need_.device.headroom()) return false;
  if (!Placeable()) {
    refusal_ = Status::OutOfMemory("the device has no addresses of that size and alignment");
    return false;
  }
  if (SupplyFromOwnHeap()) return true;
  // A refusal does not say how much is lacking.
  const Bytes lacking = size > need_.headroom ? size - need_.headroom : size;
  return heaps_.TakeBackFromOthers(order_ != nullptr ? nullptr : &heap_, lacking) != 0;
}

bool SlowPath::SupplyFromOwnHeap() {
  const uint64_t calls_before = context_.lock.memory_calls_done();
  if (order_ != nullptr && order_->lacking() > need_.headroom) return false;
  const Status status = order_ != nullptr ? order_->fill(need_) : heap_.backing().Supply(need_);
  if (status.ok()) return true;
  if (status.kind == Status::Kind::kFailed) throw DriverError(status);
  const bool asked_driver = context_.lock.memory_calls_done() != calls_before;
  if (status.kind == Status::Kind::kOverBudget) {
    contested_ |= asked_driver;
    return false;
  }
  refusal_ = status;
  return asked_driver && !std::exchange(need_.refused, true);
}

// Memory that another thread is mapping or giving back is in neither the cache nor the headroom.
bool SlowPath::WaitForDriverCalls() {
  os::DeviceLock& lock = context_.lock;
  if (admission_.refuser != nullptr || !(contested_ || lock.others_in_memory_call()) ||
      ++contests_ > kMostContests) {
    return false;
  }
  const uint64_t calls_before = lock.memory_calls_done();
  const os::Clock::time_point deadline =
      driver_deadline_.value_or(os::Clock::now() + kLongestDriverWait);
  driver_deadline_ = deadline;
  while (lock.others_in_memory_call() && lock.memory_calls_done() == calls_before &&
         os::Clock::now() < deadline) {
    lock.WaitForChange(deadline);
  }
  return true;
}

bool SlowPath::WaitForInFlight() {
  const Counters& counters = buffers_.counters;
  if (admission_.excess != 0) {
    const Bytes pending =
        admission_.refuser != nullptr ? admission_.refuser->pending : counters.pending;
    return pending >= admission_.excess && Park();
  }
  if (counters.cached() + counters.pending + need_.device.headroom() < need_.size) return false;
  const bool ordered =
      stream_ != nullptr && context_.traits.stream_ordered && ++steps_ < kMostSteps;
  if (ordered && UsableCache(buffers_.placement, heap_.cache(), need_).MergeNeighbours()) {
    return true;
  }
  if (counters.pending + heaps_.CachedInFlight() == 0) return false;
  if (!InFlightCouldServe(context_, heaps_, fit_, need_)) return false;
  return (ordered && heaps_.deferred().WaitOnDevice(heap_, *stream_, need_.stream_handle)) ||
         Park();
}

bool SlowPath::Park(Awaited awaited) {
  return parker_.Park([&](os::Clock::time_point until) {
    if (!std::exchange(parked_, true)) ++buffers_.counters.num_parks;
    if (awaited == Awaited::kOwnStream) {
      context_.streams.WaitForStream(*stream_, need_.stream_handle, until);
    } else {
      context_.streams.WaitForProgress(until);
    }
  });
}

bool SlowPath::TryOverflow() {
  if (goal_ != Goal::kBuffer || context_.config.overflow == 0 || admission_.refuser != nullptr ||
      need_.size > kLargestSize || need_.alignment > kLargestSize) {
    return false;
  }
  // Pages are stitched from both memories. A block is wholly of another kind.
  const bool in_pages = heap_.backing().overflow() != nullptr;
  if (!in_pages && !fit_.overflow_kind) return false;
  if (in_pages) heaps_.TakeBackFromOthers(&heap_, kNoLimit);
  // If it fails, the error explains the search of the device itself.
  const Admission admission = admission_;
  const Need on_device = need_;
  const AtScopeEnd restore([&] {
    need_.overflows = need_.overflows_wholly = false;
    if (!in_pages) need_ = on_device;
    if (admission_.refuser == nullptr) admission_ = admission;
  });
  need_.overflows = true;
  need_.kind = fit_.overflow_kind.value_or(need_.kind);
  heap_.cache().UseKind(need_.kind);
  return SearchOverflow();
}

bool SlowPath::SearchOverflow() {
  for (bool waited = false; ++steps_ < kMostSteps;) {
    Survey();
    if (TryServe()) return true;
    if (admission_.excess != 0 || !object_refusal_.ok()) return false;
    const Status status = heap_.backing().Supply(need_);
    if (status.kind == Status::Kind::kFailed) throw DriverError(status);
    if (status.ok() && TryServe()) return true;
    if (status.ok()) continue;
    if (status.kind != Status::Kind::kOverBudget) refusal_ = status;
    // Freed overflow may be in flight, in pieces that are too small for this request.
    if (std::exchange(waited, true) || !heap_.cache().detour) return false;
    DrainOwnStream();
    ReleaseLeftovers();
  }
  return false;
}

// Its extras take its free off the fast path, and so to where its pages are given back.
void SlowPath::NoteOverflow(RangeId id) {
  const Range& range = buffers_.placement[id];
  Bytes bytes = range.origin.arena == kOverflow ? range.size : 0;
  if (range.origin.arena == kStitched) bytes = heap_.backing().overflow()->BytesIn(range.address);
  if (bytes == 0) return;
  buffers_.ExtrasOf(id);
  buffers_.SetOverflow(id, bytes);
  if (!std::exchange(context_.config.warn_overflow, false)) return;
  try {
    os::Warn(context_.config.name +
             " is full, so buffers now overflow into the host's memory, which kernels read some "
             "fifty times slower. The device's residency says how much. This is said only once.");
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the figures still show it.
  }
}

bool SlowPath::AskHandlers(const Error& error) {
  static thread_local bool in_handler = false;
  if (in_handler || retries_ >= Failures::kMostRetries) return false;
  bool retry = false;
  {
    const Unlocked unlocked(context_.lock);
    const Failures::Handlers::Snapshot handlers = context_.failures.handlers.Current();
    in_handler = true;
    const AtScopeEnd leave([] { in_handler = false; });
    retry = handlers && std::ranges::any_of(*handlers, [&](const auto& handler) {
              return handler.call(error, retries_);
            });
  }
  if (!retry) return false;
  ++retries_;
  context_.failures.tracker.RecordRetry();
  return true;
}

void SlowPath::Fail(const Error& error) {
  Account* account = buffers_.accounts.GetOrNull(request_.account);
  ForEachUpwards(account, [](Account& level) { ++level.num_oom; });
  ++buffers_.counters.num_oom;
  if (goal_ == Goal::kBuffer && heap_.key == heap_key_) ++heap_.figures().num_oom;
  context_.failures.last = error;
  if (buffers_.observer != nullptr) buffers_.observer->Failed(error, account, request_.tag);
  throw Error(error);
}

}  // namespace memweir

#include "core/pool/pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/pool/miss.h"
#include "core/pool/pages/paged_backing.h"
#include "core/pool/regions/contents.h"

namespace memweir {
namespace {

Bytes SizeMultiple(const PoolConfig& config, Bytes step) {
  return std::max(kQuantum,
                  config.nearest_multiple != 0 ? std::lcm(step, config.nearest_multiple) : step);
}

void CheckBlockLimits(const PoolConfig& config) {
  if (config.blocks.max_size != 0 && config.nearest_multiple != 0 &&
      SizeMultiple(config, kQuantum) > config.blocks.max_size) {
    throw Error(Code::kInvalidArgument,
                "nearest_multiple contradicts max_block_size: nothing would fit");
  }
  if (config.blocks.min_size > config.budget) {
    throw Error(Code::kInvalidArgument, "min_block_size contradicts the budget, which is smaller");
  }
}

void CheckReserveFits(Bytes reserve, Bytes limit) {
  if (reserve <= limit) return;
  throw Error(Code::kInvalidArgument, "an account's limit (" + FormatBytes(limit) +
                                          ") cannot be below its reserve (" + FormatBytes(reserve) +
                                          ")");
}

}  // namespace

Pool::Pool(os::Mutex& mutex, std::unique_ptr<Provider> provider, PoolConfig config)
    : config_(std::move(config)),
      terminal_(std::move(provider)),
      log_(*terminal_),
      budget_(log_, config_.budget),
      state_(mutex, budget_, config_.bookkeeping),
      buffers_(state_, config_.first_generation),
      conforms_all_(state_.traits.conforms_all || config_.nearest_multiple != 0),
      backing_(ChooseBacking()),
      objects_(state_, *backing_),
      recycler_(state_, buffers_, *backing_, objects_),
      references_(state_, buffers_, recycler_),
      failures_(config_.track_failures, config_.ordinal) {}

Pool::~Pool() {
  ClearShelves();
  lanes_.Dissolve();
}

void Pool::ClearShelves() noexcept {
  shelf_.Clear(state_.placement,
               [&](RangeId id) { state_.placement.PutBack(id, state_.idle()[kSmall]); });
  lanes_.ClearShelves();
}

RangeId Pool::SearchIdle(Bytes size) noexcept {
  ClearShelves();
  try {
    return backing_->TakeCached({.size = size});
  } catch (const std::exception&) {
    return 0;
  }
}

Grant Pool::AllocateInLane(size_t lane, Bytes requested, Key stream_key, bool cached_only) {
  if (!lanes_.Prepare(lane, requested)) {
    if (cached_only) return {};
    ClearShelves();
    if (!lanes_.AddChunk(lane, *backing_)) return {};
    if (!can_use_lanes() || !lanes_.Prepare(lane, requested)) return {};
  }
  Stream* stream = stream_key != 0 ? &state_.streams.Open(stream_key) : nullptr;
  return lanes_.Allocate(lane, requested, stream);
}

std::unique_ptr<Backing> Pool::ChooseBacking() {
  const bool async = config_.mode == PoolMode::kAsync;
  if (config_.blocks.any() && (config_.mode == PoolMode::kPages || async)) {
    throw Error(Code::kInvalidArgument,
                std::string("limits on blocks contradict mode=") + (async ? "async" : "pages"));
  }
  if (async) {
    if (state_.provider.driver_pool() == nullptr) {
      throw Error(Code::kUnavailable,
                  config_.name + " cannot use mode=async: it has no pool of the driver's");
    }
    auto backing = std::make_unique<AsyncBacking>(state_);
    async_ = backing.get();
    return backing;
  }
  CheckBlockLimits(config_);
  if (config_.mode != PoolMode::kBlocks && !config_.blocks.any()) {
    Status status = Status::Failed("the device has no virtual memory");

    if (config_.mode == PoolMode::kAuto && *state_.traits.why_blocks_first != '\0') {
      fallback_reason_ = state_.traits.why_blocks_first;
    } else if (state_.traits.pages != ProviderTraits::Pages::kNone) {
      auto paged = std::make_unique<PagedBacking>(state_);
      status = paged->Start(SampleDevice());
      if (status.ok()) {
        config_.mode = PoolMode::kPages;
        return paged;
      }
      if (status.code == Code::kResourceExhausted) throw std::bad_alloc();
      fallback_reason_ = status.why;
    } else {
      fallback_reason_ = state_.traits.why_no_pages;
    }
    if (config_.mode == PoolMode::kPages) {
      throw Error(Code::kUnavailable, config_.name + " cannot use mode=pages: " + status.why);
    }
  }
  config_.mode = PoolMode::kBlocks;
  state_.frees_join_idle = true;
  return std::make_unique<BlockBacking>(state_, config_.blocks);
}

Fit Pool::Conform(Bytes size, Bytes alignment, const Properties* properties) {
  if ((alignment & (alignment - 1)) != 0) {
    throw Error(Code::kInvalidArgument,
                "the alignment " + std::to_string(alignment) + " is not a power of two");
  }
  const Properties wanted = properties != nullptr ? *properties : Properties();
  Fit fit{.size = size, .alignment = alignment, .dedicated = wanted.dedicated};
  fit.dedicated &= config_.mode == PoolMode::kBlocks && alignment <= state_.traits.block_alignment;
  // A back end may round to something else than we do, so the two take turns until they agree.
  constexpr int kMostTurns = 64;
  for (int turn = 0; turn < kMostTurns; ++turn) {
    const Bytes step = fit.dedicated ? state_.traits.granularity : kQuantum;
    const Bytes multiple = SizeMultiple(config_, step);
    if (fit.size > kNoLimit - (multiple - 1)) {
      throw Error(Code::kInvalidArgument,
                  "the size " + std::to_string(size) + " overflows 64 bits when it is rounded up");
    }

    const Bytes before = std::exchange(fit.size, (fit.size + multiple - 1) / multiple * multiple);
    fit.alignment = std::max(fit.alignment, kQuantum);
    if (state_.regions == nullptr || fit.size > kLargestSize || (turn != 0 && before == fit.size)) {
      if (fit.dedication.image != 0 || fit.dedication.buffer != 0) fit.dedication.size = size;
      return fit;
    }
    const Unlocked unlocked(state_);
    state_.regions->Conform(wanted, fit);
  }
  throw Error(Code::kInternal, "the back end's conform_region never agrees with our rounding");
}

Grant Pool::AllocateSlowly(Request request) {
  if (lost_in_fork_) {
    throw Error(Code::kFailedPrecondition,
                name() + " cannot be used after a fork; start the child by spawning instead");
  }
  if (request.cached_only && state_.traits.conforms_all) return {};  // That would be a callback.
  ClearShelves();
  const Bytes guard = request.size - 1 < kLargestSize ? guard_ : 0;
  const Fit fit = Conform(request.size + guard, request.alignment, request.properties);
  if (over_budget_ && !request.cached_only) ShrinkToBudget();
  if (request.size != 0) {
    const Grant grant = Miss(*this, request, fit, Miss::Goal::kBuffer).Run();
    if (request.properties != nullptr) known_fits_.Remember(*request.properties, fit);
    return grant;
  }

  Stream* stream = request.stream != 0 ? &state_.streams.Open(request.stream) : nullptr;
  const HolderId holder = buffers_.holders().Intern(AccountOrNull(request.account), request.tag);
  state_.placement.Reserve(1);
  ++state_.counters.unplaced_buffers;
  return buffers_.Begin(state_.placement.AddSpan(0, 0, kEmpty), 0, stream, holder);
}

void Pool::Release(RangeId buffer, const FreeOrder& order) {
  // Unflushed writes would otherwise land on the memory's next user, whenever the CPU evicts them.
  const Extras& extras = buffers_.ExtrasOf(buffer);
  if (extras.mappings != 0 && extras.references == 1) {
    const BufferKey key = Buffers::KeyOf(state_.placement[buffer], buffer);
    try {
      Contents(*this, buffer).Sync(false);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device must not stop a free.
    }
    buffer = buffers_.ByKey(key);
  }
  references_.Release(buffer, order);
  objects_.DestroyDoomed();
}

Admission Pool::Admit(const Account* account, Bytes size, bool reserving) {
  Admission admission = Accounts::Admit(account, size);
  const Bytes unspent = buffers_.accounts().unspent();
  if (admission.unreserved != 0 && (unspent != 0 || reserving || over_budget_)) {
    const Bytes needed = SaturatingAdd(state_.counters.pooled() + unspent, admission.unreserved);
    admission.excess = SaturatingSub(needed, ceiling_);
  } else if (admission.unreserved != 0 && async_ != nullptr) {
    admission.excess = SaturatingSub(SaturatingAdd(state_.counters.pooled(), size), budget());
  }
  return admission;
}

Grant Pool::Adopt(const Adoption& adoption, std::unique_ptr<Foreign>& owner,
                  std::unique_ptr<Import>& import) {
  Counters& counters = state_.counters;
  if (adoption.address == 0 && adoption.size != 0) {
    throw Error(Code::kInvalidArgument, "cannot adopt memory at a null address");
  }
  if (adoption.size > kNoLimit - adoption.address ||
      adoption.size > kLargestSize - counters.wrapped) {
    throw Error(Code::kInvalidArgument,
                "cannot adopt " + std::to_string(adoption.size) + " bytes: the size overflows");
  }
  const HolderId holder = buffers_.holders().Intern(AccountOrNull(adoption.account), adoption.tag);
  state_.placement.Reserve(1);
  buffers_.ReserveExtras();

  const Address address = adoption.size != 0 ? adoption.address : 0;
  const RangeId id = state_.placement.AddSpan(address, adoption.size, kWrapped);
  ++counters.unplaced_buffers;
  counters.reserved.Add(adoption.size);
  counters.wrapped += adoption.size;
  counters.wrapped_allocs += adoption.size != 0 ? 1 : 0;
  const Grant grant = buffers_.Begin(id, adoption.size, nullptr, holder);
  Extras& extras = buffers_.ExtrasOf(id);
  extras.adopted = std::move(owner);
  extras.import = std::move(import);
  extras.read_only = adoption.read_only;
  extras.host_accessible = adoption.host_accessible;
  return grant;
}

Key Pool::CreateAccount(Key parent, std::string_view name, Bytes limit, Request room) {
  const Bytes reserve = room.size;
  CheckReserveFits(reserve, limit);
  Accounts& accounts = buffers_.accounts();
  Account& account = accounts.Create(AccountOrNull(parent), name, limit);
  if (reserve == 0) return account.key;
  try {
    room.account = account.key;
    Miss(*this, room, {.size = reserve, .alignment = kQuantum}, Miss::Goal::kRoom).Run();
  } catch (...) {
    accounts.Close(account);
    throw;
  }
  accounts.SetReserve(account, reserve);
  return account.key;
}

void Pool::CloseAccount(Key key) {
  buffers_.accounts().Close(buffers_.accounts().Get(key));
  state_.changed.NotifyAll();
}

void Pool::SetAccountLimit(Key key, Bytes limit) {
  Account& account = buffers_.accounts().Get(key);
  CheckReserveFits(account.reserve, limit);
  account.limit = limit;
  state_.changed.NotifyAll();
}

void Pool::SetBudget(Bytes budget) {
  budget_.SetLimit(budget);
  recycler_.PollSources();
  LookForCaptures();
  ShrinkToBudget();
  SampleDevice();
  state_.changed.NotifyAll();
}

void Pool::ShrinkToBudget() noexcept {
  try {
    if (over_budget_) LookForCaptures();
    if (state_.counters.held() > budget()) {
      lanes_.Dissolve();
      objects_.DestroyAll();
    }
    backing_->Trim(budget(), Overshoot::kAllowed);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call tries again.
  }
  over_budget_ = (async_ != nullptr ? state_.counters.pooled() : state_.counters.held()) > budget();
}

Bytes Pool::Trim(Bytes keep, bool idle_only) {
  recycler_.PollSources(idle_only ? Poll::kAll : Poll::kBriefWait);
  LookForCaptures();
  objects_.DestroyAll();
  lanes_.Dissolve();
  Counters& counters = state_.counters;
  if (idle_only) {
    // With a little over, or each round would give back the ends of pages that the next one needs.
    const Bytes needed = std::exchange(counters.recently_needed, counters.pooled());
    keep = std::max(keep, needed + (SaturatingSub(needed, counters.pooled()) / 8));
  }
  return backing_->Trim(keep, idle_only ? Overshoot::kNever : Overshoot::kAllowed);
}

HolderTotal Pool::EndEverything(void (*once_certain)(Pool&)) {
  const os::Clock::time_point deadline = os::Clock::now() + config_.park_timeout;
  if (has_driver_streams()) {
    LookForCaptures();
    if (state_.capturing && SampleDevice().health.ok()) {
      throw Error(Code::kFailedPrecondition,
                  "cannot destroy the device: that would invalidate a graph capture");
    }
    driver_streams_.Sweep();
    if (state_.counters.num_allocs != state_.counters.num_frees) driver_streams_.AllWork();
    state_.streams.ForEach([](Stream& stream) { stream.Want(stream.submitted); });
  }
  for (recycler_.PollSources();; recycler_.WaitForStreams(deadline)) {
    // A lost device will never finish its work, and no longer touches memory.
    const bool lost = !SampleDevice().health.ok();
    if (references_.exported() != 0) {
      throw Error(Code::kFailedPrecondition, "cannot destroy the device: a view of it is exported");
    }
    if (state_.pins != 0) {
      throw Error(Code::kFailedPrecondition, "cannot destroy the device: another call is using it");
    }
    bool idle = true;
    state_.streams.ForEach([&](const Stream& stream) { idle = idle && stream.settled(); });
    if (idle || lost) break;
    if (os::Clock::now() >= deadline) {
      throw Error(Code::kDeadlineExceeded,
                  "cannot destroy the device: work on its streams did not finish in time");
    }
  }
  once_certain(*this);
  const Counters& counters = state_.counters;
  HolderTotal live{.requested = counters.requested.current,
                   .buffers = counters.num_allocs - counters.num_frees};
  state_.streams.ForEach([&](const Stream& stream) { DestroyStream(stream.key, true); });
  references_.EndAll();
  buffers_.accounts().CloseAll();
  return live;
}

void Pool::ResetPeaks() {
  if (async_ != nullptr) SampleDevice();
  measurements_.CloseStretch();
  state_.counters.ResetPeaks();
  buffers_.accounts().ResetPeaks();
}

MemoryInfo Pool::SampleDevice(Bytes about_to_acquire, MemoryKind kind) {
  MemoryInfo info;
  {
    const Unlocked unlocked(state_);
    info = state_.provider.Sample(about_to_acquire, kind);
  }
  if (async_ != nullptr) {
    if (info.driver_pool) async_->Reconcile(*info.driver_pool);
    if (info.budget != kNoLimit) {
      info.budget_room = SaturatingSub(info.budget, state_.counters.pooled());
    }
  }
  if (kind == 0) last_device_total_ = info.total;
  if (kind == 0) ceiling_ = std::min(info.budget, state_.counters.held() + info.grantable);
  return info;
}

Bytes Pool::LargestFreeRange(const std::function<bool(const Stream&)>& counts) const {
  Bytes largest = objects_.LargestBytes();
  const auto consider = [&](const Lists& lists) {
    for (const ListId list : lists)
      largest = std::max(largest, state_.placement.LargestBytes(list));
  };
  for (const MemoryKind kind : state_.kinds) consider(state_.idle_by_kind[kind]);
  state_.streams.ForEach([&](const Stream& stream) {
    if (stream.has_cache() && counts(stream)) consider(stream.cache);
  });
  return largest;
}

bool Pool::unused() const {
  return state_.counters.num_allocs == state_.counters.num_frees && state_.streams.empty() &&
         buffers_.accounts().empty() && state_.pins == 0 && !state_.capturing;
}

}  // namespace memweir

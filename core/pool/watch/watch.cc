#include "core/pool/watch/watch.h"

#include <utility>

namespace memweir {

Watch& Watch::Of(Pool& pool) {
  if (!pool.watch()) pool.watch() = std::make_unique<Watch>(pool);
  return *Find(pool);
}

void Watch::StartChecks(Pool& pool, bool with_checker) {
  const ProviderTraits& traits = pool.state().traits;
  // A driver's own threads and copies touch pinned memory, so the sanitizer gets only plain memory.
  const os::AddressSanitizer* sanitizer =
      traits.zeroes_lazily ? os::AddressSanitizer::OfThisProcess() : nullptr;
  if (sanitizer == nullptr && !with_checker) return;
  Watch& watch = Of(pool);
  watch.checks_ = true;
  watch.sanitizer_ = sanitizer;
  if (with_checker) watch.checker_.emplace(pool, sanitizer);
  if (with_checker && traits.host_accessible) pool.AddGuards(Checker::kLeastGuard);
  pool.state().watcher = &watch;
}

void Watch::Finish() noexcept {
  pool_.backing().ForEachHeld([this](Extent memory) { Leaving(memory); });
}

void Watch::StartRecording(size_t capacity) {
  if (recorder_ && (capacity == 0 || capacity == recorder_->capacity())) return;
  recorder_ = std::make_unique<Recorder>(pool_, capacity != 0 ? capacity : Ring::kDefaultCapacity);
  pool_.buffers().holders().mark_named = [this](std::vector<bool>& named) {
    if (recorder_) recorder_->MarkHolders(named);
  };
  pool_.state().watcher = this;
}

void Watch::StopRecording() noexcept {
  recorder_.reset();
  if (!checks_) pool_.state().watcher = nullptr;
}

Snapshot Watch::TakeSnapshot(Pool& pool) {
  const Watch* watch = Find(pool);
  return Recorder::TakeSnapshot(pool, watch != nullptr ? watch->recorder_.get() : nullptr);
}

void Watch::NoteCaller() noexcept {
  if (notes_callers()) NoteStack();
}

[[gnu::noinline]] void Watch::NoteStack() noexcept {
  static thread_local bool in_source = false;
  if (std::exchange(in_source, true)) return;
  const AtScopeEnd leave([] { in_source = false; });
  try {
    std::shared_ptr<const StackSource> source = stack_source;
    StackText stack;
    {
      const Unlocked unlocked(pool_.state());
      const std::shared_ptr<const StackSource> ending_unlocked = std::move(source);
      stack = ending_unlocked->take();
    }
    if (recorder_) recorder_->SetCaller(std::move(stack));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it goes without a stack.
  }
}

void Watch::Failed(const Error& error, Account* account, std::string_view tag) noexcept {
  if (!recorder_) return;
  recorder_->Failed(error, account, tag);
  if (const std::shared_ptr<RecordingSink> kept = sink) {
    const Unlocked unlocked(pool_.state());
    kept->AfterFailure();
  }
}

void Watch::Began(RangeId id) noexcept {
  if (!TryOnlyRecord(id, Event::Kind::kAllocated)) BeganInFull(id);
}

[[gnu::noinline]] void Watch::BeganInFull(RangeId id) noexcept {
  const Range& range = placement_[id];
  if (checker_) checker_->Began(range);
  if (sanitizer_ != nullptr && range.arena <= kStitched) {
    const Bytes requested = range.tenant.requested;
    sanitizer_->Forbid({range.address + requested, range.size - requested});
    sanitizer_->Allow({range.address, requested});
  }
  if (recorder_) recorder_->Began(id);
}

void Watch::EndedAndDeactivated(RangeId id) noexcept {
  if (!TryOnlyRecord(id, Event::Kind::kFreed)) FreedInFull(id);
}

[[gnu::noinline]] void Watch::FreedInFull(RangeId id) noexcept {
  Ended(id);
  Deactivated(id);
}

void Watch::Ended(RangeId id) noexcept {
  if (!TryOnlyRecord(id, Event::Kind::kFreeRequested) && recorder_) recorder_->Ended(id);
}

// The marks are not made at the free: until now, work in flight may rightly use the memory.
void Watch::Deactivated(RangeId id) noexcept {
  if (checks_) [[unlikely]] {
    const Range& range = placement_[id];
    if (checker_) checker_->Deactivated(range);
    if (range.arena <= kStitched) Arrived({range.address, range.size});
  }
  if (recorder_) recorder_->Deactivated(id);
}

void Watch::Reserved(Extent memory) noexcept {
  Arrived(memory);
  if (recorder_) recorder_->AddMemory(Event::Kind::kReserved, memory);
}

void Watch::Releasing(Extent memory) noexcept {
  Leaving(memory);
  if (recorder_) recorder_->AddMemory(Event::Kind::kReleased, memory);
}

void Watch::FailedToRelease(Bytes size) noexcept {
  if (recorder_) recorder_->AddMemory(Event::Kind::kUnreleasable, {.size = size});
}

// The addresses may go to someone else, who must not inherit our marks.
void Watch::Leaving(Extent pages) noexcept {
  if (checker_) checker_->Forget(pages);
  if (sanitizer_ != nullptr) sanitizer_->Allow(pages);
}

void Watch::Arrived(Extent pages) noexcept {
  if (sanitizer_ != nullptr) sanitizer_->Forbid(pages);
}

}  // namespace memweir

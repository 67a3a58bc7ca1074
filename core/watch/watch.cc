#include "core/watch/watch.h"

#include <utility>

namespace memweir {
namespace {

Event::Cause CauseOf(Change change) {
  return change == Change::kSleep ? Event::kSleep : Event::kResize;
}

}  // namespace

Watch::~Watch() {
  context_.buffers.observer = nullptr;
  if (!checks_) return;
  heaps_.ForEach([this](const Heap& heap) {
    heap.backing().ForEachUsable([this](Extent memory) { Watch::Leaving(memory); });
  });
}

void Watch::StartChecks(bool with_checker) {
  // A driver's own threads and copies touch pinned memory, so the sanitizer gets only plain memory.
  sanitizer_ = context_.traits.zeroes_lazily ? os::AddressSanitizer::OfThisProcess() : nullptr;
  if (sanitizer_ == nullptr && !with_checker) return;
  checks_ = true;
  if (with_checker) checker_.emplace(context_, heaps_, sanitizer_);
  if (with_checker && context_.traits.host_accessible) {
    context_.rounding.AddGuards(Checker::kLeastGuard);
  }
  context_.buffers.observer = this;
}

void Watch::ListLeaks(const char* when) noexcept {
  if (checker_) checker_->ListLeaks(when);
}

void Watch::CheckAll() noexcept {
  if (checker_) checker_->CheckAll();
}

void Watch::StartRecording(size_t capacity) {
  if (recorder_ && (capacity == 0 || capacity == recorder_->capacity())) {
    recorder_->RestartPeak();
    return;
  }
  recorder_ = std::make_unique<Recorder>(context_, heaps_,
                                         capacity != 0 ? capacity : Ring::kDefaultCapacity);
  context_.buffers.holders.mark_named = [this](std::vector<bool>& named) {
    if (recorder_) recorder_->MarkHolders(named);
  };
  context_.buffers.observer = this;
}

void Watch::StopRecording() noexcept {
  recorder_.reset();
  if (!checks_) context_.buffers.observer = nullptr;
}

Snapshot Watch::TakeSnapshot() const {
  return Recorder::TakeSnapshot(context_, heaps_, recorder_.get());
}

void Watch::NoteCaller() noexcept {
  if (stack_source && stack_source->take) NoteStack();
}

[[gnu::noinline]] void Watch::NoteStack() noexcept {
  static thread_local bool in_source = false;
  if (std::exchange(in_source, true)) return;
  const AtScopeEnd leave([] { in_source = false; });
  try {
    std::shared_ptr<const StackSource> source = stack_source;
    StackText stack;
    {
      const Unlocked unlocked(context_.lock);
      const std::shared_ptr<const StackSource> ending_unlocked = std::move(source);
      stack = ending_unlocked->take();
    }
    if (recorder_) recorder_->SetCaller(std::move(stack));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it goes without a stack.
  }
}

void Watch::Failed(const Error& error, Account* account, const char* tag) noexcept {
  if (!recorder_) return;
  recorder_->Failed(error, account, tag);
  if (const std::shared_ptr<RecordingSink> kept = sink) {
    const Unlocked unlocked(context_.lock);
    kept->AfterFailure();
  }
}

void Watch::Began(RangeId id) noexcept {
  if (!TryOnlyRecord(id, Event::Kind::kAllocated)) BeganInFull(id);
}

void Watch::StartChecking(const Range& range) noexcept {
  if (checker_) checker_->Began(range);
  if (sanitizer_ != nullptr && range.origin.arena <= kStitched) {
    const Bytes requested = range.buffer.requested;
    sanitizer_->Forbid({range.address + requested, range.size - requested});
    sanitizer_->Allow({range.address, requested});
  }
}

[[gnu::noinline]] void Watch::BeganInFull(RangeId id) noexcept {
  StartChecking(placement_[id]);
  if (recorder_) recorder_->Began(id);
}

void Watch::Suspended(RangeId id, Change change) noexcept {
  if (checker_) checker_->Suspended(placement_[id]);
  if (recorder_) recorder_->Suspended(id, CauseOf(change));
}

void Watch::Resumed(RangeId id, Change change) noexcept {
  StartChecking(placement_[id]);
  if (recorder_) recorder_->Resumed(id, CauseOf(change));
}

// A buffer that is freed in its sleep has left the recording and the checks already.
void Watch::Ended(RangeId id) noexcept {
  if (context_.buffers.IsAsleep(id)) return;
  if (!TryOnlyRecord(id, Event::Kind::kFreeRequested) && recorder_) recorder_->Ended(id);
}

void Watch::Deactivated(RangeId id) noexcept {
  if (context_.buffers.IsAsleep(id)) return;
  if (checks_ || !recorder_->TryMergeFree(id)) DeactivatedInFull(id);
}

// The marks are not made at the free: until now, work in flight may rightly use the memory.
[[gnu::noinline]] void Watch::DeactivatedInFull(RangeId id) noexcept {
  if (checks_) {
    const Range& range = placement_[id];
    if (checker_) checker_->Deactivated(range);
    if (range.origin.arena <= kStitched) Arrived({range.address, range.size});
  }
  if (recorder_) recorder_->Deactivated(id);
}

void Watch::Reserved(Extent memory, bool overflow) noexcept {
  Arrived(memory);
  if (recorder_)
    recorder_->AddMemory(Event::Kind::kReserved, memory,
                         overflow ? Event::kOverflowed : Event::kNone);
}

void Watch::Releasing(Extent memory, bool overflow) noexcept {
  Leaving(memory);
  if (recorder_)
    recorder_->AddMemory(Event::Kind::kReleased, memory,
                         overflow ? Event::kOverflowed : Event::kNone);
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

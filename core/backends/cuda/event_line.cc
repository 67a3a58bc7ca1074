#include "core/backends/cuda/event_line.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "core/backends/cuda/captures.h"

namespace memweir::cuda {
namespace {

using std::chrono::microseconds;

constexpr size_t kMostMarks = 8;
// Even an idle GPU takes a moment to pass an event, and the pool would grow in that moment.
constexpr microseconds kIdleLatency{30};
constexpr microseconds kPause{50};

}  // namespace

EventLine::EventLine(std::shared_ptr<Context> context) : context_(std::move(context)) {
  marks_.reserve(kMostMarks);
  spare_.reserve(kMostMarks);
}

EventLine::~EventLine() {
  if (!Usable() || (marks_.empty() && spare_.empty())) return;
  (void)Within(*context_, [&] {
    for (const Mark& mark : marks_) (void)Cu().EventDestroy(mark.event);
    for (CUevent event : spare_) (void)Cu().EventDestroy(event);
    return Result();
  });
}

bool EventLine::Covers(uint64_t point) noexcept {
  if (!Usable()) return true;  // So nothing more is tried.
  const std::scoped_lock lock(mutex_);
  return point <= (marks_.empty() ? reached_ : std::max(reached_, marks_.back().point));
}

template <class Record>
Result EventLine::Append(uint64_t point, const Record& record) noexcept {
  if (!marks_.empty() && marks_.back().point >= point) return {};
  // The older marks stay, so a GPU that is far behind still shows progress.
  if (marks_.size() == kMostMarks) {
    spare_.push_back(marks_.back().event);
    marks_.pop_back();
  }
  CUevent event = nullptr;
  if (spare_.empty()) {
    const Result created = Cu().EventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (!created.ok()) return created;
  } else {
    event = spare_.back();
    spare_.pop_back();
  }
  const Result result = record(event);
  if (result.ok()) {
    marks_.push_back({point, event});
  } else {
    (void)Cu().EventDestroy(event);
  }
  return result;
}

void EventLine::MarkStream(uint64_t point, CUstream stream) noexcept {
  // A query would invalidate a capture that began just before it. An event would only join it.
  const bool may_query = HoldOffCaptures();
  const AtScopeEnd allow([&] {
    if (may_query) AllowCaptures();
  });
  const std::scoped_lock lock(mutex_);
  (void)Within(*context_, [&] {
    if (MayBeCapturing(stream)) return Result();
    ForgetCaptures(AsHandle(stream));
    const Result state = may_query ? Cu().StreamQuery(stream) : Result{CUDA_ERROR_NOT_READY};
    if (state.ok()) reached_ = std::max(reached_, point);
    if (state.code != CUDA_ERROR_NOT_READY) return state;
    return Append(point, [&](CUevent event) {
      const Result result = Cu().EventRecord(event, stream);
      // If another thread has just begun a capture, asking about this event would invalidate it.
      return result.ok() && MayBeCapturing(stream) ? Result{CUDA_ERROR_CAPTURED_EVENT} : result;
    });
  });
}

void EventLine::MarkContext(uint64_t point) noexcept {
  if (!HoldOffCaptures()) return;
  const AtScopeEnd allow(AllowCaptures);
  bool active = true;
  if (!context_->IsActive(active).ok() || (active && AnyCapture(*context_))) return;
  const std::scoped_lock lock(mutex_);
  if (!active) {
    reached_ = std::max(reached_, point);
  } else if (Cu().CtxRecordEvent.address == nullptr) {
    unmarked_ = std::max(unmarked_, point);
  } else {
    (void)Within(*context_, [&] {
      CUcontext handle = nullptr;
      Result result = context_->Retain(handle);
      const bool was_idle = marks_.empty();
      if (result.ok()) {
        result = Append(point, [&](CUevent event) { return Cu().CtxRecordEvent(handle, event); });
      }
      const os::Clock::time_point end = os::Clock::now() + kIdleLatency;
      while (was_idle && result.ok() && !marks_.empty() && os::Clock::now() < end) result = Poll();
      return result;
    });
  }
}

Result EventLine::Poll() noexcept {
  while (!marks_.empty()) {
    const Result state = Cu().EventQuery(marks_.front().event);
    if (!state.ok()) return state.code == CUDA_ERROR_NOT_READY ? Result() : state;
    reached_ = std::max(reached_, marks_.front().point);
    spare_.push_back(marks_.front().event);
    marks_.erase(marks_.begin());
  }
  return {};
}

// It cannot be given a time limit, but before CUDA 12.5 there is no other proof.
void EventLine::SynchronizeContext(uint64_t point) noexcept {
  if (!HoldOffCaptures()) return;
  const AtScopeEnd allow(AllowCaptures);
  if (AnyCapture(*context_) || !Within(*context_, [] { return Cu().CtxSynchronize(); }).ok())
    return;
  const std::scoped_lock lock(mutex_);
  reached_ = std::max(reached_, point);
}

uint64_t EventLine::Wait(uint64_t point, std::chrono::nanoseconds timeout) noexcept {
  if (!Usable()) return 0;
  const os::Clock::time_point deadline = os::Clock::now() + timeout;
  for (bool synchronized = false;;) {
    uint64_t unmarked = 0;
    {
      const std::scoped_lock lock(mutex_);
      const bool failed = !marks_.empty() && !Within(*context_, [&] { return Poll(); }).ok();
      if (failed || reached_ >= point || timeout.count() == 0 || synchronized) return reached_;
      if (marks_.empty() || marks_.back().point < point) {
        if (unmarked_ < point) return reached_;
        unmarked = unmarked_;
      } else if (os::Clock::now() >= deadline) {
        return reached_;
      }
    }
    if (unmarked != 0) {
      SynchronizeContext(unmarked);
      synchronized = true;
    } else {
      std::this_thread::sleep_for(kPause);
    }
  }
}

Result EventLine::MakeWait(CUstream waiter, uint64_t point) noexcept {
  const std::scoped_lock lock(mutex_);
  if (reached_ >= point) return {};
  const auto mark = std::ranges::find_if(marks_, [&](const Mark& m) { return m.point >= point; });
  if (mark == marks_.end()) return {CUDA_ERROR_NOT_READY, "marking the other stream's work"};
  return Cu().StreamWaitEvent(waiter, mark->event, 0);
}

}  // namespace memweir::cuda

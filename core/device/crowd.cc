#include "core/device/crowd.h"

#include <bit>
#include <mutex>

namespace memweir {
namespace {

// A thread that only reads the figures now and then makes no crowd.
constexpr int32_t kMeetingsToGather = 16;
constexpr uint32_t kLongestGap = 1 << 17;  // In allocations, between two of those meetings.
constexpr int32_t kMeetingsAfterDispersal = 4096;
constexpr uint16_t kCalmCallsToLeave = 16384;
// A lending and its recall cost about as much as this many calls save.
constexpr uint64_t kCallsWorthLending = 64;
constexpr uint16_t kPoorLendingsToLeave = 64;
constexpr int kPausesAwaitingLending = 256;

}  // namespace

constinit std::array<Crowd::LaneLock, Lanes::kCount> Crowd::locks_;

size_t Crowd::OwnLane() noexcept {
  static constinit std::atomic<size_t> threads{0};
  static constinit thread_local size_t own = Lanes::kCount;
  if (own == Lanes::kCount) [[unlikely]] {
    own = threads.fetch_add(1, std::memory_order_relaxed) % Lanes::kCount;
  }
  return own;
}

bool Crowd::AwaitLending(size_t lane, const os::Mutex& devices) const noexcept {
  for (int pauses = 0; pauses < kPausesAwaitingLending; ++pauses) {
    if (!gathered() || !devices.held()) break;
    os::Pause();
  }
  return lent(lane);
}

void Crowd::Recall(Pool& pool, bool for_lane_call) noexcept {
  const Lanes::Set lent = state_.load(std::memory_order_relaxed) & ~kGathered;
  if (lent == 0) return;
  state_.store(kGathered, std::memory_order_relaxed);
  for (Lanes::Set rest = lent; rest != 0; rest &= rest - 1) {
    const std::scoped_lock outwait(LockOf(static_cast<size_t>(std::countr_zero(rest))));
  }
  const Lanes::Service service = pool.lanes().Recall();
  if (service.lanes > 1) calm_calls_ = 0;
  if (service.calls >= kCallsWorthLending) {
    if (poor_lendings_ != 0) --poor_lendings_;
  } else if (!for_lane_call) {
    NotePoorLending();
  }
}

void Crowd::NotePoorLending() noexcept {
  if (gathered() && ++poor_lendings_ == kPoorLendingsToLeave) Disperse();
}

void Crowd::NoteCall(bool met_another, uint64_t num_allocs) noexcept {
  if (met_another) {
    calm_calls_ = 0;
    const auto now = static_cast<uint32_t>(num_allocs);
    if (now - std::exchange(last_meeting_, now) > kLongestGap) meetings_ = std::min(meetings_, 0);
    if (!gathered() && ++meetings_ >= kMeetingsToGather) state_ = kGathered;
  } else if (++calm_calls_ == kCalmCallsToLeave) {
    Reset();
  }
}

void Crowd::Lend(Pool& pool) noexcept {
  if (gathered() && pool.can_use_lanes() && pool.state().pins == 0) {
    state_.store(kGathered | pool.lanes().Lend(), std::memory_order_release);
  }
}

void Crowd::Disperse() noexcept {
  Reset();
  meetings_ = -kMeetingsAfterDispersal;
}

void Crowd::Reset() noexcept {
  state_.store(0, std::memory_order_relaxed);
  meetings_ = 0;
  calm_calls_ = poor_lendings_ = 0;
}

}  // namespace memweir

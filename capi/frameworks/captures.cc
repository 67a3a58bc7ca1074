#include "capi/frameworks/captures.h"

#include <algorithm>

#include "capi/frameworks/calls.h"

namespace memweir::frameworks {
namespace {

// PyTorch sets one half of an id, each from a counter of its own. The top bit keeps the result
// apart from the small numbers that the pool's other callers would choose.
uint64_t ToGroup(MempoolId pool) {
  const uint64_t number = pool.first != 0 ? pool.first * 2 : pool.second * 2 + 1;
  return number | uint64_t{1} << 63U;
}

}  // namespace

void Captures::Begin(MempoolId pool, StreamFilter filter) {
  MW_CALL(Device_AnnounceCapture, .device = device_);
  try {
    const std::scoped_lock lock(mutex_);
    captures_.insert(captures_.begin(), {pool, std::move(filter)});
    count_ = captures_.size();
  } catch (...) {
    MW_TRY(Device_AnnounceCapture, .device = device_, .ended = true);
    throw;
  }
}

void Captures::End(MempoolId pool) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    const auto latest = std::ranges::find(captures_, pool, &Capture::pool);
    if (latest == captures_.end()) return;
    captures_.erase(latest);
    count_ = captures_.size();
  }
  MW_TRY(Device_AnnounceCapture, .device = device_, .ended = true);
}

uint64_t Captures::AskFilters(CUstream_st* stream) {
  const std::scoped_lock lock(mutex_);
  const auto latest = std::ranges::find_if(
      captures_, [&](const Capture& capture) { return capture.filter(stream); });
  return latest != captures_.end() ? ToGroup(latest->pool) : 0;
}

}  // namespace memweir::frameworks

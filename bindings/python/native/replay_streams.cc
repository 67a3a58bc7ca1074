#include "replay_streams.h"

#include <algorithm>

namespace memweir::python {
namespace {

using Progress = std::atomic<uint64_t>;

uint64_t RaiseTo(Progress& reached, uint64_t point) {
  uint64_t before = reached.load();
  while (before < point && !reached.compare_exchange_weak(before, point)) {
  }
  return std::max(before, point);
}

// A real GPU goes on working while the host waits for it. A poll takes no time, so gains nothing.
uint64_t WaitForPoint(void* context, uint64_t point, uint64_t timeout_ns) {
  auto& reached = *static_cast<Progress*>(context);
  return timeout_ns == 0 ? reached.load() : RaiseTo(reached, point);
}

void DeleteProgress(void* context) { delete static_cast<Progress*>(context); }

}  // namespace

LaggingStreams::LaggingStreams(MW_Device* device, uint32_t count, uint64_t lag) : lag_(lag) {
  streams_.reserve(count);
  for (uint32_t index = 0; index < count; ++index) {
    auto reached = std::make_unique<Progress>(0);
    MW_Stream* handle = MEMWEIR_CALL(MW_Stream_Create, .device = device, .wait = WaitForPoint,
                                     .user_context = reached.get(), .release = DeleteProgress)
                            .stream;
    streams_.push_back({std::unique_ptr<MW_Stream, Destroy>(handle), reached.release()});
  }
}

void LaggingStreams::Destroy::operator()(MW_Stream* stream) const noexcept {
  auto args = MEMWEIR_ARGS(MW_Stream_Destroy, .stream = stream, .work_finished = true);
  Succeeded(Api().MW_Stream_Destroy(&args));
}

void LaggingStreams::CatchUp() {
  while (!unfinished_.empty()) {
    FinishOldest();
  }
}

void LaggingStreams::SubmitAndAdvance(uint32_t index) {
  unfinished_.push_back({index, MEMWEIR_CALL(MW_Stream_Submit, .stream = Get(index)).submitted});
  if (unfinished_.size() > lag_) {
    FinishOldest();
  }
}

void LaggingStreams::FinishOldest() {
  const Work work = unfinished_.front();
  unfinished_.pop_front();
  RaiseTo(*streams_[work.stream].reached, work.point);
  MEMWEIR_CALL(MW_Stream_Advance, .stream = Get(work.stream), .point = work.point);
}

}  // namespace memweir::python

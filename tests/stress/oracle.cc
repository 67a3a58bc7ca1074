#include "tests/stress/oracle.h"

#include "tests/stress/expect.h"

namespace memweir::stress {

void Oracle::Claim(uint64_t address, uint64_t size, bool in_stream_order) {
  const uint64_t end = address + size;
  const std::scoped_lock lock(mutex_);
  const auto above = ends_.lower_bound(address);
  EXPECT(above == ends_.end() || end <= above->first);
  EXPECT(above == ends_.begin() || std::prev(above)->second <= address);
  ends_.emplace_hint(above, address, end);

  if (in_stream_order) return;
  for (const InFlight& freed : in_flight_) {
    EXPECT(end <= freed.start || freed.end <= address || freed.work.finished());
  }
}

void Oracle::Release(uint64_t address, const std::vector<Work>& unfinished) {
  const std::scoped_lock lock(mutex_);
  const auto live = ends_.extract(address);
  EXPECT(!live.empty());
  if (in_flight_.size() + unfinished.size() > in_flight_.capacity()) {
    std::erase_if(in_flight_, [](const InFlight& freed) { return freed.work.finished(); });
  }
  for (const Work& work : unfinished) in_flight_.push_back({address, live.mapped(), work});
}

}  // namespace memweir::stress

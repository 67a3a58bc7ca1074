#include "tests/support/gpu.h"

#include "tests/cuda/stand_in/stand_in.h"
#include "tests/support/catch.h"

namespace memweir::test {

bool HasCuda() { return true; }

void GpuWork::Launch(uint64_t address, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  tickets_.push_back(StandInLaunch(reinterpret_cast<CUstream>(stream_), address, size));
}

void GpuWork::Finish(uint64_t count) {
  const std::scoped_lock lock(mutex_);
  if (!tickets_.empty()) StandInFinish(count == 0 ? tickets_.back() : tickets_.at(count - 1));
}

DriverWatch::DriverWatch() {
  for (const char* gauge : {"device_bytes", "pinned_bytes", "registered_bytes", "address_bytes",
                            "pools", "streams", "events"}) {
    held_.emplace_back(gauge, StandInGet(gauge));
  }
}

DriverWatch::~DriverWatch() {
  StandInFinishAll();
  const std::string violations = StandInTakeViolations();
  CHECK(violations == "");
  for (const auto& held : held_) {
    INFO(held.first);
    CHECK(StandInGet(held.first) <= held.second);
  }
}

}  // namespace memweir::test

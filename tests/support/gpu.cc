#include "tests/support/gpu.h"

#include "tests/cuda/stand_in/stand_in.h"
#include "tests/support/catch.h"

namespace memweir::test {
namespace {

std::string Held() {
  std::string held;
  for (const char* gauge : {"device_bytes", "pinned_bytes", "registered_bytes", "address_bytes",
                            "pools", "streams", "events"}) {
    held += std::string(gauge) + '=' + std::to_string(StandInGet(gauge)) + ' ';
  }
  return held;
}

}  // namespace

bool HasCuda() { return true; }

void GpuWork::Launch(uint64_t address, uint64_t size) {
  const std::scoped_lock lock(mutex_);
  tickets_.push_back(StandInLaunch(reinterpret_cast<CUstream>(stream_), address, size));
}

void GpuWork::Finish(uint64_t count) {
  const std::scoped_lock lock(mutex_);
  if (!tickets_.empty()) StandInFinish(count == 0 ? tickets_.back() : tickets_.at(count - 1));
}

DriverWatch::DriverWatch() : held_(Held()) {}

DriverWatch::~DriverWatch() {
  StandInFinishAll();
  const std::string violations = StandInTakeViolations();
  CHECK(violations == "");
  if (!held_.empty()) CHECK(Held() == held_);
}

}  // namespace memweir::test

#include "tests/cuda/workload.h"

#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "tests/cuda/rig.h"

namespace memweir::test {
namespace {

class Workload {
 public:
  Workload(const Device& device, uint32_t seed) : device_(device), random_(seed) {
    lanes_.push_back(std::make_unique<Lane>(device, AnyWay(), CU_STREAM_LEGACY));
    lanes_.push_back(std::make_unique<Lane>(device, AnyWay(), CU_STREAM_PER_THREAD));
    while (lanes_.size() < 6) lanes_.push_back(NewLane());
  }

  void Step(bool captures) {
    const uint64_t dice = Below(100);
    if (dice < 35) {
      Allocate();
    } else if (dice < 70) {
      Free();
    } else if (dice < 78) {
      HandOver();
    } else if (dice < 87) {
      AnyLane().Finish();
    } else if (dice < 90) {
      AllocateIdle();
    } else if (dice < 92) {
      ReplaceLane();
    } else if (dice < 95) {
      device_.Trim(Below(2) * 64 * kMiB);
    } else if (dice < 97) {
      StandInFinishAll();
    } else if (captures) {
      Replay();
    }
  }

  int served() const { return served_; }

 private:
  struct Live {
    Buffer buffer;
    bool handed_over = false;
  };

  uint64_t Below(uint64_t bound) { return random_() % bound; }
  Way AnyWay() { return Below(2) == 0 ? Way::kWrapped : Way::kNative; }
  Lane& AnyLane() { return *lanes_[Below(lanes_.size())]; }
  uint64_t AnySize() { return 1 + Below(Below(3) == 0 ? 512 * kKiB : 40 * kMiB); }

  std::unique_ptr<Lane> NewLane() {
    const Way way = AnyWay();
    return std::make_unique<Lane>(device_, way,
                                  Below(3) == 0 ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
  }

  bool Served(const Error& error) {
    if (error.code() == MW_Error_Code_RESOURCE_EXHAUSTED) return false;
    if (!error.ok()) throw std::runtime_error(error.message());
    ++served_;
    return true;
  }

  void Allocate() {
    Lane& lane = AnyLane();
    Buffer buffer;
    if (!Served(lane.TryAllocate(AnySize(), buffer))) return;
    lane.Touch(buffer);
    live_.push_back({std::move(buffer)});
  }

  // With no stream, memory must be idle: work on a new stream would race with any that is not.
  void AllocateIdle() {
    auto args = MW_ARGS(Device_Allocate, .device = device_, .size = AnySize());
    if (!Served(Error(MW_GetApi()->MW_Device_Allocate(&args)))) return;
    const Buffer buffer(args.buffer);
    Lane(device_, Way::kNative).Touch(buffer);
  }

  void Free() {
    if (live_.empty()) return;
    std::swap(live_[Below(live_.size())], live_.back());
    Buffer& buffer = live_.back().buffer;
    const uint64_t how = Below(8);
    if (how == 0) MW_CALL(Buffer_Free, .buffer = buffer.Release(), .after_all_work = true);
    if (how == 1) AnyLane().Free(buffer);
    if (how > 1) buffer.Free();
    live_.pop_back();
  }

  // Once only, since the wait is for the buffer's own stream and not for other users.
  void HandOver() {
    if (live_.empty()) return;
    Live& live = live_[Below(live_.size())];
    if (!std::exchange(live.handed_over, true)) AnyLane().Use(live.buffer, /*wait=*/true);
  }

  void ReplaceLane() {
    std::unique_ptr<Lane>& lane = lanes_[2 + Below(lanes_.size() - 2)];
    lane->Destroy();
    destroyed_.push_back(std::exchange(lane, NewLane()));
  }

  // Launches the last graph once more, and captures the next while that lags.
  void Replay() {
    if (graph_) graph_->Launch(AnyLane());
    const Way way = AnyWay();
    Lane capturing(device_, way);
    if (way == Way::kNative) MW_CALL(Device_AnnounceCapture, .device = device_);
    graph_ = std::make_unique<Capture>(capturing);
    for (int i = 0; i < 3; ++i) {
      Buffer buffer;
      if (Served(capturing.TryAllocate(AnySize() / 4 + 1, buffer))) capturing.Touch(buffer);
      if (Below(2) == 0) Allocate();
      if (Below(2) == 0) Free();
      if (buffer) capturing.Free(buffer);
    }
    if (!graph_->End()) throw std::runtime_error("a capture was invalidated");
    if (way == Way::kNative) MW_CALL(Device_AnnounceCapture, .device = device_, .ended = true);
  }

  Current current_;
  const Device& device_;
  std::mt19937 random_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<std::unique_ptr<Lane>> destroyed_;
  std::unique_ptr<Capture> graph_;
  std::vector<Live> live_;
  int served_ = 0;
};

}  // namespace

int RunWorkload(const Device& device, uint32_t seed, int steps, bool captures) {
  Workload workload(device, seed);
  for (int i = 0; i < steps; ++i) workload.Step(captures);
  StandInFinishAll();
  return workload.served();
}

}  // namespace memweir::test

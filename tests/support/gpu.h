// What the tests of every device need from the stand-in CUDA driver. A build without cuda.h has no
// CUDA device, so it never calls for more than the watch.
#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace memweir::test {

[[nodiscard]] bool HasCuda();

// The work that a test has put on a CUstream. It lags until it is finished here.
class GpuWork {
 public:
  explicit GpuWork(uint64_t stream) : stream_(stream) {}

  // It writes the range, which may be empty.
  void Launch(uint64_t address, uint64_t size);
  // The first `count` launches, or all if that is 0.
  void Finish(uint64_t count);

 private:
  uint64_t stream_;
  std::mutex mutex_;
  std::vector<uint64_t> tickets_;
};

// Fails the test case that it is declared in if the driver records a violation, or is left holding
// more than before. Declare it before the devices.
class DriverWatch {
 public:
  DriverWatch();
  DriverWatch(const DriverWatch&) = delete;
  DriverWatch& operator=(const DriverWatch&) = delete;
  ~DriverWatch();

  // For a pool that cannot give all back: a release has failed, or it was closed under work.
  void AllowLeaks() { held_.clear(); }

 private:
  std::vector<std::pair<const char*, int64_t>> held_;
};

}  // namespace memweir::test

// The driver's objects as C++ values, for tests that play the pool's caller.
#pragma once

#include <string>

#include "tests/cuda/stand_in/stand_in.h"  // IWYU pragma: export
#include "tests/support/objects.h"         // IWYU pragma: export

// Declares `way`, and runs the rest of the test case once for each.
#define IN_BOTH_WAYS()                                   \
  const Way way = GENERATE(Way::kWrapped, Way::kNative); \
  INFO((way == Way::kWrapped ? "wrapped" : "native_stream"))

namespace memweir::test {

// Throws unless a driver call succeeded.
void Must(CUresult result);

// Changes a setting of the stand-in for as long as it lives.
class DriverSetting {
 public:
  DriverSetting(const char* name, uint64_t value)
      : name_(name), before_(StandInSet(name, static_cast<int64_t>(value))) {}
  DriverSetting(const DriverSetting&) = delete;
  ~DriverSetting() { StandInSet(name_, before_); }

 private:
  const char* name_;
  int64_t before_;
};

[[nodiscard]] inline uint64_t DriverHas(const char* gauge) {
  return static_cast<uint64_t>(StandInGet(gauge));
}

// Makes a GPU's primary context current. Like the runtime API, it never releases that.
class Current {
 public:
  explicit Current(CUdevice gpu = 0);
  Current(const Current&) = delete;
  ~Current() { cuCtxPopCurrent(nullptr); }
};

[[nodiscard]] CUcontext CurrentContext();

// How a stream is named to the pool.
enum class Way : uint8_t { kWrapped, kNative };

// A caller's CUstream, and the pool's calls on it.
class Lane {
 public:
  Lane(const Device& device, Way way, unsigned flags = CU_STREAM_NON_BLOCKING, CUdevice gpu = 0);
  // The legacy or the per-thread stream.
  Lane(const Device& device, Way way, CUstream special);
  Lane(const Lane&) = delete;
  // Finishes its work first.
  ~Lane();

  [[nodiscard]] CUstream handle() const { return handle_; }

  [[nodiscard]] Buffer Allocate(uint64_t size, uint64_t capture_group = 0) const;
  // Leaves the buffer empty on an error.
  [[nodiscard]] Error TryAllocate(uint64_t size, Buffer& buffer, uint64_t capture_group = 0) const;
  void Free(Buffer& buffer) const;
  [[nodiscard]] Error TryRecordUse(const Buffer& buffer, bool wait = false) const;
  // Records the use, and touches the buffer.
  void Use(const Buffer& buffer, bool wait = false);

  // Launches work that writes the buffer, and lags.
  void Touch(const Buffer& buffer);
  // Allocates, touches, frees, and gives the address that the buffer had.
  uint64_t CycleBusy(uint64_t size, uint64_t capture_group = 0);
  void Finish() const { StandInFinish(last_ticket_); }
  // Ends the stream while its work goes on.
  void Destroy();

 private:
  void Name(Way way);

  MW_Device* device_;
  CUstream handle_ = nullptr;
  bool owns_handle_ = false;
  MW_Stream* wrapped_ = nullptr;
  uint64_t native_ = 0;
  uint64_t last_ticket_ = 0;
};

// Makes `later` wait for the work so far on `earlier`, or join its capture.
void OrderAfter(const Lane& later, const Lane& earlier);

// Begins a capture, and owns the graph that comes of it.
class Capture {
 public:
  explicit Capture(const Lane& lane, CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);
  Capture(const Capture&) = delete;
  ~Capture();

  // Ends the capture and instantiates the graph. False if the capture was invalidated.
  [[nodiscard]] bool End();
  void Launch(const Lane& lane) const;
  void DestroyGraph();
  void DestroyExecutable();

 private:
  CUstream capturing_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace memweir::test

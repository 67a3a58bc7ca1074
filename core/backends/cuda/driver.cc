#include "core/backends/cuda/driver.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "core/os/mutex.h"
#include "core/os/process.h"

namespace memweir::cuda {
namespace {

constexpr int kOldestDriver = 12000;
constexpr int kGreenContextsSince = 12040;
constexpr int kContextEventsSince = 12050;

// Only the headers of CUDA 12.8 and later name these errors.
constexpr int kContained = 226;
constexpr int kTensorMemoryLeak = 721;

enum class Life : uint8_t { kUsable, kExiting, kForked };
constinit std::atomic<Life> life{Life::kUsable};
constinit std::atomic<const Driver*> loaded{nullptr};

const char* WhyUnusable() {
  return life == Life::kForked
             ? "CUDA cannot be used after a fork; start the child by spawning instead"
             : "the process is exiting, and CUDA is not called any more";
}

// A Status carries only text that lasts. There are few different ones.
const char* Keep(std::string text) {
  static auto* const kept = new std::set<std::string>;
  const std::scoped_lock lock(os::LeafMutex());
  return kept->insert(std::move(text)).first->c_str();
}

template <class Function>
Function Exported(const char* name) {
  return reinterpret_cast<Function>(os::LoadFunction("libcuda.so.1", name, "the NVIDIA driver"));
}

[[noreturn]] void ThrowUnavailable(const std::string& why) { throw Error(Code::kUnavailable, why); }

std::string WhyInitFailed(CUresult code) {
  switch (code) {
    case CUDA_ERROR_STUB_LIBRARY:
      return "libcuda.so.1 is the CUDA Toolkit's stub, not a driver; take its stubs folder out of "
             "LD_LIBRARY_PATH";
    case CUDA_ERROR_NO_DEVICE:
      return "the NVIDIA driver finds no GPU (see CUDA_VISIBLE_DEVICES)";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "libcuda.so.1 does not match the kernel's NVIDIA driver; reboot after an upgrade";
    case CUDA_ERROR_NOT_INITIALIZED:
      return "CUDA cannot be initialised; was this process forked from one that had used it?";
    default:
      return "cuInit failed with CUDA error " + std::to_string(code);
  }
}

int Initialise() {
  int version = 0;
  const CUresult asked = Exported<PFN_cuDriverGetVersion_v2020>("cuDriverGetVersion")(&version);
  if (asked == CUDA_ERROR_STUB_LIBRARY) ThrowUnavailable(WhyInitFailed(asked));
  if (asked == CUDA_SUCCESS && version < kOldestDriver) {
    ThrowUnavailable("the NVIDIA driver is too old: it supports CUDA " +
                     std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10) +
                     ", and 12.0 or later is needed");
  }
  const CUresult started = Exported<PFN_cuInit_v2000>("cuInit")(0);
  if (started != CUDA_SUCCESS) ThrowUnavailable(WhyInitFailed(started));
  if (asked != CUDA_SUCCESS) {
    ThrowUnavailable("cuDriverGetVersion failed with CUDA error " + std::to_string(asked));
  }

  // After cuInit, so that the exit handler runs before the driver's own.
  static constinit std::atomic<bool> watching{false};
  if (!watching.exchange(true)) {
    os::OnFork(nullptr, nullptr, [] { life = Life::kForked; });
    (void)std::atexit([] { life = Life::kExiting; });
  }
  return version;
}

std::unique_ptr<Driver> FindFunctions(int driver_version) {
  const auto get_address = Exported<PFN_cuGetProcAddress_v12000>("cuGetProcAddress_v2");
  const auto look_up = [&]<class Function>(Entry<Function>& entry, const char* name, int version) {
    void* address = nullptr;
    const bool found = get_address(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                                   nullptr) == CUDA_SUCCESS &&
                       address != nullptr;
    const Function unsupported = [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; };
    entry = {found ? reinterpret_cast<Function>(address) : unsupported, name};
    return found;
  };
  const auto find = [&](auto& entry, const char* name, int version) {
    if (!look_up(entry, name, version)) {
      ThrowUnavailable(std::string("the NVIDIA driver lacks ") + name);
    }
  };
  auto driver = std::make_unique<Driver>();
#define MW_FIND(name, version) find(driver->name, "cu" #name, version);
  MW_FOR_EACH_CUDA_FUNCTION(MW_FIND)
#undef MW_FIND
#define MW_LOOK_UP(name, version) look_up(driver->name, "cu" #name, version);
  MW_FOR_EACH_CUDA_SHARING_FUNCTION(MW_LOOK_UP)
#undef MW_LOOK_UP
  const auto find_if_there = [&](auto& entry, const char* name, int version) {
    if (driver_version < version || !look_up(entry, name, version)) entry = {};
  };
  find_if_there(driver->StreamGetGreenCtx, "cuStreamGetGreenCtx", kGreenContextsSince);
  find_if_there(driver->CtxRecordEvent, "cuCtxRecordEvent", kContextEventsSince);
  return driver;
}

}  // namespace

bool Usable() noexcept { return life.load(std::memory_order_relaxed) == Life::kUsable; }

const Driver& Cu() noexcept { return *loaded.load(std::memory_order_acquire); }

const Driver& LoadDriver() {
  if (!Usable()) throw Error(Code::kFailedPrecondition, WhyUnusable());
  if (loaded != nullptr) return Cu();
  // Threads may race here, which costs less than a lock that a fork could strand.
  std::unique_ptr<Driver> driver = FindFunctions(Initialise());
  const Result counted = driver->DeviceGetCount(&driver->device_count);
  if (!counted.ok()) {
    ThrowUnavailable("cuDeviceGetCount failed with CUDA error " + std::to_string(counted.code));
  }
  if (driver->device_count == 0) ThrowUnavailable(WhyInitFailed(CUDA_ERROR_NO_DEVICE));
  const Driver* none = nullptr;
  if (loaded.compare_exchange_strong(none, driver.get())) return *driver.release();
  return Cu();
}

bool Result::ruins_context() const {
  switch (code) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
      return true;
    default:
      return std::cmp_equal(+code, kContained) || std::cmp_equal(+code, kTensorMemoryLeak);
  }
}

Status Result::status() const noexcept {
  if (ok()) return {};
  if (!Usable()) return Status::Failed(WhyUnusable(), Code::kFailedPrecondition);
  const char* why = nullptr;
  try {
    const char* name = nullptr;
    const char* meaning = nullptr;
    const bool known =
        Cu().GetErrorName(code, &name).ok() && Cu().GetErrorString(code, &meaning).ok();
    std::string text =
        std::string(function) + " gave " +
        (known ? name + (" (" + std::string(meaning) + ")") : "CUDA error " + std::to_string(code));
    if (ruins_context()) {
      text +=
          "; an earlier kernel's fault or a reset has ruined the CUDA context, so restart the "
          "process";
    }
    why = Keep(std::move(text));
  } catch (const std::bad_alloc&) {
    why = function;
  }
  if (code == CUDA_ERROR_OUT_OF_MEMORY) return Status::OutOfMemory(why);
  return Status::Failed(why, ruins_context() ? Code::kUnavailable : Code::kInternal);
}

void Result::Check() const {
  if (!ok()) throw DriverError(status());
}

}  // namespace memweir::cuda

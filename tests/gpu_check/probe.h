// What the probes of the driver share: calls, clocks, and a line for each answer.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

// The function that cuda.h means by a name, which is often a later version of it.
#define CU(name) CU_EXPANDED(name)
#define CU_EXPANDED(name) reinterpret_cast<decltype(&(name))>(::probe::Load(#name))

#define MUST(name, ...) ::probe::Require(CU(name)(__VA_ARGS__), #name)

namespace probe {

inline constexpr size_t kMiB = size_t{1} << 20U;

inline void* Find(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) throw std::runtime_error("libcuda.so.1 cannot be loaded");
  return dlsym(driver, name);
}

inline void* Load(const char* name) {
  void* function = Find(name);
  if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
  return function;
}

inline std::string NameOf(CUresult result) {
  const char* name = nullptr;
  CU(cuGetErrorName)(result, &name);
  return name != nullptr ? name : "error " + std::to_string(result);
}

inline void Require(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(function + (" gave " + NameOf(result)));
}

inline void Answer(const std::string& question, const std::string& answer) {
  std::printf("%s\t%s\n", question.c_str(), answer.c_str());
  std::fflush(stdout);
}

template <class Body>
double Microseconds(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

inline std::string Median(std::vector<double> microseconds) {
  std::ranges::sort(microseconds);
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.3f us", microseconds[microseconds.size() / 2]);
  return text.data();
}

// The median of several batches.
template <class... Parameters, class... Arguments>
void AnswerCost(const std::string& question, CUresult (*function)(Parameters...),
                Arguments... arguments) {
  constexpr int kCalls = 100;
  std::vector<double> batches(9);
  for (double& batch : batches) {
    batch = Microseconds([&] {
              for (int i = 0; i < kCalls; ++i) Require(function(arguments...), question.c_str());
            }) /
            kCalls;
  }
  Answer(question, Median(batches));
}

inline CUstream NewStream() {
  CUstream stream = nullptr;
  MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

inline CUevent NewEvent() {
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  return event;
}

// Keeps a stream busy for 20 ms. The stand-in runs no kernels, but has work that lags.
inline void LaunchLongKernel(CUstream stream) {
  if (void* launch = Find("StandInLaunch")) {
    reinterpret_cast<int64_t (*)(const char*, int64_t)>(Load("StandInSet"))("finish_on_wait", 1);
    reinterpret_cast<uint64_t (*)(CUstream, CUdeviceptr, size_t)>(launch)(stream, 0, 0);
    return;
  }
  static constexpr const char* kSpin = R"(
    .version 7.0
    .target sm_75
    .address_size 64
    .visible .entry spin() {
      .reg .u64 %end, %now;
      .reg .pred %more;
      mov.u64 %end, %globaltimer;
      add.u64 %end, %end, 20000000;
    again:
      mov.u64 %now, %globaltimer;
      setp.lt.u64 %more, %now, %end;
      @%more bra again;
      ret;
    })";
  static CUfunction spin = nullptr;
  if (spin == nullptr) {
    CUmodule module = nullptr;
    MUST(cuModuleLoadData, &module, kSpin);
    MUST(cuModuleGetFunction, &spin, module, "spin");
  }
  MUST(cuLaunchKernel, spin, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

// The five steps in the life of a page of GPU 0.
struct Page {
  size_t size;
  CUdeviceptr address = Reserve(size);
  CUmemGenericAllocationHandle handle = 0;

  static CUdeviceptr Reserve(size_t bytes) {
    CUdeviceptr start = 0;
    MUST(cuMemAddressReserve, &start, bytes, 0, 0, 0);
    return start;
  }

  CUresult Create() {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    return CU(cuMemCreate)(&handle, size, &properties, 0);
  }
  [[nodiscard]] CUresult Map() const { return CU(cuMemMap)(address, size, 0, handle, 0); }
  [[nodiscard]] CUresult SetAccess() const {
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CU(cuMemSetAccess)(address, size, &access, 1);
  }
  [[nodiscard]] CUresult Unmap() const { return CU(cuMemUnmap)(address, size); }
  [[nodiscard]] CUresult Release() const { return CU(cuMemRelease)(handle); }

  // Creates it too, unless it was given a handle.
  void MakeUsable() {
    if (handle == 0) Require(Create(), "cuMemCreate");
    Require(Map(), "cuMemMap");
    Require(SetAccess(), "cuMemSetAccess");
  }

  struct Step {
    const char* name;
    std::function<CUresult()> run;
  };
  std::vector<Step> Steps() {
    return {{"cuMemCreate", [this] { return Create(); }},
            {"cuMemMap", [this] { return Map(); }},
            {"cuMemSetAccess", [this] { return SetAccess(); }},
            {"cuMemUnmap", [this] { return Unmap(); }},
            {"cuMemRelease", [this] { return Release(); }}};
  }
};

}  // namespace probe

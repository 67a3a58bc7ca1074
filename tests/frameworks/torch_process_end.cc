// Usage: torch_process_end LIBRARY
//
// Processes fork and exit with live tensors and frees in flight. The stand-in ends any that calls
// the driver in a forked child or during exit, so each must have status 0.
#include <cstdio>

#include "tests/cuda/stand_in/stand_in.h"
#include "tests/frameworks/pluggable_allocator.h"
#include "tests/support/child_process.h"

namespace memweir::test {
namespace {

constexpr size_t kSize = 3 << 20;
constexpr int kProcesses = 100;

// Like PyTorch's static workspaces, they are freed after the driver has gone.
struct StaticTensors {
  const PluggableAllocator* torch = nullptr;
  CUstream stream = nullptr;
  void* plain = nullptr;
  void* shared = nullptr;
  void* segment = nullptr;

  void Free() const {
    torch->free(plain, kSize, 0, nullptr);
    torch->free(shared, kSize, 0, nullptr);
    torch->free_segment(segment, kSize, 0, stream);
  }

  ~StaticTensors() {
    if (torch != nullptr) Free();
  }
} tensors;

bool AllocationFails(const PluggableAllocator& torch) {
  try {
    torch.allocate(kSize, 0, nullptr);
  } catch (const std::runtime_error& error) {
    return std::string(error.what()).find("fork") != std::string::npos;
  }
  return false;
}

bool WorkAndExit(const char* library) {
  const auto& torch = *new PluggableAllocator(dlopen(library, RTLD_NOW));
  UseGpu(0);
  cuStreamCreate(&tensors.stream, CU_STREAM_NON_BLOCKING);
  tensors.torch = &torch;
  tensors.plain = torch.allocate(kSize, 0, nullptr);
  tensors.shared = torch.allocate(kSize, 0, nullptr);
  tensors.segment = torch.allocate_segment(kSize, 0, tensors.stream);
  torch.record_stream(tensors.shared, tensors.stream);

  void* in_flight = torch.allocate(kSize, 0, tensors.stream);
  StandInLaunch(tensors.stream, reinterpret_cast<CUdeviceptr>(in_flight), kSize);
  torch.record_stream(in_flight, nullptr);
  torch.free(in_flight, kSize, 0, tensors.stream);

  const bool child_is_sound = HoldsInChild([&] {
    tensors.Free();
    torch.reset();
    return AllocationFails(torch);
  });
  if (!child_is_sound) return false;
  // Registered last, so it runs first: the driver's own exit handler may be as early.
  std::atexit(StandInBeginExit);
  std::exit(EXIT_SUCCESS);
}

}  // namespace
}  // namespace memweir::test

int main(int count, char** arguments) {
  for (int i = 0; i < memweir::test::kProcesses; ++i) {
    if (count != 2 ||
        !memweir::test::HoldsInChild([&] { return memweir::test::WorkAndExit(arguments[1]); })) {
      std::fprintf(stderr, "process %d did not end well\n", i);
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}

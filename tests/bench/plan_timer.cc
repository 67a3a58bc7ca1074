// Makes the first plan for a model-like program of a given size. Prints the CPU time and the growth
// of the peak resident memory that this took, as JSON.
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <random>
#include <vector>

#include "tests/support/api.h"

namespace {

// A training step. Going forward, a quarter of the results are kept for the backward pass; the
// rest, and the gradients on the way back, are read within the next few steps.
std::vector<MW_ProgramBuffer> TrainingStep(int64_t count) {
  std::mt19937_64 random(1);
  std::vector<MW_ProgramBuffer> buffers;
  buffers.reserve(static_cast<size_t>(count));
  for (int64_t step = 0; step < count; ++step) {
    const bool kept = step < count / 2 && random() % 4 == 0;
    const int64_t last_read = kept ? count - step : step;
    const uint64_t size = (1 + random() % 4) << (8 + random() % 14);
    buffers.push_back({.struct_size = MW_ProgramBuffer_STRUCT_SIZE,
                       .size = size,
                       .alignment = 256,
                       .lower = step,
                       .upper = last_read + 2 + static_cast<int64_t>(random() % 8)});
  }
  return buffers;
}

// Not getrusage's figure, which starts at that of the parent process.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  int64_t kibibytes = 0;
  if (!(status >> kibibytes)) throw std::runtime_error("/proc/self/status has no VmHWM");
  return kibibytes * 1024;
}

void Measure(int64_t count) {
  const std::vector<MW_ProgramBuffer> buffers = TrainingStep(count);
  const int64_t resident = PeakResidentBytes();
  const std::clock_t start = std::clock();
  MW_Executable* executable =
      MW_CALL(Executable_Compile, .buffers = buffers.data(), .num_buffers = buffers.size(),
              .buffer_stride = sizeof(MW_ProgramBuffer), .work_limit = 1)
          .executable;
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const auto info = MW_CALL(Executable_Info, .executable = executable);
  std::cout << R"({"seconds": )" << seconds << R"(, "memory_bytes": )"
            << PeakResidentBytes() - resident << R"(, "arena_bytes": )" << info.arena_bytes
            << R"(, "bound_bytes": )" << info.lower_bound_bytes << "}\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("give the number of buffers");
    Measure(std::stoll(argv[1]));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "plan_timer: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

// In place of gpu.cc, in a build without cuda.h.
#include <cstdlib>

#include "tests/support/gpu.h"

namespace memweir::test {

bool HasCuda() { return false; }

void GpuWork::Launch(uint64_t, uint64_t) { std::abort(); }
void GpuWork::Finish(uint64_t) { std::abort(); }

DriverWatch::DriverWatch() = default;
DriverWatch::~DriverWatch() = default;

}  // namespace memweir::test

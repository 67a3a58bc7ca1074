// Programs and executables of the C interface as C++ values.
#pragma once

#include <memory>
#include <random>
#include <vector>

#include "tests/support/objects.h"

// MW_BUFFER(.size = 8, .upper = 1) is that MW_ProgramBuffer, with its size set.
#define MW_BUFFER(...) (MW_ProgramBuffer{.struct_size = MW_ProgramBuffer_STRUCT_SIZE, __VA_ARGS__})

namespace memweir::test {

using Buffers = std::vector<MW_ProgramBuffer>;

MW_ProgramBuffer Temporary(uint64_t size, int64_t lower, int64_t upper);
MW_ProgramBuffer Argument(uint64_t size, int64_t upper = 0);
MW_ProgramBuffer Output(uint64_t size, int64_t lower = 0);
MW_ProgramBuffer OutputOver(size_t donor, uint64_t size, int64_t lower);
MW_ProgramBuffer OnHost(MW_ProgramBuffer buffer);

// Temporaries that fill a rectangle of this height exactly, so that it is the optimum. Greedy
// methods do not find it.
Buffers Jigsaw(uint64_t seed, size_t count, uint64_t height);

class Executable {
 public:
  // Of `options`, only what follows buffer_stride is read.
  explicit Executable(const Buffers& buffers, MW_Executable_Compile_Args options = {});
  static Error Try(const Buffers& buffers, MW_Executable_Compile_Args options = {});

  operator MW_Executable*() const { return handle_.get(); }
  [[nodiscard]] MW_Executable_GetCompiledMemoryStats_Args Stats() const;
  [[nodiscard]] MW_Executable_Allocation_Args AllocationOf(size_t buffer) const;

  MW_Executable_Info_Args info{};
  std::vector<uint64_t> allocations;
  std::vector<uint64_t> offsets;

 private:
  struct Destroy {
    void operator()(MW_Executable* executable) const;
  };
  std::unique_ptr<MW_Executable, Destroy> handle_;
};

}  // namespace memweir::test

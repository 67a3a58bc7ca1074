#include "tests/plan/programs.h"

#include <algorithm>

namespace memweir::test {
namespace {

MW_Executable_Compile_Args Complete(const Buffers& buffers, MW_Executable_Compile_Args args) {
  args.struct_size = MW_Executable_Compile_Args_STRUCT_SIZE;
  args.buffers = buffers.data();
  args.num_buffers = buffers.size();
  args.buffer_stride = sizeof(MW_ProgramBuffer);
  return args;
}

}  // namespace

MW_ProgramBuffer Temporary(uint64_t size, int64_t lower, int64_t upper) {
  return MW_BUFFER(.size = size, .lower = lower, .upper = upper);
}

MW_ProgramBuffer Argument(uint64_t size, int64_t upper) {
  return MW_BUFFER(.kind = MW_BufferKind_ARGUMENT, .size = size, .upper = upper);
}

MW_ProgramBuffer Output(uint64_t size, int64_t lower) {
  return MW_BUFFER(.kind = MW_BufferKind_OUTPUT, .size = size, .lower = lower);
}

MW_ProgramBuffer OutputOver(size_t donor, uint64_t size, int64_t lower) {
  MW_ProgramBuffer output = Output(size, lower);
  output.donor_is_set = true;
  output.donor = donor;
  return output;
}

MW_ProgramBuffer OnHost(MW_ProgramBuffer buffer) {
  buffer.space = MW_MemorySpace_HOST;
  return buffer;
}

Buffers Jigsaw(uint64_t seed, size_t count, uint64_t height) {
  std::mt19937_64 random(seed);
  Buffers done;
  Buffers column{Temporary(height, 0, 0)};  // What is live, from the bottom up.
  // At each step two neighbours end, and their bytes are cut anew into one, two or three.
  for (int64_t now = 1; done.size() + column.size() < count; ++now) {
    const auto first = column.begin() + static_cast<ptrdiff_t>(random() % column.size());
    const auto last = first + std::min<ptrdiff_t>(2, column.end() - first);
    uint64_t bytes = 0;
    for (auto ending = first; ending != last; ++ending) {
      done.push_back(Temporary(ending->size, ending->lower, now));
      bytes += ending->size;
    }
    auto place = column.erase(first, last);
    for (uint64_t cuts = column.size() < 8 ? 2 : random() % 2; cuts != 0 && bytes > 1; --cuts) {
      const uint64_t size = 1 + random() % (bytes - 1);
      place = column.insert(place, Temporary(size, now, 0));
      bytes -= size;
    }
    column.insert(place, Temporary(bytes, now, 0));
  }
  for (const MW_ProgramBuffer& live : column)
    done.push_back(Temporary(live.size, live.lower, INT32_MAX));
  std::ranges::shuffle(done, random);
  return done;
}

Executable::Executable(const Buffers& buffers, MW_Executable_Compile_Args options)
    : allocations(buffers.size()),
      offsets(buffers.size()),
      handle_(Call(MW_GetApi()->MW_Executable_Compile, Complete(buffers, options)).executable) {
  info = MW_CALL(Executable_Info, .executable = *this, .buffer_allocations = allocations.data(),
                 .buffer_offsets = offsets.data(), .buffer_capacity = buffers.size());
}

Error Executable::Try(const Buffers& buffers, MW_Executable_Compile_Args options) {
  options = Complete(buffers, options);
  Error error(MW_GetApi()->MW_Executable_Compile(&options));
  Destroy{}(options.executable);
  return error;
}

MW_Executable_GetCompiledMemoryStats_Args Executable::Stats() const {
  return MW_CALL(Executable_GetCompiledMemoryStats, .executable = *this);
}

MW_Executable_Allocation_Args Executable::AllocationOf(size_t buffer) const {
  return MW_CALL(Executable_Allocation, .executable = *this, .index = allocations.at(buffer));
}

void Executable::Destroy::operator()(MW_Executable* executable) const {
  MW_TRY(Executable_Destroy, .executable = executable);
}

}  // namespace memweir::test

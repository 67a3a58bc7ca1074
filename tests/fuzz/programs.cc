// Programs, valid or not, for the planner. A plan passes the library's checker, and then ours.

#include <algorithm>

#include "tests/fuzz/fuzzer.h"
#include "tests/stress/caller.h"
#include "tests/stress/random_program.h"

namespace memweir::stress {
namespace {

struct Placed {
  MW_ProgramBuffer buffer;
  uint64_t allocation;
  uint64_t offset;
};

struct Span {
  uint64_t start = 0;
  uint64_t size = 0;
};

// Of temporaries, and of the outputs whose bytes they may borrow.
Span BytesNeededAt(const Placed& placed, int64_t time) {
  const MW_ProgramBuffer& buffer = placed.buffer;
  if (buffer.kind == MW_BufferKind_OUTPUT) {
    const bool throughout = buffer.lower == 0 && buffer.upper == 0;
    return throughout || time >= buffer.lower ? Span{0, buffer.size} : Span();
  }
  if (time < buffer.lower || time >= buffer.upper) return {};
  for (const MW_Gap& gap : std::span(buffer.gaps, buffer.num_gaps)) {
    if (gap.lower <= time && time < gap.upper) return {placed.offset + gap.offset, gap.size};
  }
  return {placed.offset, buffer.size};
}

void CheckApart(const Placed& temporary, const Placed& other) {
  std::vector<int64_t> times;
  for (const MW_ProgramBuffer& buffer : {temporary.buffer, other.buffer}) {
    times.push_back(buffer.lower);
    for (const MW_Gap& gap : std::span(buffer.gaps, buffer.num_gaps))
      times.insert(times.end(), {gap.lower, gap.upper});
  }
  for (const int64_t time : times) {
    const Span a = BytesNeededAt(temporary, time);
    const Span b = BytesNeededAt(other, time);
    EXPECT(a.size == 0 || b.size == 0 || a.start + a.size <= b.start ||
           b.start + b.size <= a.start);
  }
}

void CheckPlan(const std::vector<MW_ProgramBuffer>& buffers,
               const MW_Executable_Compile_Args& compiled) {
  std::vector<uint64_t> allocations(buffers.size());
  std::vector<uint64_t> offsets(buffers.size());
  const auto info = MW_CALL(Executable_Info, .executable = compiled.executable,
                            .buffer_allocations = allocations.data(),
                            .buffer_offsets = offsets.data(), .buffer_capacity = buffers.size());
  const uint64_t capacity = compiled.capacity_is_set ? compiled.capacity_bytes : MW_NO_LIMIT;
  EXPECT(info.lower_bound_bytes <= info.arena_bytes);
  EXPECT((info.verdict == MW_Verdict_FITS) == (info.arena_bytes <= capacity));

  const auto placed = [&](size_t index) {
    return Placed{buffers[index], allocations[index], offsets[index]};
  };
  for (size_t index = 0; index < buffers.size(); ++index) {
    const MW_ProgramBuffer& buffer = buffers[index];
    const auto home = MW_CALL(Executable_Allocation, .executable = compiled.executable,
                              .index = allocations[index]);
    EXPECT(home.space == buffer.space);
    EXPECT(offsets[index] % std::max<uint64_t>(buffer.alignment, 1) == 0);
    EXPECT(!buffer.offset_is_set || offsets[index] == buffer.offset);
    if (buffer.size == 0) continue;
    EXPECT(offsets[index] + buffer.size <= home.size);
    for (size_t other = 0; other < buffers.size() && buffer.kind == MW_BufferKind_TEMPORARY;
         ++other) {
      const MW_BufferKind kind = buffers[other].kind;
      if (other != index && allocations[other] == allocations[index] &&
          (kind == MW_BufferKind_TEMPORARY || kind == MW_BufferKind_OUTPUT)) {
        CheckApart(placed(index), placed(other));
      }
    }
  }
}

}  // namespace

void Fuzz(std::span<const uint8_t> input) {
  Choices choices(input);
  const bool wild = choices.OneIn(2);
  const RandomProgram program(choices, 24, wild);
  auto args =
      MW_ARGS(Executable_Compile, .buffers = program.buffers.data(),
              .num_buffers = program.buffers.size(), .buffer_stride = sizeof(MW_ProgramBuffer),
              .code_size = wild && choices.OneIn(8) ? choices.Extreme() : 0,
              .capacity_bytes = choices.Below(choices.Of<uint64_t>({1 << 10, 1 << 24})),
              .capacity_is_set = choices.OneIn(2),
              .work_limit = choices.Of<uint64_t>({20'000, 1, 200'000}));
  const test::Error error(MW_GetApi()->MW_Executable_Compile(&args));
  if (!error.ok()) {
    CheckMessage(error.message());
    if (!wild || error.code() != MW_Error_Code_INVALID_ARGUMENT)
      Fail(__FILE__, __LINE__, error.message().c_str());
    return;
  }
  CheckPlan(program.buffers, args);
  MW_CALL(Executable_Destroy, .executable = args.executable);
}

}  // namespace memweir::stress

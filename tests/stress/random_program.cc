#include "tests/stress/random_program.h"

namespace memweir::stress {
namespace {

int64_t Steps(Choices& choices, int64_t below) {
  return static_cast<int64_t>(choices.Below(static_cast<uint64_t>(below)));
}

void AddGaps(Choices& choices, MW_ProgramBuffer& buffer, std::vector<MW_Gap>& gaps) {
  for (int64_t time = buffer.lower; time < buffer.upper && choices.OneIn(3);) {
    MW_Gap gap{.lower = time + Steps(choices, buffer.upper - time)};
    time = gap.upper = gap.lower + 1 + Steps(choices, buffer.upper - gap.lower);
    if (choices.OneIn(2)) {
      gap.offset = choices.Below(buffer.size + 1);
      gap.size = choices.Below(buffer.size - gap.offset + 1);
    }
    gaps.push_back(gap);
  }
  buffer.gaps = gaps.data();
  buffer.num_gaps = gaps.size();
}

void Disturb(Choices& choices, MW_ProgramBuffer& buffer, std::vector<MW_Gap>& gaps) {
  const uint64_t value = choices.OneIn(2) ? choices.Extreme() : choices.Below(256);
  const auto time = static_cast<int64_t>(choices.OneIn(2) ? value : 0 - value);
  MW_Gap spare{};
  MW_Gap& gap = gaps.empty() ? spare : gaps[choices.Below(gaps.size())];
  if (choices.OneIn(2)) {
    uint64_t* field = choices.Of(
        {&buffer.offset, &buffer.size, &buffer.alignment, &buffer.donor, &gap.offset, &gap.size});
    *field = value;
    buffer.offset_is_set |= field == &buffer.offset;
    buffer.donor_is_set |= field == &buffer.donor;
  } else if (!choices.OneIn(4)) {
    *choices.Of({&buffer.lower, &buffer.upper, &gap.lower, &gap.upper}) = time;
  } else {
    buffer.name = choices.Of({"a", "b", "\x1b[2J"});
    buffer.kind = static_cast<MW_BufferKind>(choices.Below(5));
    buffer.space = static_cast<MW_MemorySpace>(choices.Below(3));
  }
}

}  // namespace

RandomProgram::RandomProgram(Choices& choices, size_t most_buffers, bool wild) {
  for (size_t left = choices.Below(most_buffers + 1); left != 0; --left) {
    MW_ProgramBuffer buffer{.struct_size = MW_ProgramBuffer_STRUCT_SIZE,
                            .size = choices.Below(choices.Of<uint64_t>({16, 256, 1 << 22})),
                            .alignment = choices.Of<uint64_t>({0, 1, 3, 8, 256, 4096}),
                            .lower = Steps(choices, 16)};
    buffer.upper = buffer.lower + 1 + Steps(choices, 8);
    if (choices.OneIn(4)) buffer.kind = static_cast<MW_BufferKind>(choices.Below(4));
    if (choices.OneIn(16)) buffer.space = MW_MemorySpace_HOST;
    gaps.emplace_back();
    if (buffer.kind == MW_BufferKind_TEMPORARY) AddGaps(choices, buffer, gaps.back());
    if (!buffers.empty() && buffers.back().kind == MW_BufferKind_ARGUMENT && choices.OneIn(2)) {
      const MW_ProgramBuffer& donor = buffers.back();
      buffer = {.struct_size = buffer.struct_size,
                .kind = MW_BufferKind_OUTPUT,
                .space = donor.space,
                .size = donor.size,
                .lower = buffer.lower,
                .donor_is_set = true,
                .donor = buffers.size() - 1};
    }
    while (wild && choices.OneIn(8)) Disturb(choices, buffer, gaps.back());
    buffers.push_back(buffer);
  }
}

}  // namespace memweir::stress

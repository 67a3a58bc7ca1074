#include "core/plan/temporaries.h"

#include "core/plan/solve/solver.h"

namespace memweir::plan {

void PlaceTemporaries(const Program& program, std::optional<Bytes> /*capacity*/, Effort& effort,
                      Executable& executable) {
  for (const Space space : {Space::kDevice, Space::kHost}) {
    const auto arena = static_cast<Index>(executable.allocations.size());
    ProblemBuilder builder;
    std::vector<Index> members;
    std::vector<Use> uses;
    bool used = false;
    Bytes least = 0;
    for (Index index = 0; index < program.size(); ++index) {
      const Buffer& buffer = program[index];
      if (buffer.kind != Kind::kTemporary || buffer.space != space) continue;
      used = true;
      uses.clear();
      program.AppendUses(buffer, uses);
      executable.locations[index] = {arena, buffer.pin != kUnpinned ? buffer.pin : 0};
      least = std::max(least, executable.locations[index].offset + buffer.size);
      if (uses.empty()) continue;
      builder.Add({buffer.size, buffer.alignment, buffer.pin}, uses);
      members.push_back(index);
    }
    if (!used) continue;
    const Solution solution = Solve(builder.Finish(), effort);
    for (size_t i = 0; i < members.size(); ++i) {
      executable.locations[members[i]].offset = solution.offsets[i];
    }
    executable.figures(space).arena = std::max(least, solution.height);
    executable.allocations.push_back({.size = executable.figures(space).arena, .space = space});
  }
}

}  // namespace memweir::plan

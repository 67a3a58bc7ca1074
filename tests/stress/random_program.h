#pragma once

#include <memweir/memweir.h>

#include <deque>
#include <vector>

#include "tests/stress/choices.h"

namespace memweir::stress {

// A program for the planner. Unless it is `wild`, it is valid and small enough to load.
struct RandomProgram {
  RandomProgram(Choices& choices, size_t most_buffers, bool wild);

  std::vector<MW_ProgramBuffer> buffers;
  std::deque<std::vector<MW_Gap>> gaps;  // The buffers point into these.
};

}  // namespace memweir::stress

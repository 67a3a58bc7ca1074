#pragma once

#include "core/plan/executable.h"

// Replays a program over a plan, from the buffers as they were described. It shares no code with
// the solvers, so that a fault of theirs is an error and not a corrupted tensor.
namespace memweir::plan {

// Throws INVALID_ARGUMENT, naming both, if two pinned buffers need the same byte at the same time.
void RequirePinsApart(const Program& program, Effort& effort);

// Throws INTERNAL unless the plan is valid. Returns the largest sum of live device buffers.
Bytes CheckAndMeasurePeak(const Program& program, const Executable& executable, Effort& effort);

}  // namespace memweir::plan

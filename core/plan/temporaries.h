#pragma once

#include "core/plan/executable.h"

namespace memweir::plan {

// Adds the arenas, and gives every temporary its location. All other buffers have theirs already.
void PlaceTemporaries(const Program& program, std::optional<Bytes> capacity, Effort& effort,
                      Executable& executable);

}  // namespace memweir::plan

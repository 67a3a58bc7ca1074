#pragma once

#include <memory>
#include <span>

#include "core/trace/pickler.h"
#include "core/trace/snapshot.h"

namespace memweir {

// In PyTorch's schema, with the further keys of docs/recording.md.
void WriteSnapshots(std::span<const std::shared_ptr<const Snapshot>> devices, const ByteSink& sink);

}  // namespace memweir

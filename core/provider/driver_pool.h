#pragma once

#include "core/provider/provider.h"

namespace memweir {

// The side of a back end whose driver keeps the cache, and hands out blocks of any size in stream
// order. Calls come from any thread, with no pool lock held.
class DriverPool : Immovable {
 public:
  virtual ~DriverPool() = default;

  // Frees a block after the stream's work so far. Nothing, if the stream cannot take that now.
  virtual std::optional<Status> FreeOn(const Physical& block, StreamRef stream) noexcept = 0;
  virtual Status TrimTo(Bytes keep) noexcept = 0;
};

}  // namespace memweir

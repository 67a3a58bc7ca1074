#pragma once

#include <array>
#include <memory>

#include "core/base/slot_table.h"
#include "core/plan/program.h"
#include "core/plan/solve/effort.h"

namespace memweir::plan {

struct Allocation {
  Bytes size = 0;
  Bytes alignment = 1;  // A power of two.
  Kind kind = Kind::kTemporary;
  Space space = Space::kDevice;
  bool donated = false;

  [[nodiscard]] bool written() const {
    return donated || kind == Kind::kTemporary || kind == Kind::kOutput;
  }
};

struct Location {
  Index allocation = kNone;
  Bytes offset = 0;
};

struct SpaceFigures {
  Bytes code = 0;
  Bytes arguments = 0;
  Bytes outputs = 0;
  Bytes aliases = 0;
  Bytes arena = 0;
  Bytes bound = 0;  // No plan has a smaller arena.
};

// The numbers are the C interface's.
enum class Verdict : uint8_t { kFits, kDoesNotFit, kUndecided };

struct Executable {
  std::vector<Allocation> allocations;
  std::vector<Location> locations;  // One for each buffer.
  SpaceFigures device;
  SpaceFigures host;
  Bytes peak = 0;
  Verdict verdict = Verdict::kFits;
  uint64_t work = 0;

  SpaceFigures& figures(Space space) { return space == Space::kHost ? host : device; }
};

// With a capacity, it stops as soon as it knows whether the device's arena can be that small.
Executable Compile(const Program& program, std::optional<Bytes> capacity, Effort& effort);

// The process's executables. A key is its own handle, and names no device.
Key Publish(Executable executable);
// Both throw for a stale key.
std::shared_ptr<const Executable> FindExecutable(Key key);
void DestroyExecutable(Key key);

}  // namespace memweir::plan

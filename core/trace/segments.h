#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/trace/snapshot.h"

namespace memweir {

// A snapshot in PyTorch's terms, where at every step each buffer lies in a segment and the segments
// sum to the reserved bytes. So a stitched buffer takes its bytes out of their home segments.
// Wrapped buffers, which may overlap, get invented addresses. So does the one segment of "unplaced"
// bytes: the driver's own cache, and what could not be released.
class Segments {
 public:
  struct Segment {
    Extent extent;
    std::vector<Event> buffers;  // By address.
  };
  struct Totals {
    Bytes requested = 0;
    Bytes active = 0;
    Bytes reserved = 0;
    Bytes unplaced = 0;
  };
  // It gets no kFreed. The index is that of the recorded event which the step stands for.
  using StepVisitor = std::function<void(const Event& step, uint64_t index)>;

  explicit Segments(const Snapshot& snapshot);

  [[nodiscard]] const std::vector<Segment>& at_end() const { return at_end_; }
  [[nodiscard]] const Totals& at_start() const { return at_start_; }
  [[nodiscard]] uint64_t dropped() const { return snapshot_.dropped + first_; }
  void ForEachStep(const StepVisitor& visit);

 private:
  // Between real pointers and simulated ones, and small enough for JavaScript's numbers.
  static constexpr Address kUnplaced = 0x8000'0000'0000;
  static constexpr Address kFirstWrapped = 0x9100'0000'0000;

  Event Place(Event buffer);
  [[nodiscard]] std::vector<Extent> HeldAtHome() const;
  void LayOutEnd();
  // Unplaced bytes have address 0 here.
  void Expand(const StepVisitor& visit);

  const Snapshot& snapshot_;
  size_t first_ = 0;  // The ring may begin in the middle of a run of moves.
  std::map<std::pair<Address, Bytes>, Address> wrapped_;
  Address next_wrapped_ = kFirstWrapped;
  std::vector<Segment> at_end_;
  Totals at_start_;
};

// Whether a step is about a segment, and adds to it or takes from it.
constexpr bool Grows(Event::Kind kind) {
  using enum Event::Kind;
  return kind == kReserved || kind == kMovedIn || kind == kUnreleasable;
}
constexpr bool Shrinks(Event::Kind kind) {
  return kind == Event::Kind::kReleased || kind == Event::Kind::kMovedOut;
}
constexpr bool Moves(Event::Kind kind) {
  return kind == Event::Kind::kMovedIn || kind == Event::Kind::kMovedOut;
}

}  // namespace memweir

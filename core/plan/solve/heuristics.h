#pragma once

#include "core/plan/solve/skyline.h"

namespace memweir::plan {

// What items are sorted by: the one that has more of it comes first.
enum class Trait : uint8_t { kSize, kLength, kArea, kPeakLoad, kEarliness, kLateness };

// By the first trait, and among equals by the next.
std::vector<Index> OrderBy(const Problem& problem, std::initializer_list<Trait> traits);

// Finds good plans quickly, and proves nothing.
class Heuristics : Immovable {
 public:
  Heuristics(const Problem& problem, Effort& effort);

  // Whatever the effort.
  Offsets FirstPlan();
  // Fixed orders, each of which wins on some programs.
  void RunPortfolio(Solution& best, Goal goal);
  // Packs again and again until the effort is exhausted, each time favouring what stuck out.
  void Repair(Solution& best, Goal goal);

 private:
  std::optional<Offsets> Pack(std::span<const Index> order);
  [[nodiscard]] std::vector<Index> FavouredOrder() const;
  void Favour(const Offsets& offsets, Bytes target);

  const Problem& problem_;
  Effort& effort_;
  Skyline skyline_;
  bool irregular_;  // It has gaps or pins, around which the skyline wastes room.
  Random random_;
  uint64_t attempts_ = 0;
  std::vector<double> weights_;  // Of the items in one series of attempts, of sections in the next.
};

}  // namespace memweir::plan

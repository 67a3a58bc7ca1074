#pragma once

#include "core/plan/solve/first_fit.h"

namespace memweir::plan {

enum class Outcome : uint8_t { kFound, kImpossible, kUnknown };

// Decides whether a problem fits under a capacity, by building plans from the bottom up.
//
// Every unplaced item has a lowest offset left to it. A decision places an item there, beneath all
// its unplaced neighbours. If that fails, the item is banned: something else must go beneath it,
// which raises its lowest offset. A branch dies when the unplaced items of a section, stacked from
// the lowest of their offsets, pass the capacity. The search works in whichever valley has the
// fewest choices for the failures seen there, and restarts with other orders as it learns them.
class ExactSearch : Immovable {
 public:
  // Its tables grow with the pairs of items that are live together.
  static bool Affordable(const Problem& problem);

  ExactSearch(const Problem& problem, Effort& effort);

  // Runs until the effort is exhausted. What it has learnt carries over to the next call.
  Outcome Run(Bytes capacity);
  // After kFound.
  [[nodiscard]] const Offsets& offsets() const { return offsets_; }

 private:
  struct Stretch {
    Index first;
    Index end;
  };
  struct Decision {
    Index item;
    Stretch part;  // No unplaced item crossed its ends.
    size_t trail;
  };
  struct Change {
    uint64_t* where;
    uint64_t before;
  };
  struct Valley {
    Stretch stretch{0, 0};
    Index section = kNone;
    double score = 0;
  };
  using Lists = std::vector<std::vector<Index>>;

  void ListNeighbours(const Lists& entering);
  void Shuffle();
  Outcome Descend(uint64_t failures_allowed);
  bool Backtrack(Stretch& part, uint64_t& failures);
  [[nodiscard]] Stretch PartIn(Stretch stretch);
  bool FindValley(Stretch part, Valley& best);
  bool ScoreValley(Stretch stretch, Valley& best);
  [[nodiscard]] Index ChooseItem(const Valley& valley) const;

  bool Place(Index item);
  bool Ban(Index item);
  bool RaiseBanned(Index item);
  bool Raise(Index item, Bytes offset);
  Bytes Settle(const Item& item, Bytes least);
  void Touch(Index item);
  bool CheckSections();
  bool Fail(Index section);
  [[nodiscard]] Bytes Clearance(Index below, Index above) const;
  [[nodiscard]] bool Interchangeable(Index a, Index b) const;

  void Set(uint64_t& where, uint64_t value) {
    trail_.push_back({&where, where});
    where = value;
  }
  void UndoTo(size_t trail);

  const Problem& problem_;
  const std::vector<Item>& items_;
  Effort& effort_;
  Random random_;
  Bytes capacity_ = 0;
  std::optional<Occupancy> pins_;
  Bytes grain_;
  std::vector<Bytes> overhang_;
  // Pieces are taken to start at their item's first byte. Where they do not, that proves nothing.
  bool complete_ = true;

  // By item.
  Lists neighbours_;
  std::vector<uint8_t> plain_;
  std::vector<Bytes> lowest_;     // kNoLimit once it is placed.
  std::vector<Bytes> banned_at_;  // kNoLimit unless it is banned.
  Offsets offsets_;
  std::vector<double> merit_;
  std::vector<uint8_t> in_group_;

  // By section.
  Lists live_;
  Lists starting_;
  std::vector<Bytes> floor_;  // The least of its unplaced items' lowest offsets.
  std::vector<Bytes> unplaced_;
  std::vector<uint64_t> crossing_;  // Unplaced items that reach into it from the one before.
  std::vector<uint64_t> witness_;   // The item that sets its floor.
  std::vector<double> blame_;
  std::vector<Index> choices_;

  double blame_step_ = 1;
  uint64_t restarts_ = 0;
  std::vector<Decision> decisions_;
  std::vector<Change> trail_;
  Stretch touched_{kNone, 0};
  std::vector<Index> group_;
};

}  // namespace memweir::plan

#include "core/plan/solve/exact_search.h"

#include <bit>
#include <cmath>

namespace memweir::plan {
namespace {

constexpr Index kMostItems = 4000;
constexpr uint64_t kLargestTables = 6'000'000;
constexpr uint64_t kFailuresInShortestRun = 100;
// Each failure counts for this much more than the one before, so that old ones fade.
constexpr double kBlameGrowth = 1.02;

// An item's merit is the logarithm of its length in sections, plus these.
constexpr double kMeritOfLogSize = 0.3;
constexpr double kMeritOfChance = 0.7;
constexpr double kMeritOfTouchingSide = 0.7;  // Of the valley.
constexpr double kMeritOfLevelTop = 1;        // With that side.
constexpr double kMeritOfLastOffset = 0.4;    // So that a restart keeps much of what worked.

// 1, 1, 2, 1, 1, 2, 4, ... from a count of 1: within a logarithm of the best restart policy.
uint64_t Luby(uint64_t count) {
  while (!std::has_single_bit(count + 1)) count -= std::bit_floor(count) - 1;
  return (count + 1) / 2;
}

}  // namespace

bool ExactSearch::Affordable(const Problem& problem) {
  if (problem.size() > kMostItems) return false;
  std::vector<uint64_t> started(problem.sections + 1);
  for (const Piece& piece : problem.pieces) ++started[piece.first + 1];
  for (Index section = 0; section < problem.sections; ++section) {
    started[section + 1] += started[section];
  }
  uint64_t entries = 0;
  for (const Piece& piece : problem.pieces) {
    entries += piece.end - piece.first + 2 * (started[piece.end] - started[piece.first]);
  }
  return entries <= kLargestTables;
}

ExactSearch::ExactSearch(const Problem& problem, Effort& effort)
    : problem_(problem),
      items_(problem.items),
      effort_(effort),
      grain_(problem.Grain()),
      overhang_(problem.Overhangs(grain_)),
      banned_at_(problem.size(), kNoLimit),
      offsets_(problem.size(), kNoLimit),
      merit_(problem.size()),
      in_group_(problem.size()),
      floor_(problem.sections),
      unplaced_(problem.sections),
      crossing_(problem.sections + 1),
      witness_(problem.sections),
      blame_(problem.sections),
      choices_(problem.sections + 1) {
  if (std::ranges::any_of(items_, &Item::pinned)) pins_.emplace(problem, effort);
  Lists entering(problem.sections);
  live_ = starting_ = entering;
  for (Index i = 0; i < problem.size(); ++i) {
    const Item& item = items_[i];
    starting_[item.first].push_back(i);
    for (Index section = item.first + 1; section < item.end; ++section) ++crossing_[section];
    for (const Piece& piece : problem.PiecesOf(item)) {
      complete_ &= piece.from == 0;
      entering[piece.first].push_back(i);
      for (Index section = piece.first; section < piece.end; ++section) {
        live_[section].push_back(i);
        unplaced_[section] += RoundUp(piece.to, grain_);
      }
    }
    effort.Spend(16 + 4 * (item.end - item.first));
    plain_.push_back(problem.IsPlain(item) ? 1 : 0);
    lowest_.push_back(item.pinned() ? item.pin : Settle(item, 0));
  }
  ListNeighbours(entering);
}

void ExactSearch::ListNeighbours(const Lists& entering) {
  neighbours_.resize(items_.size());
  std::vector<Index> listed_for(items_.size(), kNone);
  for (Index i = 0; i < items_.size(); ++i) {
    listed_for[i] = i;
    for (const Piece& piece : problem_.PiecesOf(items_[i])) {
      for (Index section = piece.first; section < piece.end; ++section) {
        for (const Index other : section == piece.first ? live_[section] : entering[section]) {
          if (std::exchange(listed_for[other], i) != i) neighbours_[i].push_back(other);
        }
      }
    }
    effort_.Spend(2 * neighbours_[i].size());
  }
}

Outcome ExactSearch::Run(Bytes capacity) {
  capacity_ = capacity;
  Outcome outcome = Outcome::kUnknown;
  while (outcome == Outcome::kUnknown && !effort_.exhausted()) {
    Shuffle();
    outcome = Descend(kFailuresInShortestRun * Luby(++restarts_));
    decisions_.clear();
    UndoTo(0);
  }
  return outcome == Outcome::kImpossible && !complete_ ? Outcome::kUnknown : outcome;
}

void ExactSearch::Shuffle() {
  for (Index i = 0; i < items_.size(); ++i) {
    const Item& item = items_[i];
    merit_[i] = std::log(item.end - item.first) + kMeritOfLogSize * std::log(item.size) +
                kMeritOfChance * random_.Fraction();
  }
  effort_.Spend(8 * items_.size());
}

Outcome ExactSearch::Descend(uint64_t failures_allowed) {
  const Stretch whole{0, problem_.sections};
  for (Index section = 0; section < whole.end; ++section) {
    floor_[section] = kNoLimit;
    witness_[section] = live_[section].front();
  }
  for (Index i = 0; i < items_.size(); ++i) {
    if (lowest_[i] + items_[i].size > capacity_) return Outcome::kImpossible;
  }
  touched_ = whole;
  if (!CheckSections()) return Outcome::kImpossible;
  Stretch part = whole;
  for (uint64_t failures = 0; failures < failures_allowed && !effort_.exhausted();) {
    part = PartIn(part);
    if (part.first == part.end) part = PartIn(whole);
    if (part.first == part.end) return Outcome::kFound;
    Valley valley;
    bool alive = FindValley(part, valley);
    if (alive) {
      const Index item = ChooseItem(valley);
      decisions_.push_back({item, part, trail_.size()});
      alive = Place(item);
    }
    if (!alive && !Backtrack(part, failures)) return Outcome::kImpossible;
  }
  return Outcome::kUnknown;
}

// Decisions in other parts had no say in the failure, so they are dropped without a second try.
bool ExactSearch::Backtrack(Stretch& part, uint64_t& failures) {
  while (!decisions_.empty()) {
    const Decision decision = decisions_.back();
    decisions_.pop_back();
    if (decision.part.end <= part.first || decision.part.first >= part.end) continue;
    UndoTo(decision.trail);
    part = decision.part;
    ++failures;
    if (Ban(decision.item)) return true;
  }
  return false;
}

// The run of sections, joined by unplaced items, that is most to blame. Empty if all is placed.
ExactSearch::Stretch ExactSearch::PartIn(Stretch stretch) {
  Stretch best{0, 0};
  double most = -1;
  for (Index section = stretch.first; section < stretch.end;) {
    const Index first = section;
    double blame = blame_[section];
    while (crossing_[++section] != 0) blame = std::max(blame, blame_[section]);
    if (blame > most && (section - first > 1 || unplaced_[first] != 0)) {
      most = blame;
      best = {first, section};
    }
  }
  effort_.Spend(stretch.end - stretch.first);
  return best;
}

bool ExactSearch::FindValley(Stretch part, Valley& best) {
  for (size_t before = SIZE_MAX; before != trail_.size();) {
    before = trail_.size();
    best = {};
    for (Index section = part.first; section < part.end;) {
      const Index first = section;
      const Bytes floor = floor_[first];
      while (++section < part.end && floor_[section] == floor) {
      }
      if (floor == kNoLimit || (first != part.first && floor_[first - 1] < floor) ||
          (section != part.end && floor_[section] < floor)) {
        continue;
      }
      if (!ScoreValley({first, section}, best)) return false;
    }
    effort_.Spend(part.end - part.first);
    if (!CheckSections()) return false;
  }
  return true;
}

bool ExactSearch::ScoreValley(Stretch stretch, Valley& best) {
  const Bytes floor = floor_[stretch.first];
  std::fill(&choices_[stretch.first], &choices_[stretch.end], 0);
  for (Index section = stretch.first; section < stretch.end; ++section) {
    effort_.Spend(4 + starting_[section].size());
    for (const Index i : starting_[section]) {
      if (lowest_[i] != floor) continue;
      if (banned_at_[i] != kNoLimit) {
        if (!RaiseBanned(i)) return false;
        continue;
      }
      for (const Piece& piece : problem_.PiecesOf(items_[i])) {
        ++choices_[piece.first];
        --choices_[piece.end];
      }
    }
  }
  Index choices = 0;
  for (Index section = stretch.first; section < stretch.end; ++section) {
    choices += choices_[section];
    if (choices == 0) continue;
    const bool may_stay_empty = floor + unplaced_[section] < capacity_ + overhang_[section];
    const double score =
        (0.5 + blame_[section] / blame_step_) / (choices + (may_stay_empty ? 1 : 0));
    if (score > best.score) best = {stretch, section, score};
  }
  return true;
}

Index ExactSearch::ChooseItem(const Valley& valley) const {
  const Bytes floor = floor_[valley.section];
  Index best = kNone;
  double most = -1;
  for (const Index i : live_[valley.section]) {
    if (lowest_[i] != floor || banned_at_[i] != kNoLimit) continue;
    const Item& item = items_[i];
    const auto beside = [&](Index section) {
      const bool level = section < floor_.size() && floor_[section] == floor + item.size;
      return kMeritOfTouchingSide + (level ? kMeritOfLevelTop : 0);
    };
    double merit = merit_[i] + (offsets_[i] == floor ? kMeritOfLastOffset : 0);
    if (item.first == valley.stretch.first) merit += beside(item.first - 1);
    if (item.end == valley.stretch.end) merit += beside(item.end);
    if (merit > most) {
      most = merit;
      best = i;
    }
  }
  return best;
}

// How far above the one's offset the other must start.
Bytes ExactSearch::Clearance(Index below, Index above) const {
  if (plain_[below] != 0) return items_[below].size;
  effort_.Spend(uint64_t{items_[below].piece_count} * items_[above].piece_count);
  Bytes clearance = 0;
  for (const Piece& piece : problem_.PiecesOf(items_[below])) {
    for (const Piece& other : problem_.PiecesOf(items_[above])) {
      if (piece.Meets(other)) clearance = std::max(clearance, piece.to);
    }
  }
  return clearance;
}

// Whether the two, one directly on the other, could change places.
bool ExactSearch::Interchangeable(Index a, Index b) const {
  const Item& one = items_[a];
  const Item& other = items_[b];
  if (one.first != other.first || one.end != other.end || plain_[a] == 0 || plain_[b] == 0 ||
      one.pinned() || other.pinned() || one.alignment != other.alignment) {
    return false;
  }
  return one.size == other.size || (problem_.walls.empty() && one.size % one.alignment == 0 &&
                                    other.size % one.alignment == 0);
}

bool ExactSearch::Place(Index item) {
  const Item& placed = items_[item];
  const Bytes offset = offsets_[item] = lowest_[item];
  Set(lowest_[item], kNoLimit);
  Touch(item);
  for (const Piece& piece : problem_.PiecesOf(placed)) {
    for (Index section = piece.first; section < piece.end; ++section) {
      Set(unplaced_[section], unplaced_[section] - RoundUp(piece.to, grain_));
    }
  }
  for (Index section = placed.first + 1; section < placed.end; ++section) {
    Set(crossing_[section], crossing_[section] - 1);
  }
  effort_.Spend(neighbours_[item].size() + 2 * (placed.end - placed.first));
  for (const Index other : neighbours_[item]) {
    if (lowest_[other] == kNoLimit) continue;
    const Bytes top = offset + Clearance(item, other);
    if (banned_at_[other] != kNoLimit) {
      // Directly on this one it would fail as it did beneath it.
      const bool still = banned_at_[other] == offset && Interchangeable(item, other);
      Set(banned_at_[other], still ? top : kNoLimit);
    }
    if (!Raise(other, top)) return false;
  }
  return CheckSections();
}

bool ExactSearch::Ban(Index item) {
  const Bytes offset = lowest_[item];
  for (const Index twin : starting_[items_[item].first]) {
    const bool alike = lowest_[twin] == offset && items_[twin].size == items_[item].size &&
                       Interchangeable(item, twin);
    if (twin == item || alike) Set(banned_at_[twin], offset);
  }
  return RaiseBanned(item) && CheckSections();
}

// A banned item lies on a chain of unplaced ones that ends in one that is not banned.
bool ExactSearch::RaiseBanned(Index item) {
  Bytes direct = kNoLimit;
  bool intruder = false;
  for (const Index other : neighbours_[item]) {
    if (lowest_[other] == kNoLimit) continue;
    direct = std::min(direct, lowest_[other] + Clearance(other, item));
    intruder = intruder || lowest_[other] < banned_at_[item] + Clearance(item, other);
  }
  // If nothing can take any of the room where it failed, it could always move back there.
  if (!intruder) return Fail(items_[item].first);

  Bytes chained = kNoLimit;
  group_.assign(1, item);
  in_group_[item] = 1;
  for (size_t next = 0; next < group_.size() && chained > direct; ++next) {
    const Index member = group_[next];
    effort_.Spend(2 * neighbours_[member].size());
    for (const Index other : neighbours_[member]) {
      if (lowest_[other] == kNoLimit || in_group_[other] != 0) continue;
      const Bytes top = lowest_[other] + Clearance(other, member);
      if (top >= chained) continue;
      if (banned_at_[other] == kNoLimit) {
        chained = top;
      } else {
        group_.push_back(other);
        in_group_[other] = 1;
      }
    }
  }
  for (const Index member : group_) in_group_[member] = 0;
  if (chained == kNoLimit) return Fail(items_[item].first);
  return Raise(item, std::max(direct, chained));
}

bool ExactSearch::Raise(Index item, Bytes offset) {
  if (offset <= lowest_[item]) return true;
  const Item& raised = items_[item];
  if (raised.pinned()) return Fail(raised.first);
  offset = Settle(raised, offset);
  if (offset + raised.size > capacity_) return Fail(raised.first);
  Set(lowest_[item], offset);
  Touch(item);
  return true;
}

Bytes ExactSearch::Settle(const Item& item, Bytes least) {
  return pins_ ? pins_->LowestFit(item, least) : problem_.Settle(item, least);
}

void ExactSearch::Touch(Index item) {
  touched_ = {std::min(touched_.first, items_[item].first),
              std::max(touched_.end, items_[item].end)};
}

bool ExactSearch::CheckSections() {
  const Stretch touched = std::exchange(touched_, {kNone, 0});
  uint64_t steps = 0;
  for (Index section = touched.first; section < touched.end; ++section, ++steps) {
    const Bytes before = floor_[section];
    if (lowest_[witness_[section]] == before) continue;
    Bytes floor = kNoLimit;
    Index witness = live_[section].front();
    for (const Index i : live_[section]) {
      if (lowest_[i] >= floor) continue;
      floor = lowest_[i];
      witness = i;
      if (floor == before) break;
    }
    steps += live_[section].size() / 2;
    if (floor != kNoLimit && floor + unplaced_[section] > capacity_ + overhang_[section]) {
      effort_.Spend(steps);
      return Fail(section);
    }
    Set(witness_[section], witness);
    if (floor != before) Set(floor_[section], floor);
  }
  effort_.Spend(steps);
  return true;
}

bool ExactSearch::Fail(Index section) {
  touched_ = {kNone, 0};
  blame_[section] += blame_step_;
  blame_step_ *= kBlameGrowth;
  if (blame_step_ > 1e100) {
    for (double& blame : blame_) blame /= blame_step_;
    blame_step_ = 1;
  }
  return false;
}

void ExactSearch::UndoTo(size_t trail) {
  effort_.Spend(trail_.size() - trail);
  for (; trail_.size() > trail; trail_.pop_back()) *trail_.back().where = trail_.back().before;
}

}  // namespace memweir::plan

#include "core/plan/temporaries.h"

#include "core/plan/solve/sharing.h"
#include "core/plan/sorting.h"

namespace memweir::plan {
namespace {

// An output's bytes, which are free during [lower, upper).
struct Room {
  Index allocation;
  Bytes size;
  Time lower;
  Time upper;
};

// The temporaries of one memory space, as a problem for the solvers.
class Arena : Immovable {
 public:
  Arena(const Program& program, Space space, Goal goal, Effort& effort, Executable& executable)
      : program_(program), space_(space), goal_(goal), executable_(executable) {
    FindMembers();
    goal_.enough = std::max(goal_.enough, least_);
    FindRooms();
    alone_ = Describe(0).Finish();
    solver_ = std::make_unique<Solver>(alone_, effort);
    if (rooms_.empty()) return;
    sharing_ = std::make_unique<Sharing>(alone_, JointProblem(), std::move(solver_), effort);
  }

  [[nodiscard]] bool settled() const { return goal_.Settled(height(), bound()); }
  void Improve() { sharing_ ? sharing_->Improve(goal_) : solver_->Improve(goal_); }

  // Writes the plan into the executable.
  void Finish() {
    const Offsets offsets = sharing_ ? sharing_->offsets() : solver_->offsets();
    const auto arena = static_cast<Index>(executable_.allocations.size());
    bool used = !idle_.empty();
    for (const Index index : idle_) executable_.locations[index].allocation = arena;
    for (size_t i = 0; i < members_.size(); ++i) {
      const auto room =
          static_cast<size_t>(std::ranges::upper_bound(walls_, offsets[i]) - walls_.begin());
      used = used || room == rooms_.size();
      executable_.locations[members_[i]] = {room < rooms_.size() ? rooms_[room].allocation : arena,
                                            offsets[i] - (room != 0 ? walls_[room - 1] : 0)};
    }
    SpaceFigures& figures = executable_.figures(space_);
    figures.arena = std::max(least_, height());
    figures.bound = std::max(least_, bound());
    if (used) executable_.allocations.push_back({.size = figures.arena, .space = space_});
  }

 private:
  [[nodiscard]] Bytes height() const { return sharing_ ? sharing_->height() : solver_->height(); }
  [[nodiscard]] Bytes bound() const { return sharing_ ? sharing_->bound() : solver_->bound(); }
  [[nodiscard]] bool IsHere(const Buffer& buffer, Kind kind) const {
    return buffer.kind == kind && buffer.space == space_;
  }

  void FindMembers() {
    Index roomiest = kNone;
    for (Index index = 0; index < program_.size(); ++index) {
      if (!IsHere(program_[index], Kind::kOutput)) continue;
      if (roomiest == kNone || program_[index].size > program_[roomiest].size) roomiest = index;
    }
    std::vector<Use> uses;
    for (Index index = 0; index < program_.size(); ++index) {
      const Buffer& buffer = program_[index];
      if (!IsHere(buffer, Kind::kTemporary)) continue;
      uses.clear();
      program_.AppendUses(buffer, uses);
      const bool pinned = buffer.pin != kUnpinned;
      if (!uses.empty()) {
        members_.push_back(index);
      } else if (!pinned && roomiest != kNone && buffer.size <= program_[roomiest].size) {
        executable_.locations[index] = executable_.locations[roomiest];
      } else {
        executable_.locations[index].offset = pinned ? buffer.pin : 0;
        least_ = std::max(least_, executable_.locations[index].offset + buffer.size);
        idle_.push_back(index);
      }
    }
  }

  void FindRooms() {
    if (members_.empty()) return;
    std::vector<Room> rooms;
    std::vector<uint64_t> sizes;
    for (Index index = 0; index < program_.size(); ++index) {
      const Buffer& output = program_[index];
      if (!IsHere(output, Kind::kOutput)) continue;
      const Time free_from = output.partner != kNone ? program_[output.partner].upper : kBeginning;
      if (output.size == 0 || free_from >= output.lower) continue;
      rooms.push_back(
          {executable_.locations[index].allocation, output.size, free_from, output.lower});
      sizes.push_back(output.size);
    }
    for (const Index room : Ascending(sizes)) {
      rooms_.push_back(rooms[room]);
      walls_.push_back((walls_.empty() ? 0 : walls_.back()) + sizes[room]);
    }
  }

  [[nodiscard]] ProblemBuilder Describe(Bytes base) const {
    ProblemBuilder builder;
    std::vector<Use> uses;
    for (const Index index : members_) {
      const Buffer& buffer = program_[index];
      uses.clear();
      program_.AppendUses(buffer, uses);
      builder.Add(
          {buffer.size, buffer.alignment, buffer.pin != kUnpinned ? base + buffer.pin : kUnpinned},
          uses);
    }
    return builder;
  }

  [[nodiscard]] Problem JointProblem() const {
    ProblemBuilder builder = Describe(walls_.back());
    for (size_t i = 0; i < rooms_.size(); ++i) {
      const Room& room = rooms_[i];
      for (const Use& owned :
           {Use{kBeginning, room.lower, 0, room.size}, Use{room.upper, kEnd, 0, room.size}}) {
        if (owned.lower < owned.upper)
          builder.Add({room.size, 1, walls_[i] - room.size}, {&owned, 1});
      }
    }
    Problem joint = builder.Finish();
    joint.walls = walls_;
    return joint;
  }

  const Program& program_;
  Space space_;
  Goal goal_;
  Executable& executable_;
  std::vector<Index> members_;
  std::vector<Index> idle_;  // They never need a byte, but must lie within the arena,
  Bytes least_ = 0;          // which makes it this large.
  std::vector<Room> rooms_;
  std::vector<Bytes> walls_;
  Problem alone_;
  std::unique_ptr<Solver> solver_;  // One of the two.
  std::unique_ptr<Sharing> sharing_;
};

}  // namespace

void PlaceTemporaries(const Program& program, std::optional<Bytes> capacity, Effort& effort,
                      Executable& executable) {
  const Goal goal{std::min(capacity.value_or(0), kLargestSize), capacity.has_value()};
  Arena device(program, Space::kDevice, goal, effort, executable);
  Arena host(program, Space::kHost, {}, effort, executable);
  // Whichever has had less work goes next.
  int64_t devices_lead = 0;
  for (effort.Look(); !(device.settled() && host.settled()) && !effort.exhausted();) {
    const bool hosts_turn = device.settled() || (!host.settled() && devices_lead > 0);
    const uint64_t before = effort.spent();
    (hosts_turn ? host : device).Improve();
    devices_lead += static_cast<int64_t>(effort.spent() - before) * (hosts_turn ? -1 : 1);
  }
  device.Finish();
  host.Finish();
}

}  // namespace memweir::plan

#include "core/plan/checker.h"

#include <algorithm>
#include <map>

namespace memweir::plan {
namespace {

// A buffer takes the bytes [from, to) of an allocation, or gives them up.
struct Event {
  Time time;
  Bytes from;
  Bytes to;
  Index allocation;
  Index buffer : 31;
  bool takes : 1;
};

class Replay {
 public:
  Replay(const Program& program, Effort& effort) : program_(program), effort_(effort) {}

  void Add(Index index, Location at) {
    const Buffer& buffer = program_[index];
    const auto hold = [&](Time lower, Time upper, Bytes offset, Bytes size) {
      if (lower >= upper || size == 0) return;
      const Bytes from = at.offset + offset;
      events_.push_back({lower, from, from + size, at.allocation, index & INT32_MAX, true});
      events_.push_back({upper, from, from + size, at.allocation, index & INT32_MAX, false});
    };
    const std::span<const Use> gaps = program_.gaps(buffer);
    for (size_t i = 0; i <= gaps.size(); ++i) {
      hold(i == 0 ? buffer.lower : gaps[i - 1].upper,
           i == gaps.size() ? buffer.upper : gaps[i].lower, 0, buffer.size);
    }
    for (const Use& gap : gaps) hold(gap.lower, gap.upper, gap.offset, gap.size);
  }

  // Returns the device's peak. An overlap is an error with this code and start.
  Bytes Run(Code code, const char* prefix) {
    std::stable_sort(events_.begin(), events_.end(), [](const Event& a, const Event& b) {
      return a.time != b.time ? a.time < b.time : !a.takes && b.takes;
    });
    std::map<std::pair<Index, Bytes>, const Event*> held;  // By allocation and end.
    Bytes live = 0;
    Bytes peak = 0;
    for (const Event& event : events_) {
      effort_.Spend(32);
      const Bytes counted =
          program_[event.buffer].space == Space::kDevice ? event.to - event.from : 0;
      if (!event.takes) {
        held.erase({event.allocation, event.to});
        live -= counted;
        continue;
      }
      const auto next = held.upper_bound({event.allocation, event.from});
      if (next != held.end() && next->first.first == event.allocation &&
          next->second->from < event.to) {
        throw Error(code, prefix + program_.Label(next->second->buffer) + " and " +
                              program_.Label(event.buffer) + " overlap at time " +
                              std::to_string(event.time));
      }
      held.insert(next, {{event.allocation, event.to}, &event});
      live += counted;
      peak = std::max(peak, live);
    }
    return peak;
  }

 private:
  const Program& program_;
  Effort& effort_;
  std::vector<Event> events_;
};

const char* FaultOf(const Buffer& buffer, Location at, const Executable& executable) {
  if (at.allocation >= executable.allocations.size()) return "has no allocation";
  const Allocation& home = executable.allocations[at.allocation];
  if (home.space != buffer.space) return "is in the wrong memory space";
  if (at.offset > home.size || buffer.size > home.size - at.offset) return "is out of bounds";
  if (at.offset % buffer.alignment != 0) return "is misaligned";
  if (buffer.pin != kUnpinned && (at.offset != buffer.pin || home.kind != Kind::kTemporary)) {
    return "is not where it was pinned";
  }
  if (buffer.kind == Kind::kTemporary) return home.written() ? nullptr : "is in read-only memory";
  if (home.kind == Kind::kTemporary || home.size != buffer.size) return "is not a whole allocation";
  if (buffer.partner != kNone && executable.locations[buffer.partner].allocation != at.allocation) {
    return "is apart from the other side of its donation";
  }
  return nullptr;
}

}  // namespace

void RequirePinsApart(const Program& program, Effort& effort) {
  Replay replay(program, effort);
  for (Index index = 0; index < program.size(); ++index) {
    const Buffer& buffer = program[index];
    if (buffer.pin != kUnpinned) replay.Add(index, {static_cast<Index>(buffer.space), buffer.pin});
  }
  replay.Run(Code::kInvalidArgument, "the pinned ");
}

Bytes CheckAndMeasurePeak(const Program& program, const Executable& executable, Effort& effort) {
  constexpr const char* kPrefix = "the planner made an invalid plan, which is a bug: ";
  Replay replay(program, effort);
  for (Index index = 0; index < program.size(); ++index) {
    if (const char* fault = FaultOf(program[index], executable.locations[index], executable)) {
      throw Error(Code::kInternal, kPrefix + program.Label(index) + " " + fault);
    }
    replay.Add(index, executable.locations[index]);
  }
  return replay.Run(Code::kInternal, kPrefix);
}

}  // namespace memweir::plan

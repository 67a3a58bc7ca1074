#pragma once

#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "core/pool/pool.h"
#include "core/trace/snapshot.h"

namespace memweir {

// Turns what a pool does into events, under its lock. Nothing here fails a request.
class Recorder : Immovable {
 public:
  Recorder(Pool& pool, size_t capacity);

  [[nodiscard]] size_t capacity() const { return ring_.capacity(); }
  // The stack of this thread's next buffer or failure.
  void SetCaller(StackText stack);

  // The usual case of the next three, which makes no call. False if it has done nothing.
  bool TryAdd(RangeId id, Event::Kind kind) noexcept {
    const Range& range = placement_[id];
    if (has_stacks_ || range.arena >= kListedArenas || !ring_.can_add_quickly()) [[unlikely]] {
      return false;
    }
    Describe(range, kind, 0, ring_.AddQuickly());
    return true;
  }
  void Began(RangeId id) noexcept;
  void Ended(RangeId id) noexcept { AddBuffer(id, Event::Kind::kFreeRequested); }
  void Deactivated(RangeId id) noexcept;
  void AddMemory(Event::Kind kind, Extent memory) noexcept;
  void Failed(const Error& error, Account* account, std::string_view tag) noexcept;

  // Flags the holders that its events name, which must keep their ids.
  void MarkHolders(std::vector<bool>& named) const;

  // The recorder may be null.
  static Snapshot TakeSnapshot(Pool& pool, const Recorder* recorder);

 private:
  static void Describe(const Range& range, Event::Kind kind, StackId stack, Event& event) noexcept {
    event.address = range.address;
    event.requested = range.tenant.requested;
    event.size = range.size;
    event.holder = range.tenant.holder;
    event.stream = range.tenant.stream;
    event.stack = stack;
    event.kind = kind;
    event.wrapped = false;
    event.cause = 0;
  }
  static void DescribeAny(const Range& range, RangeId id, Event::Kind kind, StackId stack,
                          Event& event) noexcept;

  void AddBuffer(RangeId id, Event::Kind kind) noexcept;
  [[nodiscard]] StackId StackOf(RangeId id) const {
    return id < stack_of_.size() ? stack_of_[id] : 0;
  }
  StackId TakeCaller() noexcept;

  Pool& pool_;
  const Placement& placement_;
  Ring ring_;
  bool has_stacks_ = false;
  Stacks stacks_;
  std::vector<StackId> stack_of_;  // Of the last buffer that had each record.
  std::vector<std::pair<std::thread::id, StackId>> callers_;
  std::map<uint64_t, Error> failures_;
};

}  // namespace memweir

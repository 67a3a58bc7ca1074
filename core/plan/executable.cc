#include "core/plan/executable.h"

#include <map>
#include <mutex>

#include "core/os/process.h"
#include "core/plan/checker.h"
#include "core/plan/temporaries.h"

namespace memweir::plan {
namespace {

using Table = std::map<Key, std::shared_ptr<const Executable>>;

// Never held across a call out. A fork happens with it held, so the child finds the table whole.
constinit os::Mutex published_mutex;
constinit Table* published =
    nullptr;  // Never destroyed: a thread may call in while the process exits.

[[gnu::constructor]] void GuardTableAcrossForks() {
  const auto unlock = [] { published_mutex.unlock(); };
  os::OnFork([] { published_mutex.lock(); }, unlock, unlock);
}

// The mutex is held.
Table::iterator EntryOf(Key key) {
  if (key == 0) throw Error(Code::kInvalidArgument, "the executable handle is null");
  if (published == nullptr || !published->contains(key)) {
    throw Error(Code::kInvalidArgument,
                "the executable handle is stale: it was already destroyed, or never made");
  }
  return published->find(key);
}

// Everything but the temporaries has an allocation of its own, or its donor's.
void AllocateWholeBuffers(const Program& program, Executable& executable) {
  for (Index index = 0; index < program.size(); ++index) {
    const Buffer& buffer = program[index];
    if (buffer.kind == Kind::kTemporary) continue;
    SpaceFigures& figures = executable.figures(buffer.space);
    if (buffer.kind == Kind::kArgument) figures.arguments += buffer.size;
    if (buffer.kind == Kind::kConstant) figures.code += buffer.size;
    if (buffer.kind == Kind::kOutput) figures.outputs += buffer.size;
    if (buffer.kind == Kind::kOutput && buffer.partner != kNone) {
      figures.aliases += buffer.size;
      continue;
    }
    const Location location{.allocation = static_cast<Index>(executable.allocations.size())};
    executable.locations[index] = location;
    if (buffer.partner != kNone) executable.locations[buffer.partner] = location;
    executable.allocations.push_back({.size = buffer.size,
                                      .kind = buffer.kind,
                                      .space = buffer.space,
                                      .donated = buffer.partner != kNone});
  }
}

// An address can only be aligned to a power of two, so that much of each alignment is passed on.
void AlignAllocations(const Program& program, Executable& executable) {
  for (Index index = 0; index < program.size(); ++index) {
    const Bytes wanted = program[index].alignment;
    Bytes& alignment = executable.allocations[executable.locations[index].allocation].alignment;
    alignment = std::max(alignment, wanted & (0 - wanted));
  }
}

Verdict Judge(const SpaceFigures& device, Bytes capacity) {
  if (device.arena <= capacity) return Verdict::kFits;
  return device.bound > capacity ? Verdict::kDoesNotFit : Verdict::kUndecided;
}

}  // namespace

Executable Compile(const Program& program, std::optional<Bytes> capacity, Effort& effort) {
  RequirePinsApart(program, effort);
  Executable executable{.locations = std::vector<Location>(program.size()),
                        .device = {.code = program.code(Space::kDevice)},
                        .host = {.code = program.code(Space::kHost)}};
  AllocateWholeBuffers(program, executable);
  PlaceTemporaries(program, capacity, effort, executable);
  AlignAllocations(program, executable);
  executable.peak = CheckAndMeasurePeak(program, executable, effort);
  executable.verdict = Judge(executable.device, capacity.value_or(kNoLimit));
  executable.work = effort.spent();
  return executable;
}

Key Publish(Executable executable) {
  auto shared = std::make_shared<const Executable>(std::move(executable));
  const std::scoped_lock lock(published_mutex);
  if (published == nullptr) published = new Table;
  return published->emplace(NewKey(), std::move(shared)).first->first;
}

std::shared_ptr<const Executable> FindExecutable(Key key) {
  const std::scoped_lock lock(published_mutex);
  return EntryOf(key)->second;
}

void DestroyExecutable(Key key) {
  Table::node_type entry;  // Freed after the lock is dropped.
  const std::scoped_lock lock(published_mutex);
  const auto found = EntryOf(key);
  entry = published->extract(found);
}

}  // namespace memweir::plan

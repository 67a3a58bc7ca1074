#include "core/watch/checker.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/backing/active_buffers.h"
#include "core/os/output.h"
#include "core/os/virtual_memory.h"

namespace memweir {
namespace {

constexpr unsigned char kGuard = 0xFD;
constexpr unsigned char kPoison = 0xDD;
constexpr uint64_t kMostFindings = 100;
constexpr size_t kMostLeakLines = 50;

Extent GuardOf(const Range& range) {
  return {range.address + range.buffer.requested, range.size - range.buffer.requested};
}

void Fill(Extent memory, unsigned char value) {
  std::memset(os::AsPointer(memory.address), value, memory.size);
}

std::string Count(uint64_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string NameHolder(const std::string& account, const std::string& tag) {
  return (tag.empty() ? "no tag" : "tag " + Quote(tag)) +
         (account.empty() ? "" : ", account " + Quote(account));
}

std::string DescribeWrite(Extent damage, Extent buffer, const std::string& holder) {
  const Bytes first = damage.address - buffer.address;
  return (damage.size == 1 ? "offset " + std::to_string(first)
                           : "offsets " + std::to_string(first) + " to " +
                                 std::to_string(first + damage.size - 1)) +
         " of the buffer of " + Count(buffer.size, "byte") + " at " +
         FormatAddress(buffer.address) + " (" + holder + ")";
}

}  // namespace

Checker::Checker(const HeapContext& context, const Heaps& heaps,
                 const os::AddressSanitizer* sanitizer)
    : context_(context), heaps_(heaps), sanitizer_(sanitizer) {}

bool Checker::can_reach() const {
  const ProviderTraits& traits = context_.traits;
  return traits.host_accessible && (!traits.ends_at_fork || process_ == os::ProcessId());
}

bool Checker::CanReach(const Range& range) const {
  return range.origin.arena <= kStitched && can_reach() && !heaps_.Of(range).backing().inherited();
}

template <class Words>
void Checker::Report(const Words& words) noexcept {
  try {
    os::Warn("check of " + context_.config.name + ": " + words());
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no way to say it.
  }
}

std::string Checker::HolderOf(const Range& range) const {
  if (range.buffer.holder == 0) return NameHolder("", "");
  const Holders::Holder& holder = context_.buffers.holders[range.buffer.holder];
  return NameHolder(holder.account ? holder.account->path : "", holder.tag);
}

Extent Checker::Damage(Extent memory, unsigned char expected) noexcept {
  if (memory.size == 0) return {};
  if (sanitizer_ != nullptr) sanitizer_->Allow(memory);
  const auto* bytes = static_cast<const unsigned char*>(os::AsPointer(memory.address));
  Extent damage;
  if (bytes[0] != expected || std::memcmp(bytes, bytes + 1, memory.size - 1) != 0) {
    Bytes first = 0;
    Bytes end = memory.size;
    while (first < end && bytes[first] == expected) ++first;
    while (first < end && bytes[end - 1] == expected) --end;
    damage = {memory.address + first, end - first};
    Fill(damage, expected);
  }
  if (sanitizer_ != nullptr) sanitizer_->Forbid(memory);
  if (damage.size == 0) return {};
  if (++findings_ == kMostFindings + 1) Report([] { return "further writes are not reported"; });
  return findings_ <= kMostFindings ? damage : Extent();
}

void Checker::CheckGuard(const Range& range) noexcept {
  const Extent guard = GuardOf(range);
  const Extent damage = Damage(guard, kGuard);
  if (damage.size == 0) return;
  const bool from_above = damage.address != guard.address && damage.end() == guard.end();
  Report([&] {
    return "overflow: a write to " +
           DescribeWrite(damage, {range.address, range.buffer.requested}, HolderOf(range)) +
           (from_above ? ", or an underflow of a buffer at " + FormatAddress(guard.end()) : "");
  });
}

void Checker::CheckPoison(Extent memory, const Freed& freed) noexcept {
  if (freed.backing->inherited()) return;
  const Extent damage = Damage(memory, kPoison);
  if (damage.size == 0) return;
  Report([&] {
    return "use after free: a write to " + DescribeWrite(damage, freed.buffer, freed.holder);
  });
}

void Checker::Began(const Range& range) noexcept {
  if (!CanReach(range)) return;
  Forget({range.address, range.size});
  const Extent guard = GuardOf(range);
  if (sanitizer_ != nullptr) sanitizer_->Allow(guard);
  Fill(guard, kGuard);
  if (sanitizer_ != nullptr) sanitizer_->Forbid(guard);
}

void Checker::Suspended(const Range& range) noexcept {
  if (CanReach(range)) CheckGuard(range);
}

void Checker::Deactivated(const Range& range) noexcept {
  if (range.size == 0 || !CanReach(range)) return;
  CheckGuard(range);
  const Extent memory{range.address, range.size};
  if (sanitizer_ != nullptr) sanitizer_->Allow(memory);
  Fill(memory, kPoison);
  try {
    poisoned_[range.address] = {.end = memory.end(),
                                .buffer = {range.address, range.buffer.requested},
                                .holder = HolderOf(range),
                                .backing = &heaps_.Of(range).backing()};
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it goes unchecked.
  }
}

void Checker::Forget(Extent memory) noexcept {
  if (!can_reach()) return;
  auto next = poisoned_.upper_bound(memory.address);
  if (next != poisoned_.begin() && std::prev(next)->second.end > memory.address) --next;
  while (next != poisoned_.end() && next->first < memory.end()) {
    const auto entry = next++;
    Freed& freed = entry->second;
    const Address from = std::max(entry->first, memory.address);
    CheckPoison({from, std::min(freed.end, memory.end()) - from}, freed);
    try {
      if (freed.end > memory.end()) poisoned_.emplace(memory.end(), freed);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest goes unchecked.
    }
    freed.end = from;
    if (from == entry->first) poisoned_.erase(entry);
  }
}

void Checker::CheckAll() noexcept {
  if (!can_reach()) return;
  for (const auto& [address, freed] : poisoned_) CheckPoison({address, freed.end - address}, freed);
  try {
    for (const RangeId id : ActiveBuffers(context_)) {
      const Range& range = context_.buffers.placement[id];
      if (CanReach(range)) CheckGuard(range);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): each free still checks.
  }
}

void Checker::ListLeaks(const char* when) noexcept {
  const Counters& counters = context_.buffers.counters;
  const uint64_t live = counters.live_buffers();
  // A forked child inherits buffers that it has no duty to free.
  if (live == 0 || process_ != os::ProcessId() || std::exchange(listed_leaks_, true)) return;
  Report([&] {
    std::string text = "leak: " + Count(live, "buffer") + " (" +
                       Count(counters.requested.current, "byte") + ") still live " + when;
    const auto holders = context_.buffers.holders.Totals(counters, SIZE_MAX);
    for (const HolderTotal& holder :
         std::span(holders).first(std::min(holders.size(), kMostLeakLines))) {
      text += "\n  " + Count(holder.requested, "byte") + " in " + Count(holder.buffers, "buffer") +
              ": " + NameHolder(holder.account, holder.tag);
    }
    if (holders.size() > kMostLeakLines) {
      text += "\n  and " + Count(holders.size() - kMostLeakLines, "smaller holder");
    }
    return text;
  });
}

}  // namespace memweir

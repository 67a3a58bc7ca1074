#include "core/backends/host/host_footprint.h"

#include <atomic>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "core/os/mutex.h"
#include "core/os/virtual_memory.h"

namespace memweir {
namespace {

constinit std::atomic<Bytes> held_bytes{0};

// The end of each committed extent, by its start. Never destroyed: threads may outlive exit.
using Extents = std::map<Address, Address>;
constinit Extents* committed = nullptr;

void Forget(Extent memory) {
  auto next = committed->lower_bound(memory.address);
  if (next != committed->begin() && std::prev(next)->second > memory.address) {
    const Address end = std::exchange(std::prev(next)->second, memory.address);
    if (end > memory.end()) committed->emplace(memory.end(), end);
  }
  while (next != committed->end() && next->first < memory.end()) {
    Extents::node_type node = committed->extract(next++);
    node.key() = memory.end();
    if (node.mapped() > memory.end()) committed->insert(std::move(node));
  }
}

void Note(Extent memory, bool is_committed) noexcept {
  const std::scoped_lock lock(os::LeafMutex());
  try {
    if (committed == nullptr) committed = new Extents;
    Forget(memory);
    if (is_committed) committed->emplace(memory.address, memory.end());
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): see the header.
  }
}

}  // namespace

void HostFootprint::Acquired(Bytes size) noexcept { held_bytes += size; }
void HostFootprint::Released(Bytes size) noexcept { held_bytes -= size; }
Bytes HostFootprint::held() noexcept { return held_bytes; }

void HostFootprint::Committed(Extent memory) noexcept { Note(memory, true); }
void HostFootprint::Decommitted(Extent memory) noexcept { Note(memory, false); }

Bytes HostFootprint::CountResident() {
  Extents copy;
  {
    const std::scoped_lock lock(os::LeafMutex());
    if (committed != nullptr) copy = *committed;
  }
  Bytes resident = 0;
  for (const auto& [address, end] : copy) resident += os::ResidentBytes(address, end - address);
  return resident;
}

}  // namespace memweir

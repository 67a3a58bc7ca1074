#include "core/backends/host/host_footprint.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <new>

#include "core/os/mutex.h"
#include "core/os/virtual_memory.h"

namespace memweir {
namespace {

constinit std::atomic<Bytes> held_bytes{0};

// For each reservation, how far it has been committed. Never destroyed: threads may outlive exit.
using Reach = std::map<Address, Bytes>;
constinit Reach* reach = nullptr;

}  // namespace

void HostFootprint::Acquired(Bytes size) noexcept { held_bytes += size; }
void HostFootprint::Released(Bytes size) noexcept { held_bytes -= size; }
Bytes HostFootprint::held() noexcept { return held_bytes; }

bool HostFootprint::Reserved(Address address) noexcept {
  const std::scoped_lock lock(os::LeafMutex());
  try {
    if (reach == nullptr) reach = new Reach;
    (*reach)[address] = 0;
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void HostFootprint::Committed(Address address, Bytes size) noexcept {
  const std::scoped_lock lock(os::LeafMutex());
  auto& [start, committed] = *std::prev(reach->upper_bound(address));
  committed = std::max(committed, address + size - start);
}

void HostFootprint::Unreserved(Address address) noexcept {
  const std::scoped_lock lock(os::LeafMutex());
  reach->erase(address);
}

Bytes HostFootprint::CountResident() {
  Reach copy;
  {
    const std::scoped_lock lock(os::LeafMutex());
    if (reach != nullptr) copy = *reach;
  }
  Bytes resident = 0;
  for (const auto& [address, size] : copy) resident += os::ResidentBytes(address, size);
  return resident;
}

}  // namespace memweir

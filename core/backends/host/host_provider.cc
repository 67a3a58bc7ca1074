#include "core/backends/host/host_provider.h"

#include <mutex>
#include <new>

#include "core/os/virtual_memory.h"

namespace memweir {
namespace {

constexpr Bytes kHugePage = 2 * kMiB;
constexpr auto kReadingLife = std::chrono::milliseconds(50);
constexpr const char* kCommitRefused =
    "the system would not commit the memory (see vm.overcommit_memory, vm.max_map_count, ulimit "
    "-d)";

}  // namespace

HostProvider::HostProvider(bool huge_pages, os::SystemMemoryReader system)
    : TerminalProvider({.pages = ProviderTraits::Pages::kMoved,
                        .granularity = kHugePage,
                        .largest_page = kHugePage,
                        .host_accessible = true}),
      huge_pages_(huge_pages),
      system_(std::move(system)) {}

MemoryInfo HostProvider::Sample(Bytes about_to_acquire) noexcept {
  const Bytes outstanding = ledger().Snapshot().outstanding;
  const os::Clock::time_point now = os::Clock::now();
  MemoryInfo info;
  {
    const std::scoped_lock lock(os::LeafMutex());
    info = last_.info;
    info.grantable = SaturatingSub(info.grantable, SaturatingSub(outstanding, last_.outstanding));
    if (about_to_acquire != 0 && about_to_acquire < info.grantable / 4 && now < last_.expiry) {
      return info;
    }
  }
  os::SystemMemory memory;
  try {
    memory = system_.Read();
  } catch (const std::bad_alloc&) {
    return info;
  }
  if (memory.total == 0) return {.grantable = kLargestSize};  // No /proc: only mmap can refuse.

  // The kernel does not count what is not touched yet, and would kill the process later for it.
  const Bytes untouched = SaturatingSub(outstanding, memory.resident);
  info = {.free = memory.available,
          .total = memory.total,
          .source = memory.limited_by_cgroup ? MemorySource::kCgroup : MemorySource::kSystem,
          .grantable = std::min(SaturatingSub(memory.available, untouched),
                                SaturatingSub(memory.total, outstanding))};
  const std::scoped_lock lock(os::LeafMutex());
  last_ = {.info = info, .outstanding = outstanding, .expiry = now + kReadingLife};
  return info;
}

Status HostProvider::Obtain(Physical& memory) noexcept {
  if (memory.size > Sample(memory.size).grantable) {
    return Status::OutOfMemory("the machine or the container has too little memory");
  }
  if (memory.form == Physical::Form::kPage) return {};
  const Status status = ReserveAddresses(memory.size, memory.alignment, memory.handle);
  if (!status.ok() || os::Commit(memory.handle, memory.size, huge_pages_)) return status;
  os::ReleaseAddresses(memory.handle, memory.size);
  return Status::OutOfMemory(kCommitRefused);
}

Status HostProvider::GiveBack(const Physical& memory) noexcept {
  if (memory.form == Physical::Form::kPage) return {};
  return ReleaseAddresses(memory.handle, memory.size);
}

Status HostProvider::ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept {
  address = os::ReserveAddresses(size, std::max(alignment, kHugePage));
  if (address != 0) return {};
  return Status::OutOfMemory(
      "the system has no addresses of that size and alignment (see ulimit -v)");
}

Status HostProvider::ReleaseAddresses(Address address, Bytes size) noexcept {
  return os::ReleaseAddresses(address, size) ? Status() : Status::Failed("munmap failed");
}

Status HostProvider::Map(Address address, std::span<const PageRef> pages) noexcept {
  if (os::Commit(address, TotalSize(pages), huge_pages_)) return {};
  return Status::OutOfMemory(kCommitRefused);
}

Status HostProvider::Unmap(Address address, Bytes size) noexcept {
  return os::Decommit(address, size) ? Status() : Status::Failed("the system kept the memory");
}

Status HostProvider::Move(Address from, Address to, Bytes size) noexcept {
  // Committed first, so that a page which the kernel will not move is replaced by a fresh one.
  if (!os::Commit(to, size, huge_pages_)) return Status::OutOfMemory(kCommitRefused);
  // One page a call: older kernels refuse a range that spans mappings.
  for (Bytes done = 0; done < size; done += kHugePage) {
    if (!os::MovePages(from + done, to + done, kHugePage) &&
        !os::Commit(to + done, kHugePage, huge_pages_)) {
      os::Decommit(to, size);
      return Status::OutOfMemory(kCommitRefused);
    }
  }
  os::Decommit(from, size);
  return {};
}

Status HostProvider::OrderAfter(Key /*waiter*/, Key /*awaited*/, uint64_t /*point*/) noexcept {
  return Status::Failed("the CPU cannot be made to wait for a stream");
}

}  // namespace memweir

#include "core/backends/host/host_provider.h"

#include <mutex>
#include <new>

#include "core/backends/host/host_footprint.h"
#include "core/os/virtual_memory.h"

namespace memweir {
namespace {

constexpr Bytes kHugePage = 2 * kMiB;
constexpr auto kReadingLife = std::chrono::milliseconds(50);
constexpr const char* kCommitRefused =
    "the system would not commit the memory (see vm.overcommit_memory, vm.max_map_count, ulimit "
    "-d)";

// A pool of pages reserves more addresses than the machine has memory, and keeps them. Under a
// limit that would starve the rest of the process, and the pool's own larger requests.
const char* WhyBlocksFirst() {
  constexpr Bytes kAmpleAddressesPerByte = 16;
  return os::AddressSpaceLimit() / kAmpleAddressesPerByte < os::TotalMemory()
             ? "the process has too few addresses to reserve ahead (see ulimit -v)"
             : "";
}

bool Decommit(Address address, Bytes size) {
  HostFootprint::Decommitted({address, size});
  return os::Decommit(address, size);
}

}  // namespace

HostProvider::HostProvider(bool huge_pages, os::SystemMemoryReader system)
    : TerminalProvider({.pages = ProviderTraits::Pages::kMoved,
                        .why_blocks_first = WhyBlocksFirst(),
                        .why_no_sharing = "",
                        .granularity = kHugePage,
                        .largest_page = kHugePage,
                        .host_accessible = true,
                        .zeroes_lazily = true,
                        .huge_pages = huge_pages}),
      system_(std::move(system)) {
  // The last reading stands in whenever the system's files cannot be read, so there must be one.
  const Bytes total = os::TotalMemory();
  last_ = Read(HostFootprint::held(), 0)
              .value_or(Reading{.info = {.free = total, .total = total, .grantable = total}});
}

MemoryInfo HostProvider::Sample(Bytes about_to_acquire, MemoryKind /*kind*/) noexcept {
  const Bytes held = HostFootprint::held();
  const os::Clock::time_point now = os::Clock::now();
  Reading last;
  {
    const std::scoped_lock lock(os::LeafMutex());
    last = last_;
  }
  const Bytes grown = SaturatingSub(held, last.held);
  last.info.grantable = SaturatingSub(last.info.grantable, grown);
  if (about_to_acquire != 0 && about_to_acquire < SaturatingSub(last.certain, grown) / 2 &&
      now < last.expiry) {
    return last.info;
  }
  const std::optional<Reading> reading = Read(held, about_to_acquire);
  if (!reading) return last.info;
  const std::scoped_lock lock(os::LeafMutex());
  last_ = *reading;
  return last_.info;
}

// The kernel does not count what is not touched yet, and would kill the process later for it.
std::optional<HostProvider::Reading> HostProvider::Read(Bytes held,
                                                        Bytes about_to_acquire) const noexcept {
  try {
    const os::SystemMemory memory = system_.Read();
    if (memory.total == 0) return std::nullopt;
    // Counting what is touched takes time, so it is guessed while the request fits either way.
    Bytes touched = memory.resident;
    Bytes certain = SaturatingSub(memory.available, held);
    const auto room = [&] {
      return std::min(SaturatingSub(memory.available, SaturatingSub(held, touched)),
                      SaturatingSub(memory.total, held));
    };
    if (about_to_acquire > certain) {
      touched = HostFootprint::CountResident();
      certain = room();
    }
    const MemorySource source =
        memory.limited_by_cgroup ? MemorySource::kCgroup : MemorySource::kSystem;
    return Reading{.info = {.free = memory.available,
                            .total = memory.total,
                            .source = source,
                            .grantable = room()},
                   .certain = certain,
                   .held = held,
                   .expiry = os::Clock::now() + kReadingLife};
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  }
}

Status HostProvider::Obtain(Physical& memory) noexcept {
  if (memory.size > Sample(memory.size, 0).grantable) {
    return Status::OutOfMemory("the machine or the container has too little memory");
  }
  if (memory.form == Physical::Form::kBlock) {
    const Status status = ReserveAddresses(memory.size, memory.alignment, memory.handle);
    if (!status.ok()) return status;
    if (!Commit(memory.handle, memory.size)) {
      (void)ReleaseAddresses(memory.handle, memory.size);
      return Status::OutOfMemory(kCommitRefused);
    }
  }
  HostFootprint::Acquired(memory.size);
  return {};
}

Status HostProvider::GiveBack(const Physical& memory) noexcept {
  if (memory.file && !memory.file->Discard({memory.handle, memory.size})) {
    return Status::Failed("the system kept the shared memory");
  }
  const Status status = memory.form == Physical::Form::kBlock
                            ? ReleaseAddresses(memory.handle, memory.size)
                            : Status();
  if (status.ok()) HostFootprint::Released(memory.size);
  return status;
}

bool HostProvider::Commit(Address address, Bytes size) const noexcept {
  HostFootprint::Committed({address, size});
  return os::Commit(address, size, traits().huge_pages);
}

bool HostProvider::MapShared(Address address, const PageRef& run) const noexcept {
  HostFootprint::Committed({address, run.size});
  return run.file->Map(address, {run.handle, run.size}, traits().huge_pages);
}

Status HostProvider::ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept {
  address = os::ReserveAddresses(size, std::max(alignment, kHugePage));
  if (address != 0) return {};
  return Status::OutOfMemory(
      "the system has no addresses of that size and alignment (see ulimit -v)");
}

Status HostProvider::ReleaseAddresses(Address address, Bytes size) noexcept {
  HostFootprint::Decommitted({address, size});
  return os::ReleaseAddresses(address, size) ? Status() : Status::Failed("munmap failed");
}

Status HostProvider::Map(Address address, std::span<const PageRef> pages) noexcept {
  // Pages that can only be moved are mapped with their neighbours, so they make one run.
  PageRef run = pages.front();
  run.size = TotalSize(pages);
  if (run.file != nullptr ? MapShared(address, run) : Commit(address, run.size)) return {};
  return Status::OutOfMemory(kCommitRefused);
}

Status HostProvider::Unmap(Address address, Bytes size) noexcept {
  return Decommit(address, size) ? Status() : Status::Failed("the system kept the memory");
}

Status HostProvider::Move(Address from, Address to, const PageRef& run) noexcept {
  const Bytes size = run.size;
  if (run.file != nullptr) {
    if (!MapShared(to, run)) return Status::OutOfMemory(kCommitRefused);
    Decommit(from, size);
    return {};
  }
  // Committed first, so that a page which the kernel will not move is replaced by a fresh one.
  if (!Commit(to, size)) return Status::OutOfMemory(kCommitRefused);
  // One page a call: older kernels refuse a range that spans mappings.
  for (Bytes done = 0; done < size; done += kHugePage) {
    if (!os::MovePages(from + done, to + done, kHugePage) && !Commit(to + done, kHugePage)) {
      Decommit(to, size);
      return Status::OutOfMemory(kCommitRefused);
    }
  }
  Decommit(from, size);
  return {};
}

}  // namespace memweir

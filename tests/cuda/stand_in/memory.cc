// Device memory, virtual memory and pinned memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/cuda/stand_in/driver.h"

namespace stand_in {
namespace {

// Beyond what the CPU can address, so that host code that uses a device pointer faults.
constexpr uint64_t kFirstAddress = uint64_t{1} << 48;
constexpr uint64_t kEndOfAddresses = uint64_t{1} << 49;
constexpr uint64_t kMiB = 1 << 20;
constexpr unsigned kEveryDevice = ~0U;

using MappingIterator = std::map<uint64_t, Mapping>::iterator;

int File() {
  static const int file = memfd_create("cuda-stand-in", MFD_CLOEXEC);
  return file;
}

struct FilePlace {
  int file;
  off_t offset;
};

FilePlace PlaceOf(const Extent& extent, uint64_t done) {
  const Storage& storage = *extent.storage;
  const uint64_t physical = extent.physical + done;
  if (storage.own_file < 0) return {File(), static_cast<off_t>(physical)};
  return {storage.own_file, static_cast<off_t>(physical - storage.offset)};
}

void Discard(FilePlace place, uint64_t size) {
  if (fallocate(place.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, place.offset,
                static_cast<off_t>(size)) != 0) {
    RecordViolation("the stand-in cannot clear its storage");
  }
}

// The first entry that ends after the address.
template <typename Ranges>
auto EndingAfter(Ranges& ranges, uint64_t address) {
  auto next = ranges.upper_bound(address);
  if (next == ranges.begin()) return next;
  const auto before = std::prev(next);
  return before->first + before->second.size > address ? before : next;
}

bool AnyMapped(uint64_t address, uint64_t size) {
  const auto found = EndingAfter(State().mappings, address);
  return found != State().mappings.end() && found->first < address + size;
}

std::vector<MappingIterator> WholeMappings(uint64_t address, uint64_t size) {
  std::vector<MappingIterator> run;
  uint64_t covered = 0;
  while (covered < size) {
    const auto found = State().mappings.find(address + covered);
    if (found == State().mappings.end() || found->second.origin != Mapping::kMapped) break;
    SoundDevice(found->second.storage->device);
    run.push_back(found);
    covered += found->second.size;
  }
  Require(size > 0 && covered == size, "the range is not a run of whole mappings");
  return run;
}

void CheckProperties(const CUmemAllocationProp& properties) {
  RequireVirtualMemory();
  Require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED &&
              properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE,
          "the memory must be pinned on a device");
  Require(properties.allocFlags.gpuDirectRDMACapable == 0 || Setting("rdma") != 0,
          "the device has no RDMA");
  SoundDevice(properties.location.id);
}

// cuda.h: the id must be that of a node of the host, or 0 on a system without NUMA.
std::shared_ptr<Storage> MakeHostPage(const CUmemAllocationProp& properties, uint64_t size) {
  RequireVirtualMemory();
  Require(Setting("host_pages") != 0, "the device has no pages on the host",
          CUDA_ERROR_NOT_SUPPORTED);
  Require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED && properties.location.id >= 0 &&
              properties.location.id <= std::max<int64_t>(Setting("numa_node"), 0),
          "the memory must be pinned on a node of the host");
  if (State().host_page_bytes + size > SizeSetting("pinned_capacity")) {
    Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  }
  auto storage = std::make_shared<Storage>(0, size, 0);
  storage->on_host = true;
  State().host_page_bytes += size;
  return storage;
}

// Whether the process has all of the range, and may write it if that is asked.
bool HostHas(uint64_t address, uint64_t size, bool writable) {
  FILE* maps = std::fopen("/proc/self/maps", "re");
  const uint64_t end = address + size;
  char* line = nullptr;
  size_t capacity = 0;
  while (address < end && getline(&line, &capacity, maps) > 0) {
    char* rest = nullptr;
    const uint64_t first = std::strtoull(line, &rest, 16);
    const uint64_t last = std::strtoull(rest + 1, &rest, 16);
    const bool allowed = rest[1] == 'r' && (!writable || rest[2] == 'w');
    if (first <= address && address < last && allowed) address = last;
  }
  std::free(line);
  std::fclose(maps);
  return address >= end;
}

// Takes host memory from the devices, and gives its size.
uint64_t Unpin(uint64_t address, Mapping::Origin origin) {
  CurrentDevice();
  const Mapping& mapping = MappingAt(address);
  Require(mapping.origin == origin, "the memory is of another kind");
  const uint64_t size = mapping.size;
  CheckIdle(address, size);
  State().mappings.erase(address);
  return size;
}

}  // namespace

void RequireVirtualMemory() {
  Require(Setting("virtual_memory") != 0, "the device has no virtual memory",
          CUDA_ERROR_NOT_SUPPORTED);
}

Storage::Storage(CUdevice owner, uint64_t bytes, uint64_t charged_bytes)
    : device(owner), size(bytes), charged(charged_bytes) {
  if (charged > FreeBytes(device)) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  DeviceAt(device).used_bytes += charged;
  static uint64_t end_of_file = 0;
  offset = end_of_file;
  end_of_file += RoundUp(size, kMiB);
}

Storage::~Storage() {
  State().devices[static_cast<size_t>(device)].used_bytes -= charged;
  if (on_host) State().host_page_bytes -= size;
  if (written) Discard({File(), static_cast<off_t>(offset)}, RoundUp(size, kMiB));
  if (own_file >= 0) close(own_file);
}

uint64_t FreeBytes(CUdevice device) {
  const uint64_t used = DeviceAt(device).used_bytes + SizeSetting("outside");
  return std::max(SizeSetting("capacity"), used) - used;
}

uint64_t ReserveAddresses(uint64_t size, uint64_t alignment, bool by_caller) {
  uint64_t address = RoundUp(kFirstAddress, alignment);
  for (const auto& [start, taken] : State().reservations) {
    if (address + size <= start) break;
    address = RoundUp(std::max(address, start + taken.size), alignment);
  }
  if (address + size > kEndOfAddresses) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  State().reservations[address] = {size, by_caller};
  return address;
}

// Small allocations share a page on a GPU, so they get no more alignment here than there.
uint64_t AllocateDeviceMemory(CUdevice device, uint64_t size, Mapping::Origin origin) {
  Require(size > 0, "the size is zero");
  if (size > FreeBytes(device)) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
  const uint64_t unit = size > kMiB ? SizeSetting("granularity") : 512;
  auto storage = std::make_shared<Storage>(device, size, RoundUp(size, unit));
  const uint64_t address = ReserveAddresses(storage->charged, unit, /*by_caller=*/false);
  State().mappings[address] = {origin, size, std::move(storage), 0, 1U << device, 1U << device};
  return address;
}

void FreeDeviceMemory(uint64_t address) {
  State().mappings.erase(address);
  State().reservations.erase(address);
}

Mapping& MappingAt(uint64_t address) {
  const auto found = State().mappings.find(address);
  Require(found != State().mappings.end(), "no allocation starts at the address");
  return found->second;
}

bool IsPinned(uint64_t address) { return address < kFirstAddress && AnyMapped(address, 1); }

void ApplyAccess(const CUmemAccessDesc& access, CUdevice owner, unsigned& readers,
                 unsigned& writers) {
  Require(access.location.type == CU_MEM_LOCATION_TYPE_DEVICE, "access is for devices");
  DeviceAt(access.location.id);
  Require(access.location.id == owner || Setting("peers") != 0, "the devices are not peers",
          CUDA_ERROR_INVALID_DEVICE);
  const unsigned bit = 1U << access.location.id;
  if (access.location.id != owner && (Setting("refused_peers") & bit) != 0) {
    Refuse(CUDA_ERROR_TOO_MANY_PEERS);
  }
  readers = access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE ? readers | bit : readers & ~bit;
  writers = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? writers | bit : writers & ~bit;
}

void Resolve(uint64_t address, uint64_t size, bool writes, CUdevice device, const Clock& after,
             std::vector<Extent>& extents) {
  for (const uint64_t end = address + size; address < end; address += extents.back().size) {
    Require(AnyMapped(address, 1), "work uses an address with no memory behind it");
    const auto& [start, mapping] = *EndingAfter(State().mappings, address);
    unsigned allowed = writes ? mapping.writers : mapping.readers;
    if (mapping.origin == Mapping::kAllocated) {
      allowed |= DeviceAt(mapping.storage->device).enabled_peers;
    }
    Require(device == kAnyDevice || (allowed >> device & 1U) != 0,
            "work uses memory to which its device has no access");
    Require(IsOrdered(mapping.allocated_after, after),
            "work is not ordered after the allocation of its memory");
    Require(mapping.origin == Mapping::kMapped || end <= start + mapping.size,
            "work runs past the end of an allocation");
    const uint64_t physical =
        mapping.storage ? mapping.storage->offset + mapping.offset + address - start : address;
    extents.push_back({address, std::min(end, start + mapping.size) - address, writes,
                       mapping.storage, physical});
  }
}

void Read(const Extent& extent, char* data) {
  if (!extent.storage) {
    std::memcpy(data, reinterpret_cast<const char*>(extent.physical), extent.size);
    return;
  }
  for (uint64_t done = 0; done < extent.size;) {
    const FilePlace place = PlaceOf(extent, done);
    const ssize_t count = pread(place.file, data + done, extent.size - done, place.offset);
    if (count < 0) RecordViolation("a copy's host memory cannot be written");
    if (count == 0) std::memset(data + done, 0, extent.size - done);
    if (count <= 0) return;
    done += static_cast<uint64_t>(count);
  }
}

void Write(const Extent& extent, const char* data) {
  if (!extent.storage) {
    std::memcpy(reinterpret_cast<char*>(extent.physical), data, extent.size);
    return;
  }
  extent.storage->written = true;
  for (uint64_t done = 0; done < extent.size;) {
    const FilePlace place = PlaceOf(extent, done);
    const ssize_t count = pwrite(place.file, data + done, extent.size - done, place.offset);
    if (count <= 0) {
      RecordViolation("a copy's host memory cannot be read");
      return;
    }
    done += static_cast<uint64_t>(count);
  }
}

void Fill(const Extent& extent, char value) {
  if (extent.storage && value == 0) {
    Discard(PlaceOf(extent, 0), extent.size);
    return;
  }
  const std::string bytes(std::min(extent.size, kMiB), value);
  Extent piece = extent;
  for (uint64_t done = 0; done < extent.size; done += piece.size, piece.physical += piece.size) {
    piece.size = std::min(extent.size - done, kMiB);
    Write(piece, bytes.data());
  }
}

extern "C" {

CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return Enter(__func__, [&] {
    *free_bytes = FreeBytes(CurrentDevice());
    *total_bytes = SizeSetting("capacity");
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    *address = AllocateDeviceMemory(CurrentDevice(), size, Mapping::kAllocated);
    ++State().counts.creates;
    ++State().counts.maps;
  });
}

// It may synchronise, which no capture survives; but it does not, since nobody may count on that.
CUresult cuMemFree(CUdeviceptr address) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    CurrentDevice();
    if (address == 0) return;
    const Mapping& mapping = MappingAt(address);
    Require(mapping.origin != Mapping::kMapped && mapping.storage, "the memory is of another kind");
    if (mapping.origin == Mapping::kAllocated) ForbidWhileContextCaptures(mapping.storage->device);
    CheckIdle(address, mapping.size);
    if (mapping.origin == Mapping::kAllocated) ++State().counts.unmaps;
    mapping.pool ? FreeToPool(address, {}) : FreeDeviceMemory(address);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return Enter(__func__, [&] {
    CurrentDevice();
    if (!AnyMapped(address, 1)) Refuse(CUDA_ERROR_NOT_FOUND);
    const auto& [start, mapping] = *EndingAfter(State().mappings, address);
    if (base != nullptr) *base = start;
    if (size != nullptr) *size = mapping.size;
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    CurrentDevice();
    Require(size > 0 && flags < 8, "a bad size or flags");
    uint64_t room = SizeSetting("pinned_capacity");
    for (const auto& [address, mapping] : State().mappings) {
      if (mapping.origin == Mapping::kPinned) room -= std::min(room, mapping.size);
    }
    if (size > room) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
    State().mappings[reinterpret_cast<uint64_t>(memory)] = {
        .origin = Mapping::kPinned, .size = size, .readers = kEveryDevice, .writers = kEveryDevice};
    *pointer = memory;
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    munmap(pointer, Unpin(reinterpret_cast<uint64_t>(pointer), Mapping::kPinned));
  });
}

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned flags) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    CurrentDevice();
    const auto address = reinterpret_cast<uint64_t>(pointer);
    const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
    Require(size > 0 && flags < 16, "a bad size or flags");
    if (Setting("host_register") == 0 || (read_only && Setting("read_only_register") == 0)) {
      Refuse(CUDA_ERROR_NOT_SUPPORTED);
    }
    if (AnyMapped(address, size)) Refuse(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    if (!HostHas(address, size, !read_only)) Refuse(CUDA_ERROR_INVALID_VALUE);
    const unsigned readers = Setting("host_pointer_for_registered") != 0 ? kEveryDevice : 0;
    State().mappings[address] = {.origin = Mapping::kRegistered,
                                 .size = size,
                                 .readers = readers,
                                 .writers = read_only ? 0 : readers};
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    if (!HostHas(address, Unpin(address, Mapping::kRegistered), /*writable=*/false)) {
      RecordViolation("the memory was unmapped while it was registered");
    }
  });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  return Enter(__func__, [&] {
    CheckProperties(*properties);
    *granularity = SizeSetting("granularity");
  });
}

// cuda.h does not say which calls on virtual memory are safe in a capture, so none is taken to be.
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    RequireVirtualMemory();
    const uint64_t granularity = SizeSetting("granularity");
    Require(size > 0 && size % granularity == 0, "the size is no multiple of the granularity");
    Require((alignment & (alignment - 1)) == 0 && flags == 0, "a bad alignment or flags");
    if (size > SizeSetting("largest_reservation")) Refuse(CUDA_ERROR_OUT_OF_MEMORY);
    *address = ReserveAddresses(size, std::max(alignment, granularity), /*by_caller=*/true);
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    const auto found = State().reservations.find(address);
    Require(found != State().reservations.end() && found->second.by_caller &&
                found->second.size == size,
            "the range is not a whole reservation");
    Require(!AnyMapped(address, size), "the range still has mappings");
    State().reservations.erase(found);
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    const bool on_host = properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
    if (!on_host) CheckProperties(*properties);
    Require(size > 0 && size % SizeSetting("granularity") == 0 && flags == 0,
            "the size is no multiple of the granularity, or there are flags");
    const bool exportable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    Require(!exportable ||
                (properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                 Setting("exports") != 0),
            "the device has no such handle type", CUDA_ERROR_NOT_SUPPORTED);
    if (exportable && Setting("exports_forbidden") != 0) Refuse(CUDA_ERROR_NOT_PERMITTED);
    *handle = State().allocations.Add(
        on_host ? MakeHostPage(*properties, size)
                : std::make_shared<Storage>(properties->location.id, size, size));
    State().allocations[*handle]->for_rdma = properties->allocFlags.gpuDirectRDMACapable != 0;
    State().allocations[*handle]->exportable = exportable;
    ++State().counts.creates;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    SoundDevice(State().allocations[handle]->device);
    State().allocations.End(handle);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    const std::shared_ptr<Storage>& storage = State().allocations[handle];
    SoundDevice(storage->device);
    Require(offset == 0 && size == storage->size, "a handle is mapped whole or not at all",
            CUDA_ERROR_NOT_SUPPORTED);
    Require(address % SizeSetting("granularity") == 0 && flags == 0,
            "the address is no multiple of the granularity, or there are flags");
    const auto range = EndingAfter(State().reservations, address);
    Require(range != State().reservations.end() && range->second.by_caller &&
                range->first <= address && address + size <= range->first + range->second.size,
            "the range is not within a reservation");
    Require(!AnyMapped(address, size), "the range is mapped already");
    State().mappings[address] = {Mapping::kMapped, size, storage};
    ++State().counts.maps;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    for (const MappingIterator& mapping : WholeMappings(address, size)) {
      State().mappings.erase(mapping);
      ++State().counts.unmaps;
    }
    CheckIdle(address, size);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access,
                        size_t count) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    Require(count > 0, "no device is named");
    for (const MappingIterator& found : WholeMappings(address, size)) {
      Mapping& mapping = found->second;
      if (Setting("unmappable") > (mapping.storage->for_rdma ? 0 : 1)) Refuse(CUDA_ERROR_UNKNOWN);
      for (size_t i = 0; i < count; ++i) {
        const CUdevice owner =
            mapping.storage->on_host ? access[i].location.id : mapping.storage->device;
        ApplyAccess(access[i], owner, mapping.readers, mapping.writers);
      }
    }
  });
}

}  // extern "C"
}  // namespace stand_in

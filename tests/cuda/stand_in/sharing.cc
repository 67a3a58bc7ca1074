// Pages that pass between processes. Such a page is a file of its own, so it lasts for as long as
// any process has a handle, a mapping or a descriptor of it. Races between processes are not found.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda/stand_in/driver.h"

namespace stand_in {
namespace {

// This follows the page's bytes in its file.
struct Trailer {
  CUdevice device;
  int on_host;
};

void RequireDescriptors(CUmemAllocationHandleType type) {
  RequireVirtualMemory();
  Require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && Setting("exports") != 0,
          "the device has no such handle type", CUDA_ERROR_NOT_SUPPORTED);
}

void MoveToOwnFile(const std::shared_ptr<Storage>& storage) {
  const Extent whole{0, storage->size, true, storage, storage->offset};
  std::string bytes(storage->written ? storage->size : 0, '\0');
  if (storage->written) Read(whole, bytes.data());
  const int file = memfd_create("cuda-stand-in-page", MFD_CLOEXEC);
  if (file < 0) Refuse(CUDA_ERROR_OPERATING_SYSTEM);
  storage->own_file = file;
  if (storage->written) Write(whole, bytes.data());
  const Trailer trailer{storage->device, storage->on_host ? 1 : 0};
  Require(pwrite(file, &trailer, sizeof trailer, static_cast<off_t>(storage->size)) > 0,
          "the stand-in cannot write its storage");
}

}  // namespace

extern "C" {

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    RequireDescriptors(type);
    Require(flags == 0, "there are flags");
    const std::shared_ptr<Storage>& storage = State().allocations[handle];
    SoundDevice(storage->device);
    if (!storage->exportable) Refuse(CUDA_ERROR_INVALID_VALUE);
    if (storage->own_file < 0) MoveToOwnFile(storage);
    const int copy = dup(storage->own_file);
    if (copy < 0) Refuse(CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(descriptor) = copy;
  });
}

// The caller still closes its descriptor.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return Enter(__func__, Kind::kUnsafe, [&] {
    RequireDescriptors(type);
    const auto file = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
    struct stat status{};
    Trailer trailer{};
    Require(fstat(file, &status) == 0 &&
                pread(file, &trailer, sizeof trailer, status.st_size - off_t{sizeof trailer}) > 0,
            "the descriptor is not a page's");
    SoundDevice(trailer.device);
    const uint64_t size = static_cast<uint64_t>(status.st_size) - sizeof trailer;
    auto storage = std::make_shared<Storage>(trailer.device, size, 0);
    storage->on_host = trailer.on_host != 0;
    if (storage->on_host) State().host_page_bytes += size;
    storage->own_file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    if (storage->own_file < 0) Refuse(CUDA_ERROR_OPERATING_SYSTEM);
    *handle = State().allocations.Add(std::move(storage));
  });
}

}  // extern "C"
}  // namespace stand_in

#include "core/os/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/base/error.h"
#include "core/os/process.h"
#include "core/os/uncancellable.h"
#include "core/os/virtual_memory.h"

namespace memweir::os {
namespace {

constexpr Bytes kSharedFileSize = Bytes{1} << 57U;

Address MapShared(int file, Address address, Extent part) {
  void* mapping =
      mmap(AsPointer(address), part.size, PROT_READ | PROT_WRITE,
           MAP_SHARED | (address != 0 ? MAP_FIXED : 0), file, static_cast<off_t>(part.address));
  return mapping != MAP_FAILED ? reinterpret_cast<Address>(mapping) : 0;
}

}  // namespace

SharedFile::SharedFile() : process_(ProcessId()) {
  const Uncancellable uncancellable;
  const auto refuse = [](const std::string& why) {
    return Error(Code::kUnavailable, "cannot make shared memory: " + why);
  };
  // Passing this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < kSharedFileSize) {
    throw refuse("the process has a limit on the size of files (see ulimit -f)");
  }
  file_ = memfd_create("memweir", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file_ >= 0 && ftruncate(file_, kSharedFileSize) == 0 &&
      fcntl(file_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
    return;
  }
  const int error = errno;
  if (file_ >= 0) close(file_);
  throw refuse(std::generic_category().message(error));
}

SharedFile::~SharedFile() {
  const Uncancellable uncancellable;
  close(file_);
}

bool SharedFile::Map(Address address, Extent part, bool huge_pages) const noexcept {
  return MapShared(file_, address, part) != 0 && Commit(address, part.size, huge_pages);
}

bool SharedFile::Write(Bytes offset, Extent memory) const noexcept {
  const Uncancellable uncancellable;
  for (Bytes done = 0; done < memory.size;) {
    const ssize_t count = pwrite(file_, AsPointer(memory.address + done), memory.size - done,
                                 static_cast<off_t>(offset + done));
    if (count <= 0 && errno != EINTR) return false;
    if (count > 0) done += static_cast<Bytes>(count);
  }
  return true;
}

bool SharedFile::Discard(Extent part) const noexcept {
  const Uncancellable uncancellable;
  return process_ != ProcessId() ||
         fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                   static_cast<off_t>(part.address), static_cast<off_t>(part.size)) == 0;
}

bool SharedFile::Duplicate(Descriptor& copy) const noexcept {
  return copy.Open([this] { return fcntl(file_, F_DUPFD_CLOEXEC, 0); });
}

Address SharedFile::MapReceived(const Descriptor& file, Address address, Extent part) noexcept {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
      SaturatingAdd(part.address, part.size) > static_cast<Bytes>(status.st_size)) {
    return 0;
  }
  return MapShared(file.get(), address, part);
}

}  // namespace memweir::os

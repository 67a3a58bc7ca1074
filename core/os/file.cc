#include "core/os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/base/error.h"
#include "core/os/uncancellable.h"
#include "core/os/virtual_memory.h"

namespace memweir::os {
namespace {

Error CannotMap(const std::string& path, Code code, const std::string& why) {
  return {code, "cannot map " + Quote(path) + ": " + why};
}

Error CannotMap(const std::string& path, int error_number) {
  Code code = Code::kInvalidArgument;
  if (error_number == ENOENT || error_number == ENOTDIR) code = Code::kNotFound;
  if (error_number == EACCES || error_number == EPERM) code = Code::kPermissionDenied;
  if (error_number == ENOMEM || error_number == EMFILE) code = Code::kResourceExhausted;
  return CannotMap(path, code, std::generic_category().message(error_number));
}

}  // namespace

std::string ReadSmallFile(const std::string& path) {
  const Uncancellable uncancellable;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const AtScopeEnd closer([&] { close(file); });
  std::string text;
  std::array<char, 4096> chunk{};
  while (text.size() < kMiB) {
    const ssize_t count = read(file, chunk.data(), chunk.size());
    if (count <= 0) break;
    text.append(chunk.data(), static_cast<size_t>(count));
  }
  return text;
}

MappedFile::MappedFile(const std::string& path, Bytes offset, std::optional<Bytes> size,
                       bool copy_on_write) {
  const Uncancellable uncancellable;
  // Without O_NONBLOCK, opening a named pipe would hang.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (file < 0) throw CannotMap(path, errno);
  const AtScopeEnd closer([&] { close(file); });
  struct stat status{};
  if (fstat(file, &status) != 0) throw CannotMap(path, errno);
  if (!S_ISREG(status.st_mode)) {
    throw CannotMap(path, Code::kInvalidArgument,
                    S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
  }
  const auto length = static_cast<Bytes>(status.st_size);
  if (offset > length || size.value_or(0) > length - offset) {
    throw CannotMap(path, Code::kOutOfRange,
                    "the file is too short: it has " + std::to_string(length) + " bytes, but " +
                        (size ? std::to_string(*size) + " bytes at " : std::string()) + "offset " +
                        std::to_string(offset) + " were asked for");
  }
  size_ = size.value_or(length - offset);
  if (size_ == 0) return;

  lead_ = offset % PageSize();
  void* mapping = mmap(nullptr, lead_ + size_, copy_on_write ? PROT_READ | PROT_WRITE : PROT_READ,
                       MAP_PRIVATE | MAP_NORESERVE, file, static_cast<off_t>(offset - lead_));
  if (mapping == MAP_FAILED) throw CannotMap(path, errno);
  address_ = reinterpret_cast<Address>(mapping) + lead_;
}

void MappedFile::DropResident() const noexcept {
  madvise(AsPointer(address_ - lead_), lead_ + size_, MADV_DONTNEED);
}

void MappedFile::ForgiveWrites() const noexcept {
  if (address_ != 0) mprotect(AsPointer(address_ - lead_), lead_ + size_, PROT_READ | PROT_WRITE);
}

MappedFile::~MappedFile() {
  if (address_ != 0) ReleaseAddresses(address_ - lead_, lead_ + size_);
}

}  // namespace memweir::os

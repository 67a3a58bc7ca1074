#include "core/os/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <tuple>
#include <utility>

#include "core/base/slot_table.h"
#include "core/os/process.h"

namespace memweir::os {
namespace {

timespec Now() noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now;
}

const timespec kLoaded = Now();

Error CannotWrite(const std::string& path, Code code, const std::string& why) {
  return {code, "cannot write " + Quote(path) + ": " + why};
}

Error CannotWrite(const std::string& path, int error) {
  Code code = Code::kInvalidArgument;
  if (error == ENOENT || error == ENOTDIR) code = Code::kNotFound;
  if (error == EACCES || error == EPERM || error == EROFS) code = Code::kPermissionDenied;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG || error == EMFILE || error == EIO) {
    code = Code::kUnavailable;  // Not kResourceExhausted, which callers take for lack of memory.
  }
  return CannotWrite(path, code, std::generic_category().message(error));
}

std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

bool IsClaimed(const std::string& path) {
  // NFS gives an exclusive lock only to a writer.
  const int file = open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return false;
  const bool claimed = flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  return claimed;
}

}  // namespace

void Warn(std::string_view text) noexcept {
  const Uncancellable uncancellable;
  sigset_t pipe;
  sigset_t former;
  sigemptyset(&pipe);
  sigaddset(&pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe, &former);
  const auto piece = [](std::string_view part) {
    return iovec{const_cast<char*>(part.data()), part.size()};
  };
  const std::array pieces = {piece("memweir: "), piece(text), piece("\n")};
  if (writev(STDERR_FILENO, pieces.data(), pieces.size()) < 0 && errno == EPIPE) {
    const timespec at_once{};
    sigtimedwait(&pipe, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

std::string ResolveOutputPath(const std::string& path, const char* name) {
  if (path.empty()) throw Error(Code::kInvalidArgument, "the path is empty");
  std::array<char, PATH_MAX> buffer{};
  if (realpath(path.c_str(), buffer.data()) != nullptr) {
    struct stat status{};
    const bool folder = stat(buffer.data(), &status) == 0 && S_ISDIR(status.st_mode);
    return folder ? std::string(buffer.data()) + "/" + name : buffer.data();
  }
  const std::string folder = FolderOf(path);
  if (realpath(folder.empty() ? "." : folder.c_str(), buffer.data()) != nullptr) {
    return std::string(buffer.data()) + "/" + path.substr(folder.size());
  }
  const bool relative = path.front() != '/' && getcwd(buffer.data(), buffer.size()) != nullptr;
  return (relative ? std::string(buffer.data()) + "/" : "") + path +
         (path.back() == '/' ? name : "");
}

bool WrittenDuringThisRun(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && status.st_size != 0 &&
         std::tie(status.st_mtim.tv_sec, status.st_mtim.tv_nsec) >
             std::tie(kLoaded.tv_sec, kLoaded.tv_nsec);
}

FileClaim::~FileClaim() { Drop(); }

void FileClaim::Take(const std::string& path) noexcept {
  const Uncancellable uncancellable;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  // The lock lasts as long as the open file does, which the mapping keeps.
  void* const mapping = flock(file, LOCK_SH | LOCK_NB) == 0
                            ? mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file, 0)
                            : MAP_FAILED;
  close(file);
  if (mapping == MAP_FAILED) return;
  madvise(mapping, 1, MADV_DONTFORK);
  Drop();
  mapping_ = mapping;
  process_ = ProcessId();
}

void FileClaim::Drop() noexcept {
  // In a forked child the address may be another's by now.
  if (mapping_ != nullptr && process_ == ProcessId()) munmap(mapping_, 1);
  mapping_ = nullptr;
}

NewFile::NewFile(std::string path) : path_(std::move(path)) {
  // A rename would replace even /dev/null.
  if (struct stat status{}; stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw CannotWrite(path_, Code::kInvalidArgument, "it is not a regular file");
  }
  // Processes in other containers or on other machines may have our id.
  do {
    temporary_ = FolderOf(path_) + ".memweir-" + std::to_string(ProcessId()) + "-" +
                 std::to_string(NewKey()) + ".tmp";
    file_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (file_ < 0 && errno == EEXIST);
  if (file_ < 0) throw CannotWrite(path_, errno);
}

NewFile::~NewFile() {
  if (file_ >= 0) close(file_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void NewFile::Write(std::string_view bytes) {
  size_ += bytes.size();
  // Beyond ulimit -f, a write would end the process with a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ > limit.rlim_cur) {
    throw CannotWrite(path_, EFBIG);
  }
  while (!bytes.empty()) {
    const ssize_t count = write(file_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw CannotWrite(path_, errno);
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
}

void NewFile::Close() {
  if (fdatasync(file_) != 0 && errno != EINVAL) throw CannotWrite(path_, errno);
  if (close(std::exchange(file_, -1)) != 0) throw CannotWrite(path_, errno);
}

void NewFile::RenameTo(const std::string& path) {
  if (std::rename(temporary_.c_str(), path.c_str()) != 0) throw CannotWrite(path, errno);
  temporary_.clear();
}

void NewFile::Commit() {
  Close();
  RenameTo(path_);
}

bool NewFile::CommitOrYield(const std::string& other_path) {
  Close();
  // Where the folder cannot be locked, only a close race is lost.
  const int folder = open(FolderOf(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const AtScopeEnd unlock([&] {
    if (folder >= 0) close(folder);
  });
  for (int tries = 0; tries < 1000 && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    Sleep(std::chrono::milliseconds(1));
  }
  const bool ours = !WrittenDuringThisRun(path_) && !IsClaimed(path_);
  RenameTo(ours ? path_ : other_path);
  return ours;
}

}  // namespace memweir::os

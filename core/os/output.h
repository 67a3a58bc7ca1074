#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/bytes.h"
#include "core/os/uncancellable.h"

namespace memweir::os {

// "memweir: ", the text and a line end, on standard error. A closed pipe raises no signal.
void Warn(std::string_view text) noexcept;

// Absolute, so that it outlasts a change of directory, and with links followed. A folder stands for
// the file `name` in it.
std::string ResolveOutputPath(const std::string& path, const char* name);

// It is not empty, and was written after this library was loaded.
bool WrittenDuringThisRun(const std::string& path);

// Tells other processes that a file's writer still lives. It keeps no descriptor, and no child
// inherits it. Where the file system has no locks or mappings, it tells nothing.
class FileClaim : Immovable {
 public:
  FileClaim() = default;
  ~FileClaim();

  // Gives up the former claim.
  void Take(const std::string& path) noexcept;

 private:
  void Drop() noexcept;

  void* mapping_ = nullptr;
  uint64_t process_ = 0;
};

// A file that appears whole or not at all. Errors name the path and the cause.
class NewFile : Immovable {
 public:
  explicit NewFile(std::string path);
  ~NewFile();

  void Write(std::string_view bytes);
  // Replaces what is at the path.
  void Commit();
  // Takes another name in the same folder if the path was WrittenDuringThisRun or has a FileClaim.
  // True if it did not.
  bool CommitOrYield(const std::string& other_path);
  // Until it is committed.
  [[nodiscard]] const std::string& temporary_path() const noexcept { return temporary_; }

 private:
  void Close();
  void RenameTo(const std::string& path);

  Uncancellable uncancellable_;
  std::string path_;
  std::string temporary_;
  int file_ = -1;
  Bytes size_ = 0;
};

}  // namespace memweir::os

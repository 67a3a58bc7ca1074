#pragma once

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

// A file that appears whole or not at all. Errors name the path and the cause.
class NewFile : Immovable {
 public:
  explicit NewFile(std::string path);
  ~NewFile();

  void Write(std::string_view bytes);
  // Replaces what is at the path.
  void Commit();
  // Takes another name in the same folder if the path was WrittenDuringThisRun. True if it did not.
  bool CommitOrYield(const std::string& other_path);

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

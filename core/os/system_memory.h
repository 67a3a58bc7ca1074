#pragma once

#include <string>
#include <vector>

#include "core/base/bytes.h"

namespace memweir::os {

struct SystemMemory {
  Bytes total = 0;  // 0 if the system does not say.
  Bytes available = 0;
  Bytes resident = 0;  // This process's anonymous memory.
  bool limited_by_cgroup = false;
};

// Reads the machine's memory and any container limit on it, of cgroup version 1 or 2.
class SystemMemoryReader {
 public:
  // `root` stands before every path, so that a test can supply its own /proc and /sys.
  explicit SystemMemoryReader(std::string root = "");

  [[nodiscard]] SystemMemory Read() const;

 private:
  std::string root_;
  std::vector<std::string> groups_;  // Our memory cgroup and those above it; any may hold a limit.
  bool version_1_ = false;
};

}  // namespace memweir::os

// The files of /proc and of a cgroup, in the order below with a NUL between them.

#include <array>
#include <filesystem>
#include <fstream>

#include "core/base/text.h"
#include "core/os/system_memory.h"
#include "tests/fuzz/fuzzer.h"

namespace memweir::stress {
namespace {

constexpr std::array kFiles = {
    "proc/meminfo",        "proc/self/status",        "proc/self/cgroup",
    "proc/self/mountinfo", "g/job/memory.max",        "g/job/memory.current",
    "g/job/memory.stat",   "g/memory.limit_in_bytes", "g/memory.usage_in_bytes",
    "g/memory.stat"};

}  // namespace

void Fuzz(std::span<const uint8_t> input) {
  std::string_view text = AsText(input);
  // A path must stay within the pretend machine.
  if (text.find("..") != std::string_view::npos) return;
  const std::filesystem::path root = std::filesystem::current_path() / "machine";
  for (const char* file : kFiles) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file, std::ios::binary) << TakeField(text, '\0');
  }
  const os::SystemMemory memory = os::SystemMemoryReader(root.string() + "/").Read();
  // The pool adds such figures up, and takes one from another.
  EXPECT(memory.total <= kLargestSize && memory.resident <= kLargestSize);
  EXPECT(memory.available <= memory.total);
}

}  // namespace memweir::stress

#pragma once

#include <memory>
#include <string>

#include "core/device/registry.h"
#include "core/trace/pickler.h"

// Recording and checking, over a device's life.
namespace memweir {

class RecordingFile;
struct StackSource;

// What a device's settings ask for. It is made with no lock held.
class Diagnostics {
 public:
  explicit Diagnostics(const Settings& settings);
  // The pool is new and locked.
  void Start(Pool& pool) const;

  // The pool is locked, and its last reference is going.
  static void AtClose(Pool& pool) noexcept;
  // The pool has left its slot, and no lock is held.
  static void AtEnd(Pool& pool) noexcept;

 private:
  bool check_;
  uint64_t events_;
  std::shared_ptr<RecordingFile> file_;
};

// A running recording keeps its capacity if `events` is 0, and its path if that is null.
void StartRecording(Handle device, uint64_t events, const char* path,
                    std::shared_ptr<const StackSource> stacks);
// If its file cannot be written, this throws and the recording goes on.
void StopRecording(Handle device);

// To a file if the path is not null, and to the sink if that is not empty.
void WriteSnapshot(Handle device, const char* path, const ByteSink& sink);

}  // namespace memweir

// Runs a trace through the C interface, one event at a time and with no look-ahead.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "library.h"
#include "replay_streams.h"

namespace memweir::python {

struct ReplayEvent {
  uint64_t size;
  uint32_t slot;  // Names the buffer from its allocation to its free.
  uint32_t stream : 31;
  uint32_t is_free : 1;
};

struct ReplayOptions {
  uint64_t lag;
  bool verify;  // Only for real memory.
};

// For one thread. It needs no GIL.
class Replay {
 public:
  struct Failure {
    size_t event;
    LibraryError error;
  };

  Replay(MW_Device* device, std::vector<ReplayEvent> events, ReplayOptions options);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay();

  // Runs a fraction of a second's worth of events, so that the caller can show progress and see
  // signals. Running out of memory is only counted. Any other error is thrown, with Position at
  // its event; a buffer that does not read back is DATA_LOSS.
  void RunSome();

  // Frees what is live, catches the streams up and rewinds. Gives the time that the pass took.
  std::chrono::nanoseconds FinishPass();

  [[nodiscard]] size_t Position() const { return position_; }
  [[nodiscard]] uint64_t VerifiedBytes() const { return verified_bytes_; }
  [[nodiscard]] const std::optional<Failure>& FirstFailure() const { return first_failure_; }

 private:
  // What verification must remember of a live buffer.
  struct Contents {
    uint64_t address;
    uint64_t size;
    uint64_t serial;
  };

  void Allocate(const ReplayEvent& event);
  void Free(uint32_t slot, MW_Stream* stream);
  void NoteFailure(MW_Error* error);
  void Fill(uint32_t slot);
  void Verify(uint32_t slot);
  std::span<std::byte> PieceAt(const Contents& contents, uint64_t offset);

  const MW_Api& api_ = Api();
  std::vector<ReplayEvent> events_;
  bool verify_;
  LaggingStreams streams_;
  std::vector<MW_Buffer*> buffers_;  // By slot. Null if it is free, or its allocation failed.
  std::vector<Contents> contents_;   // By slot.
  std::vector<std::byte> window_;    // For transfers. Empty where addresses are pointers.
  MW_Device_Allocate_Args allocate_args_;
  MW_Buffer_Free_Args free_args_;
  size_t position_ = 0;
  std::chrono::nanoseconds elapsed_{0};
  uint64_t next_serial_ = 0;
  uint64_t touched_bytes_ = 0;  // Written or checked in this RunSome.
  uint64_t verified_bytes_ = 0;
  std::optional<Failure> first_failure_;
};

}  // namespace memweir::python

#include "replay.h"

#include <algorithm>
#include <string>
#include <utility>

#include "replay_pattern.h"

namespace memweir::python {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kEventsPerRun = 8192;
constexpr uint64_t kTouchedBytesPerRun = uint64_t{256} << 20;
constexpr size_t kWindowBytes = size_t{4} << 20;

uint32_t CountStreams(const std::vector<ReplayEvent>& events) {
  uint32_t count = 0;
  for (const ReplayEvent& event : events) {
    count = std::max(count, event.stream + 1U);
  }
  return count;
}

size_t CountSlots(const std::vector<ReplayEvent>& events) {
  size_t count = 0;
  for (const ReplayEvent& event : events) {
    count = std::max(count, size_t{event.slot} + 1);
  }
  return count;
}

}  // namespace

Replay::Replay(MW_Device* device, std::vector<ReplayEvent> events, ReplayOptions options)
    : events_(std::move(events)),
      verify_(options.verify),
      streams_(device, CountStreams(events_), options.lag),
      buffers_(CountSlots(events_)),
      contents_(verify_ ? buffers_.size() : 0),
      allocate_args_(MEMWEIR_ARGS(MW_Device_Allocate, .device = device)),
      free_args_(MEMWEIR_ARGS(MW_Buffer_Free, .buffer = nullptr)) {
  if (verify_) {
    const auto info = MEMWEIR_CALL(MW_Device_Info, .device = device);
    if (MEMWEIR_CALL(MW_Device_Stats, .device = device).device_memory_source ==
        MW_MemorySource_SIMULATED) {
      throw BindingError(MW_Error_Code_INVALID_ARGUMENT,
                         std::string("verifying needs real memory, and the CPU cannot touch that "
                                     "of \"") +
                             info.name + R"(": use the device "host")");
    }
    window_.resize(info.host_accessible ? 0 : kWindowBytes);
  }
}

Replay::~Replay() {
  for (MW_Buffer* buffer : buffers_) {
    auto args = MEMWEIR_ARGS(MW_Buffer_Free, .buffer = buffer);
    Succeeded(api_.MW_Buffer_Free(&args));
  }
}

void Replay::RunSome() {
  const size_t end = std::min(events_.size(), position_ + kEventsPerRun);
  touched_bytes_ = 0;
  const Clock::time_point start = Clock::now();
  for (; position_ < end && touched_bytes_ < kTouchedBytesPerRun; ++position_) {
    const ReplayEvent& event = events_[position_];
    // The event's work uses the buffer, so it follows an allocation and precedes a free.
    if (event.is_free != 0) {
      streams_.Submit(event.stream);
      Free(event.slot, streams_.Get(event.stream));
    } else {
      Allocate(event);
      streams_.Submit(event.stream);
    }
  }
  elapsed_ += Clock::now() - start;
}

std::chrono::nanoseconds Replay::FinishPass() {
  const Clock::time_point start = Clock::now();
  for (uint32_t slot = 0; slot < buffers_.size(); ++slot) {
    Free(slot, nullptr);
  }
  streams_.CatchUp();
  position_ = 0;
  return std::exchange(elapsed_, {}) + (Clock::now() - start);
}

inline void Replay::Allocate(const ReplayEvent& event) {
  allocate_args_.size = event.size;
  allocate_args_.stream = streams_.Get(event.stream);
  if (MW_Error* error = api_.MW_Device_Allocate(&allocate_args_)) [[unlikely]] {
    NoteFailure(error);
    return;
  }
  buffers_[event.slot] = allocate_args_.buffer;
  if (verify_) {
    Fill(event.slot);
  }
}

inline void Replay::Free(uint32_t slot, MW_Stream* stream) {
  if (buffers_[slot] == nullptr) {
    return;
  }
  if (verify_) {
    Verify(slot);
  }
  free_args_.buffer = std::exchange(buffers_[slot], nullptr);
  free_args_.stream = stream;
  Check(api_.MW_Buffer_Free(&free_args_));
}

void Replay::NoteFailure(MW_Error* error) {
  LibraryError failure(error);
  if (MEMWEIR_CALL(MW_Error_OutOfMemory, .error = error).cause == MW_OomCause_NONE) {
    throw LibraryError(failure);
  }
  if (!first_failure_) {
    first_failure_ = Failure{position_, std::move(failure)};
  }
}

// The rest of the buffer itself, or else as much of the window as stands for it.
std::span<std::byte> Replay::PieceAt(const Contents& contents, uint64_t offset) {
  const uint64_t rest = contents.size - offset;
  if (window_.empty()) {
    return {reinterpret_cast<std::byte*>(contents.address + offset), rest};
  }
  return {window_.data(), std::min<uint64_t>(rest, window_.size())};
}

void Replay::Fill(uint32_t slot) {
  Contents& contents = contents_[slot];
  contents = {allocate_args_.address, allocate_args_.size, next_serial_++};
  for (uint64_t offset = 0; offset < contents.size;) {
    const std::span<std::byte> piece = PieceAt(contents, offset);
    WritePattern(piece, contents.serial, offset);
    if (!window_.empty()) {
      MEMWEIR_CALL(MW_Buffer_Upload, .buffer = buffers_[slot], .offset = offset,
                   .data = piece.data(), .size = piece.size());
    }
    offset += piece.size();
  }
  touched_bytes_ += contents.size;
}

void Replay::Verify(uint32_t slot) {
  const Contents& contents = contents_[slot];
  for (uint64_t offset = 0; offset < contents.size;) {
    const std::span<std::byte> piece = PieceAt(contents, offset);
    if (!window_.empty()) {
      MEMWEIR_CALL(MW_Buffer_Download, .buffer = buffers_[slot], .offset = offset,
                   .data = piece.data(), .size = piece.size());
    }
    if (const auto damage = FindDamage(piece, contents.serial, offset)) {
      throw BindingError(MW_Error_Code_DATA_LOSS, "verification failed: a live buffer of " +
                                                      std::to_string(contents.size) +
                                                      " bytes was overwritten at offset " +
                                                      std::to_string(offset + *damage));
    }
    offset += piece.size();
  }
  touched_bytes_ += contents.size;
  verified_bytes_ += contents.size;
}

}  // namespace memweir::python

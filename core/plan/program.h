#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/bytes.h"

namespace memweir::plan {

using Index = uint32_t;
using Time = int64_t;

inline constexpr Index kNone = UINT32_MAX;
inline constexpr size_t kMostBuffers = size_t{1} << 23U;
inline constexpr size_t kMostGaps = size_t{1} << 24U;
inline constexpr Bytes kUnpinned = kNoLimit;
inline constexpr Time kBeginning = INT64_MIN;
inline constexpr Time kEnd = INT64_MAX;

// The numbers are the C interface's.
enum class Kind : uint8_t { kTemporary, kArgument, kOutput, kConstant };
enum class Space : uint8_t { kDevice, kHost };

// During [lower, upper), a buffer needs `size` of its bytes from `offset` on.
struct Use {
  Time lower = 0;
  Time upper = 0;
  Bytes offset = 0;
  Bytes size = 0;
};

struct Buffer {
  std::string_view name;  // The caller's text, so a program lasts for one call.
  Bytes size = 0;
  Bytes alignment = 0;
  Time lower = 0;
  Time upper = 0;
  Bytes pin = kUnpinned;
  Index first_gap = 0;
  Index gap_count = 0;
  Index partner = kNone;  // The other side of a donation.
  Kind kind = Kind::kTemporary;
  Space space = Space::kDevice;
};

// A valid list of buffers, in which every lifetime is spelt out and all sums fit in kLargestSize.
class Program {
 public:
  // These throw an error that names the buffer.
  Program(size_t buffers, Bytes code, Bytes host_code);
  void Add(Buffer buffer, std::span<const Use> gaps, std::optional<Bytes> pin,
           std::optional<size_t> donor);
  void Finish();

  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }
  [[nodiscard]] Index size() const { return static_cast<Index>(buffers_.size()); }
  const Buffer& operator[](Index index) const { return buffers_[index]; }
  [[nodiscard]] Bytes code(Space space) const { return space == Space::kHost ? host_code_ : code_; }
  // In order of time.
  [[nodiscard]] std::span<const Use> gaps(const Buffer& buffer) const {
    return std::span(gaps_).subspan(buffer.first_gap, buffer.gap_count);
  }
  // Appends the stretches in which the buffer needs any bytes, in order of time.
  void AppendUses(const Buffer& buffer, std::vector<Use>& uses) const;

  // "buffer 'x'", or "buffer 3" if it has no name.
  [[nodiscard]] std::string Label(Index index) const;

 private:
  [[noreturn]] void Refuse(Index index, const std::string& why) const;
  void SetLifetime(Index index);
  void AddGaps(Index index, std::span<const Use> gaps);
  void Donate(Index output);
  void RequireUniqueNames() const;

  size_t expected_;
  Bytes code_;
  Bytes host_code_;
  Bytes total_;
  std::vector<Buffer> buffers_;
  std::vector<Use> gaps_;
};

// A buffer that arrives without a name or a place in a Program yet.
std::string Label(std::string_view name, size_t index);

}  // namespace memweir::plan

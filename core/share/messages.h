// What a receiver and an owner say to each other. The receiver asks and the owner answers at once,
// so the owner never waits for anything. Each message has a fixed size, and no padding.
#pragma once

#include <type_traits>

#include "core/os/socket.h"
#include "core/share/token.h"

namespace memweir::share {

struct Question {
  enum class Kind : uint8_t {
    kPieces = 1,  // The first of these for a lease begins it. Only this kind gets an answer.
    kOpened,      // A kept offer has been taken up.
    kRelease,
  };

  uint64_t lease = 0;  // The receiver numbers its leases.
  uint64_t first_piece = 0;
  Token::Encoded token{};
  Kind kind = Kind::kPieces;
  MemoryIdentity identity;
  std::array<uint8_t, 6> unused{};
};

// A descriptor comes with it for each of its pieces.
struct Answer {
  enum class Kind : uint8_t { kPieces = 1, kWorkUnfinished, kError };

  uint64_t lease = 0;
  Bytes size = 0;         // This is the buffer's.
  Bytes lead = 0;         // It starts so far into the first piece.
  Bytes pieces_size = 0;  // This is the sum of all its pieces, in this answer or not.
  uint64_t piece_count = 0;
  std::array<PieceShape, os::kMostDescriptorsInMessage> pieces{};
  Kind kind = Kind::kPieces;
  Code code = Code::kInternal;
  std::array<char, 254> error{};
};

static_assert(std::has_unique_object_representations_v<Question> &&
              std::has_unique_object_representations_v<Answer>);

using Descriptors = std::array<os::Descriptor, os::kMostDescriptorsInMessage>;

template <class Message>
std::span<std::byte> BytesOf(Message& message) {
  return std::as_writable_bytes(std::span(&message, 1));
}

}  // namespace memweir::share

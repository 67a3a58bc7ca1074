#include "core/share/token.h"

#include <bit>
#include <cstring>

namespace memweir::share {
namespace {

constexpr std::array kTokenMark = {'M', 'W'};
// It covers the messages too, so it rises with any change to either.
constexpr uint8_t kProtocolVersion = 1;

// Both processes are on one machine, so they agree on the order of bytes.
struct TokenLayout {
  std::array<char, 2> mark;
  uint8_t version;
  uint8_t kept;
  uint32_t checksum;
  ServerName server;
  Handle handle;
  Secret secret;
};

// This is FNV-1a. It tells a damaged token from a stale one; the secret is what keeps others out.
uint32_t ChecksumOf(TokenLayout layout) {
  layout.checksum = 0;
  uint32_t sum = 2166136261U;
  for (const std::byte byte : std::bit_cast<Token::Encoded>(layout)) {
    sum = (sum ^ std::to_integer<uint32_t>(byte)) * 16777619U;
  }
  return sum;
}

}  // namespace

std::string SocketName(ServerName server) { return "memweir-" + std::to_string(server); }

Token::Encoded Token::Encode() const {
  TokenLayout layout{kTokenMark, kProtocolVersion, static_cast<uint8_t>(kept), 0, server, handle,
                     secret};
  layout.checksum = ChecksumOf(layout);
  return std::bit_cast<Encoded>(layout);
}

Token Token::Decode(std::span<const std::byte> bytes) {
  const auto refuse = [](const std::string& why) {
    return Error(Code::kInvalidArgument, "the token is not valid: " + why);
  };
  if (bytes.size() != kSize) {
    throw refuse("it has " + std::to_string(bytes.size()) + " bytes, but a token has " +
                 std::to_string(kSize));
  }
  TokenLayout layout{};
  std::memcpy(&layout, bytes.data(), kSize);
  if (layout.mark != kTokenMark || layout.checksum != ChecksumOf(layout)) {
    throw refuse("it was altered, or is not one of Memweir's");
  }
  if (layout.version != kProtocolVersion) throw refuse("another release of Memweir made it");
  return {layout.server, layout.handle, layout.kept != 0, layout.secret};
}

}  // namespace memweir::share

#pragma once

#include <array>
#include <span>

#include "core/device/registry.h"

namespace memweir::share {

// A random number that names one process's socket.
using ServerName = uint64_t;
std::string SocketName(ServerName server);

// All that another process needs to open a buffer.
struct Token {
  static constexpr size_t kSize = 40;
  using Encoded = std::array<std::byte, kSize>;

  [[nodiscard]] Encoded Encode() const;
  // Throws for bytes that Encode did not make.
  static Token Decode(std::span<const std::byte> bytes);

  [[nodiscard]] Claim claim() const { return {KeyOf(handle), kept, secret}; }

  ServerName server = 0;
  Handle handle = 0;  // This has the device's slot and the claim's key.
  bool kept = false;
  Secret secret{};
};

}  // namespace memweir::share

// Unix sockets that carry whole messages, and descriptors with them. Their names are abstract, so
// they need no folder and leave no file. Only Await blocks, and no call raises a signal.
#pragma once

#include <poll.h>

#include <optional>
#include <span>
#include <string_view>

#include "core/os/descriptor.h"

namespace memweir::os {

inline constexpr size_t kMostDescriptorsInMessage = 32;

// These four return 0, or errno.
int Listen(std::string_view name, Descriptor& listener) noexcept;
int Accept(const Descriptor& listener, Descriptor& socket) noexcept;
int Connect(std::string_view name, Descriptor& socket) noexcept;
int Send(const Descriptor& socket, std::span<const std::byte> message,
         std::span<const Descriptor> attached = {}) noexcept;

// True if the process at the other end has our effective user.
bool PeerIsSameUser(const Descriptor& socket) noexcept;

struct Received {
  enum class Kind : uint8_t {
    kMessage,
    kWrongSize,
    kNothingYet,
    kHungUp,
  };
  Kind kind = Kind::kMessage;
  size_t descriptors = 0;
  bool descriptors_lost = false;  // `attached` or the process had no room for all of them.
};
Received Receive(const Descriptor& socket, std::span<std::byte> message,
                 std::span<Descriptor> attached = {}) noexcept;

// Waits for one of the events, or for the deadline. It may return early.
void Await(std::span<pollfd> events, std::optional<Clock::time_point> deadline) noexcept;

}  // namespace memweir::os

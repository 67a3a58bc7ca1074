#include "core/os/socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/os/uncancellable.h"

namespace memweir::os {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct alignas(cmsghdr) Control {
  std::array<std::byte, CMSG_SPACE(kMostDescriptorsInMessage * sizeof(int))> bytes{};
};

// `call` is bind or connect.
template <class Call>
int OpenNamed(std::string_view name, Descriptor& socket, const Call& call) {
  const Uncancellable uncancellable;
  if (!socket.Open([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0); }))
    return errno;
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
  if (call(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0) return 0;
  socket.Close();
  return errno;
}

}  // namespace

int Listen(std::string_view name, Descriptor& listener) noexcept {
  return OpenNamed(name, listener, [](int socket, const sockaddr* address, socklen_t length) {
    return bind(socket, address, length) != 0 ? -1 : listen(socket, SOMAXCONN);
  });
}

int Connect(std::string_view name, Descriptor& socket) noexcept {
  return OpenNamed(name, socket, connect);
}

int Accept(const Descriptor& listener, Descriptor& socket) noexcept {
  int error = 0;
  socket.Open([&] {
    const int number = accept4(listener.get(), nullptr, nullptr, kSocketFlags);
    error = number < 0 ? errno : 0;
    return number;
  });
  return error;
}

bool PeerIsSameUser(const Descriptor& socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

int Send(const Descriptor& socket, std::span<const std::byte> message,
         std::span<const Descriptor> attached) noexcept {
  const Uncancellable uncancellable;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): sendmsg only reads it.
  iovec data{const_cast<std::byte*>(message.data()), message.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  Control control;
  if (!attached.empty()) {
    header.msg_control = &control;
    header.msg_controllen = CMSG_SPACE(attached.size() * sizeof(int));
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(attached.size() * sizeof(int));
    for (size_t index = 0; index < attached.size(); ++index) {
      const int number = attached[index].get();
      std::memcpy(CMSG_DATA(rights) + (index * sizeof number), &number, sizeof number);
    }
  }
  return sendmsg(socket.get(), &header, MSG_NOSIGNAL) < 0 ? errno : 0;
}

Received Receive(const Descriptor& socket, std::span<std::byte> message,
                 std::span<Descriptor> attached) noexcept {
  const Uncancellable uncancellable;
  iovec data{message.data(), message.size()};
  Control control;
  // The kernel closes whatever descriptors there is no room for.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = &control,
                .msg_controllen = attached.empty() ? 0 : CMSG_LEN(attached.size() * sizeof(int))};
  const ssize_t size = recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC);
  if (size < 0) {
    const bool may_pass = errno == EAGAIN || errno == EINTR || errno == ENOMEM;
    return {.kind = may_pass ? Received::Kind::kNothingYet : Received::Kind::kHungUp};
  }
  Received received{.descriptors_lost = (header.msg_flags & MSG_CTRUNC) != 0};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    received.descriptors = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (size_t index = 0; index < received.descriptors; ++index) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + (index * sizeof number), sizeof number);
      attached[index].Adopt(number);
    }
  }
  if (size == 0) {
    received.kind = Received::Kind::kHungUp;
  } else if (std::cmp_not_equal(size, message.size()) || (header.msg_flags & MSG_TRUNC) != 0) {
    received.kind = Received::Kind::kWrongSize;
  }
  return received;
}

void Await(std::span<pollfd> events, std::optional<Clock::time_point> deadline) noexcept {
  const Uncancellable uncancellable;
  timespec limit{};
  if (deadline) {
    const std::chrono::nanoseconds left = std::max(*deadline - Clock::now(), Clock::duration());
    limit = {.tv_sec = left.count() / std::nano::den, .tv_nsec = left.count() % std::nano::den};
  }
  for (pollfd& event : events) event.revents = 0;
  ppoll(events.data(), events.size(), deadline ? &limit : nullptr, nullptr);
}

}  // namespace memweir::os

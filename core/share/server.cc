#include "core/share/server.h"

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <list>
#include <system_error>

#include "core/os/process.h"
#include "core/os/thread_storage.h"
#include "core/share/borrower.h"

namespace memweir::share {
namespace {

// When the process has no descriptor or memory to spare, the server tries again after this time.
constexpr std::chrono::milliseconds kRestAfterFailure{50};

class Server : Immovable {
 public:
  Server() {
    os::FillRandomly(BytesOf(name_));
    if (const int error = os::Listen(SocketName(name_), listener_)) {
      throw Error(Code::kUnavailable, "cannot share the buffer: no Unix socket can be opened: " +
                                          std::generic_category().message(error));
    }
  }

  [[nodiscard]] ServerName name() const { return name_; }
  // A forked child has closed the socket, and has no thread.
  [[nodiscard]] bool is_ours() const { return static_cast<bool>(listener_); }

  void Run() noexcept {
    while (!stopping_) {
      try {
        if (!os::ThreadStorage::Prepare()) throw std::bad_alloc();
        const std::vector<pollfd> events = AwaitEvents();
        serving_ = true;
        const AtScopeEnd done([&] { serving_ = false; });
        if (!stopping_) Serve(events);
      } catch (const std::bad_alloc&) {
        os::Sleep(kRestAfterFailure);
      }
    }
  }

  // The thread must be out of the drivers before the process unloads them. The wait is limited,
  // since it may be in a callback that needs the exiting thread.
  void Stop() noexcept {
    stopping_ = true;
    const os::Clock::time_point deadline = os::Clock::now() + std::chrono::seconds(5);
    while (serving_ && os::Clock::now() < deadline) os::Sleep(std::chrono::milliseconds(1));
  }

  const Server* parents = nullptr;  // It is kept, since its thread may have left it half changed.

 private:
  // Returns one for each borrower, and then the listener's.
  std::vector<pollfd> AwaitEvents() {
    const bool rests = os::Clock::now() < accepts_from_;
    std::optional<os::Clock::time_point> deadline;
    if (rests) deadline = accepts_from_;
    std::vector<pollfd> events;
    events.reserve(borrowers_.size() + 1);
    for (Borrower& borrower : borrowers_) {
      events.push_back({.fd = borrower.socket().get(), .events = POLLIN});
      const std::optional<os::Clock::time_point> own = borrower.deadline();
      if (own && (!deadline || *own < *deadline)) deadline = own;
    }
    events.push_back({.fd = rests ? -1 : listener_.get(), .events = POLLIN});
    os::Await(events, deadline);
    return events;
  }

  void Serve(std::span<const pollfd> events) {
    auto borrower = borrowers_.begin();
    for (const pollfd& event : events.first(borrowers_.size())) {
      const bool stays = event.revents == 0 || borrower->Serve();
      if (stays && borrower->deadline().value_or(os::Clock::time_point::max()) > os::Clock::now()) {
        ++borrower;
      } else {
        borrower->EndLeases();
        borrower = borrowers_.erase(borrower);
      }
    }
    if (events.back().revents != 0) Accept();
  }

  void Accept() {
    os::Descriptor& socket = borrowers_.emplace_back().socket();
    const int error = os::Accept(listener_, socket);
    if (error != 0 && error != EAGAIN) accepts_from_ = os::Clock::now() + kRestAfterFailure;
    if (error != 0 || !os::PeerIsSameUser(socket)) borrowers_.pop_back();
  }

  ServerName name_ = 0;
  os::Descriptor listener_;
  std::list<Borrower> borrowers_;
  os::Clock::time_point accepts_from_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> serving_{false};
};

// It is never destroyed, so that its sockets stay open for as long as the process may reuse memory.
constinit std::atomic<Server*> the_server{nullptr};

ServerName StartServer() {
  if (const Server* running = the_server; running != nullptr && running->is_ours())
    return running->name();
  auto server = std::make_unique<Server>();
  const std::scoped_lock lock(os::LeafMutex());
  const Server* earlier = the_server;
  if (earlier != nullptr && earlier->is_ours())
    return earlier->name();  // Another thread was first.
  server->parents = earlier;
  os::StartThread([started = server.get()] { started->Run(); });
  the_server = server.get();
  return server.release()->name();
}

// A handler runs before the clean-up of the drivers that were loaded before it was added. So each
// kind of driver adds it again.
void StopServerAtExit(const Device& device) {
  static constinit std::array<std::atomic<bool>, 3> added{};
  const size_t driver =
      device.traits().host_accessible ? 0 : 1 + (device.stream_driver() != nullptr ? 1 : 0);
  if (added.at(driver).exchange(true)) return;
  (void)std::atexit([] {
    if (Server* server = the_server; server != nullptr && server->is_ours()) server->Stop();
  });
}

}  // namespace

Token Share(Handle buffer, const ShareOptions& options) {
  const Access device(buffer, Access::kBuffer);
  device->lender().RequireShareable(device->BufferByKey(KeyOf(buffer)), options.any_heap);
  ServerName server = 0;
  {
    const Unlocked unlocked(device->lock());
    server = StartServer();
    StopServerAtExit(*device);
  }
  const Claim claim = device->lender().Share(device->BufferByKey(KeyOf(buffer)), options);
  return {server, device.HandleFor(claim.key), claim.kept, claim.secret};
}

}  // namespace memweir::share

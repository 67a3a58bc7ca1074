#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/heap/parker.h"
#include "core/share/messages.h"

namespace memweir::share {

// This process's one socket to an owner, however many of its buffers are open. It closes with the
// last lease, and the owner takes a closed socket as the end of them all. No device's lock is held.
class Connection : Immovable, public std::enable_shared_from_this<Connection> {
 public:
  static std::shared_ptr<Connection> To(ServerName server, Parker& parker);
  explicit Connection(ServerName server) : server_(server) {}
  ~Connection();

  uint64_t NewLease();
  // Throws the owner's error, or one for its silence or its nonsense.
  Answer Ask(Question question, Descriptors& descriptors, Parker& parker);
  // Sends a question that gets no answer. It never waits: if the socket is full, a thread does.
  void Tell(const Question& question) noexcept;

  static Error Nonsense();

 private:
  void Open(Parker& parker);
  // Returns false if the socket is full.
  bool SendUntold() noexcept;
  void SendUntoldOnThread() noexcept;
  void Await(int16_t event, Parker& parker) const;

  ServerName server_;
  os::Descriptor socket_;
  std::atomic<bool> asking_{false};  // Threads take turns, so that each reads its own answer.
  std::atomic<bool> has_thread_{false};
  // LeafMutex guards these three.
  uint64_t leases_made_ = 0;
  size_t leases_open_ = 0;
  std::vector<Question> untold_;  // It has room for all that the open leases may yet tell.
};

}  // namespace memweir::share

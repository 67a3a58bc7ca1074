#pragma once

#include <map>

#include "core/share/messages.h"

namespace memweir::share {

// Another process that has connected to this one, and its leases. Only the server's thread uses it.
class Borrower : Immovable {
 public:
  os::Descriptor& socket() { return socket_; }

  // Answers the questions that have come. Returns false once the connection should end.
  bool Serve() noexcept;
  void EndLeases() noexcept;

  // A process that has shown no good token by this time is sent away.
  [[nodiscard]] std::optional<os::Clock::time_point> deadline() const { return deadline_; }

 private:
  void Reply(const Question& question) noexcept;
  void FillPieces(const Question& question, Answer& answer, Descriptors& descriptors);
  Key BeginLease(const Question& question, const Token& token, const Access& device);
  void EndLease(uint64_t number) noexcept;

  os::Descriptor socket_;
  std::optional<os::Clock::time_point> deadline_ = os::Clock::now() + std::chrono::seconds(10);
  std::map<uint64_t, Handle> leases_;  // These are by the receiver's numbers.
};

}  // namespace memweir::share

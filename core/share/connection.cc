#include "core/share/connection.h"

#include <cerrno>
#include <map>
#include <system_error>

#include "core/os/process.h"

namespace memweir::share {
namespace {

constexpr std::chrono::microseconds kRetryPeriod{100};

// LeafMutex guards it. It is never destroyed, since buffers may outlast static objects.
using Connections = std::map<ServerName, std::weak_ptr<Connection>>;
constinit Connections* connections = nullptr;

Error OwnerHasEnded() {
  return {
      Code::kNotFound,
      "the token is stale: the process that made it has ended, or is in another network namespace"};
}

Error NoAnswer() { return {Code::kDeadlineExceeded, "its owner did not answer in time"}; }

void WaitToRetry(Parker& parker) {
  const auto sleep = [](os::Clock::time_point until) {
    os::Await({}, std::min(until, os::Clock::now() + kRetryPeriod));
  };
  if (!parker.Park(sleep)) throw NoAnswer();
}

}  // namespace

Error Connection::Nonsense() { return {Code::kInternal, "its owner's answer makes no sense"}; }

std::shared_ptr<Connection> Connection::To(ServerName server, Parker& parker) {
  std::shared_ptr<Connection> known;
  {
    const std::scoped_lock lock(os::LeafMutex());
    if (connections == nullptr) connections = new Connections;
    if (const auto found = connections->find(server); found != connections->end()) {
      known = found->second.lock();
    }
  }
  if (known && known->socket_) return known;  // A forked child has closed its parent's.
  auto made = std::make_shared<Connection>(server);
  made->Open(parker);
  const std::scoped_lock lock(os::LeafMutex());
  (*connections)[server] = made;
  return made;
}

Connection::~Connection() {
  const std::scoped_lock lock(os::LeafMutex());
  const auto entry = connections->find(server_);
  if (entry != connections->end() && entry->second.expired()) connections->erase(entry);
}

void Connection::Open(Parker& parker) {
  const std::string name = SocketName(server_);
  int error = 0;
  while ((error = os::Connect(name, socket_)) == EAGAIN) WaitToRetry(parker);
  if (error == ECONNREFUSED) throw OwnerHasEnded();
  if (error != 0) {
    throw Error(error == EMFILE ? Code::kResourceExhausted : Code::kUnavailable,
                "no Unix socket can be opened: " + std::generic_category().message(error));
  }
  // This comes before the secret is sent, as anyone can take the name of a process that has ended.
  if (!os::PeerIsSameUser(socket_)) {
    throw Error(Code::kPermissionDenied, "it belongs to a process of another user");
  }
}

uint64_t Connection::NewLease() {
  const std::scoped_lock lock(os::LeafMutex());
  MakeRoom(untold_, 2 * (leases_open_ + 1));
  ++leases_open_;
  return ++leases_made_;
}

void Connection::Await(int16_t event, Parker& parker) const {
  pollfd awaited{.fd = socket_.get(), .events = event};
  if (!parker.Park([&](os::Clock::time_point until) { os::Await({&awaited, 1}, until); }))
    throw NoAnswer();
}

Answer Connection::Ask(Question question, Descriptors& descriptors, Parker& parker) {
  while (asking_.exchange(true)) WaitToRetry(parker);
  const AtScopeEnd done([&] { asking_ = false; });
  while (!SendUntold()) Await(POLLOUT, parker);
  int error = 0;
  while ((error = os::Send(socket_, BytesOf(question))) == EAGAIN) Await(POLLOUT, parker);
  if (error != 0) throw OwnerHasEnded();

  for (Answer answer;;) {
    Await(POLLIN, parker);
    const os::Received received = os::Receive(socket_, BytesOf(answer), descriptors);
    if (received.kind == os::Received::Kind::kHungUp) throw OwnerHasEnded();
    if (received.kind == os::Received::Kind::kWrongSize) throw Nonsense();
    // An answer may be for an earlier opening, which did not wait for it.
    if (received.kind == os::Received::Kind::kNothingYet || answer.lease != question.lease)
      continue;
    if (answer.kind == Answer::Kind::kError) {
      answer.error.back() = '\0';
      throw Error(answer.code, answer.error.data());
    }
    if (received.descriptors_lost) {
      throw Error(Code::kResourceExhausted, "too many files are open (see ulimit -n)");
    }
    if (received.descriptors != answer.piece_count) throw Nonsense();
    return answer;
  }
}

bool Connection::SendUntold() noexcept {
  const std::scoped_lock lock(os::LeafMutex());
  const auto unsent = std::ranges::find_if(
      untold_, [&](Question& question) { return os::Send(socket_, BytesOf(question)) == EAGAIN; });
  untold_.erase(untold_.begin(), unsent);
  return untold_.empty();
}

void Connection::SendUntoldOnThread() noexcept {
  if (has_thread_.exchange(true)) return;
  try {
    os::StartThread([self = shared_from_this()] {
      // The flag is cleared before each try, so that no question falls between two threads.
      do {
        pollfd room{.fd = self->socket_.get(), .events = POLLOUT};
        os::Await({&room, 1}, std::nullopt);
        self->has_thread_ = false;
      } while (!self->SendUntold() && !self->has_thread_.exchange(true));
    });
  } catch (const std::exception&) {
    has_thread_ = false;  // The next message tries again.
  }
}

void Connection::Tell(const Question& question) noexcept {
  {
    const std::scoped_lock lock(os::LeafMutex());
    if (question.kind == Question::Kind::kRelease) --leases_open_;
    untold_.push_back(question);
  }
  if (!SendUntold()) SendUntoldOnThread();
}

}  // namespace memweir::share

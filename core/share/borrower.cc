#include "core/share/borrower.h"

#include <cerrno>

namespace memweir::share {
namespace {

// After so many, the other connections get their turn.
constexpr int kQuestionsInTurn = 64;

// Runs `use` with the device's lock held. Release callbacks are left to the program's own threads.
template <class Use>
void WithDevice(Handle handle, const Use& use) {
  std::optional<Access> device;
  try {
    device.emplace(handle, Access::kBuffer);
  } catch (const Error&) {
    throw Lender::Stale();
  }
  device->RunNoCallbacks(true);
  const BackgroundCall call(*device);
  use(*device);
}

// Ends a lease or an offer. Its heap may have been closed meanwhile, and be waiting for that.
template <class End>
void LetGo(Handle handle, const End& end) noexcept {
  try {
    WithDevice(handle, [&](const Access& device) {
      end(device->lender());
      device->TrimClosedHeaps();
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has ended either way.
  }
}

Answer Refusal(uint64_t lease, Code code, std::string_view why) {
  Answer answer{.lease = lease, .kind = Answer::Kind::kError, .code = code};
  why.copy(answer.error.data(), answer.error.size() - 1);
  return answer;
}

}  // namespace

bool Borrower::Serve() noexcept {
  for (int turn = 0; turn < kQuestionsInTurn; ++turn) {
    Question question;
    const os::Received::Kind received = os::Receive(socket_, BytesOf(question)).kind;
    if (received == os::Received::Kind::kNothingYet) break;
    if (received == os::Received::Kind::kHungUp) return false;
    // Nonsense ends no lease, since the process may still be using the memory.
    if (received == os::Received::Kind::kWrongSize) return !leases_.empty();
    if (question.kind == Question::Kind::kPieces) {
      Reply(question);
    } else if (question.kind == Question::Kind::kRelease) {
      EndLease(question.lease);
    } else if (const auto lease = leases_.find(question.lease);
               question.kind == Question::Kind::kOpened && lease != leases_.end()) {
      LetGo(lease->second,
            [&](Lender& lender) { lender.Withdraw(Token::Decode(question.token).claim()); });
    }
  }
  return true;
}

// An answer that does not fit in the socket is dropped: its receiver is not reading.
void Borrower::Reply(const Question& question) noexcept {
  Answer answer{.lease = question.lease};
  Descriptors descriptors;
  try {
    FillPieces(question, answer, descriptors);
  } catch (const Error& error) {
    answer = Refusal(question.lease, error.code(), error.what());
  } catch (const std::exception&) {
    answer = Refusal(question.lease, Code::kResourceExhausted, "the owner is out of host memory");
  }
  if (os::Send(socket_, BytesOf(answer), std::span(descriptors).first(answer.piece_count)) ==
      ETOOMANYREFS) {
    answer = Refusal(question.lease, Code::kResourceExhausted,
                     "the owner has too many descriptors on their way (see ulimit -n)");
    (void)os::Send(socket_, BytesOf(answer));
  }
}

Key Borrower::BeginLease(const Question& question, const Token& token, const Access& device) {
  std::map<uint64_t, Handle> entry{{question.lease, 0}};
  const Key key = device->lender().Lend(token.claim());
  entry.begin()->second = device.HandleFor(key);
  leases_.merge(entry);
  deadline_.reset();

  Exporter& exporter = device->exporter();
  const Unlocked unlocked(device->lock());
  MemoryIdentity identity;
  if (const Status status = exporter.Identify(identity); !status.ok()) throw DriverError(status);
  if (identity == question.identity) return key;
  throw Error(
      Code::kFailedPrecondition,
      "it belongs to another device or driver, which its owner calls " + device->config().name);
}

void Borrower::FillPieces(const Question& question, Answer& answer, Descriptors& descriptors) {
  const Token token = Token::Decode(question.token);
  const auto known = leases_.find(question.lease);
  const bool is_new = known == leases_.end();
  WithDevice(is_new ? token.handle : known->second, [&](const Access& device) {
    const Key key = is_new ? BeginLease(question, token, device) : KeyOf(known->second);
    const Lender::Lease* lease = device->lender().Ready(key);
    if (lease == nullptr) {
      answer.kind = Answer::Kind::kWorkUnfinished;
      return;
    }
    const std::span<const Piece> all = lease->pieces.list;
    answer.size = lease->size;
    answer.lead = lease->pieces.lead;
    for (const Piece& piece : all) answer.pieces_size += piece.shape.size;
    const std::span<const Piece> rest = all.subspan(std::min(question.first_piece, all.size()));
    answer.piece_count = std::min(rest.size(), answer.pieces.size());

    Exporter& exporter = device->exporter();
    const Unlocked unlocked(device->lock());  // No other thread ends a lease during a call.
    for (size_t index = 0; index < answer.piece_count; ++index) {
      answer.pieces.at(index) = rest[index].shape;
      const Status status = exporter.Export(rest[index], descriptors.at(index));
      if (!status.ok()) throw DriverError(status);
    }
  });
}

void Borrower::EndLease(uint64_t number) noexcept {
  const auto lease = leases_.extract(number);
  if (lease) LetGo(lease.mapped(), [&](Lender& lender) { lender.End(KeyOf(lease.mapped())); });
}

void Borrower::EndLeases() noexcept {
  while (!leases_.empty()) EndLease(leases_.begin()->first);
}

}  // namespace memweir::share

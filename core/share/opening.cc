#include "core/share/opening.h"

#include "core/share/connection.h"

namespace memweir::share {
namespace {

// An owner on a loaded machine may take this long to answer.
constexpr std::chrono::seconds kLongestOwnerWait{10};
// The owner is asked about its work at growing intervals, between these two.
constexpr std::chrono::microseconds kFirstWorkPoll{20};
constexpr std::chrono::microseconds kLastWorkPoll{2000};

// The owner keeps the memory from reuse for as long as this lives.
class RemoteLease final : public Foreign {
 public:
  RemoteLease(const Token& token, const MemoryIdentity& identity, Parker& parker)
      : connection_(Connection::To(token.server, parker)),
        question_{.lease = connection_->NewLease(), .token = token.Encode(), .identity = identity} {
  }
  ~RemoteLease() override { Tell(Question::Kind::kRelease); }

  // Returns the next pieces, once the owner's work has finished.
  Answer Fetch(Descriptors& descriptors, Parker& parker) {
    for (auto pause = kFirstWorkPoll;; pause = std::min(2 * pause, kLastWorkPoll)) {
      const Answer answer = connection_->Ask(question_, descriptors, parker);
      question_.first_piece += answer.piece_count;
      if (answer.kind != Answer::Kind::kWorkUnfinished) return answer;
      awaits_work_ = true;
      parker.Park([&](os::Clock::time_point until) {
        os::Await({}, std::min(until, os::Clock::now() + pause));
      });
    }
  }
  [[nodiscard]] bool awaits_work() const { return awaits_work_ && question_.first_piece == 0; }

  void Tell(Question::Kind kind) noexcept {
    question_.kind = kind;
    connection_->Tell(question_);
  }

 private:
  std::shared_ptr<Connection> connection_;
  Question question_;
  bool awaits_work_ = false;
};

// Fills in the adoption's address and size. An empty buffer needs no import.
std::unique_ptr<Import> MapPieces(RemoteLease& lease, Exporter& exporter, Parker& parker,
                                  Adoption& adoption) {
  Descriptors descriptors;
  Answer answer = lease.Fetch(descriptors, parker);
  if (answer.size == 0) return nullptr;
  const Bytes total = answer.pieces_size;
  const Bytes lead = answer.lead;
  if (total > kLargestSize || SaturatingAdd(lead, answer.size) > total)
    throw Connection::Nonsense();
  adoption.size = answer.size;
  std::unique_ptr<SharedImport> import = exporter.BeginImport(total);
  for (Bytes left = total;; answer = lease.Fetch(descriptors, parker)) {
    if (answer.piece_count == 0) throw Connection::Nonsense();
    for (size_t index = 0; index < answer.piece_count; ++index) {
      const PieceShape& piece = answer.pieces.at(index);
      if (piece.size == 0 || piece.size > left) throw Connection::Nonsense();
      const Status status = import->Add(piece, descriptors.at(index));
      if (!status.ok()) throw DriverError(status);
      descriptors.at(index).Close();
      left -= piece.size;
    }
    if (left == 0) break;
    parker.RestartLimit();  // The time is for waiting, however many pages there are to map.
  }
  adoption.address = import->block.handle + lead;
  return import;
}

}  // namespace

Grant OpenShared(Device& device, const Token& token, Adoption adoption, const Parking* parking) {
  Exporter& exporter = device.exporter();
  device.heap(0).RequireUsable();
  if (adoption.account != 0) (void)device.account(adoption.account);
  device.UpdateFigures();  // Earlier imports may have been waiting for their work.
  const std::chrono::seconds least =
      device.stream_driver() != nullptr ? kLongestGpuWait : kLongestOwnerWait;
  Parker parker(nullptr, parking,
                std::max<os::Clock::duration>(device.config().park_timeout, least));

  std::unique_ptr<Foreign> owner;
  std::unique_ptr<Import> import;
  const AtScopeEnd if_not_taken([&] {
    device.lock().DeleteLater(std::move(owner));
    device.lock().DeleteLater(std::move(import));
  });
  RemoteLease* lease = nullptr;
  try {
    const Unlocked unlocked(device.lock());
    MemoryIdentity identity;
    if (const Status status = exporter.Identify(identity); !status.ok()) throw DriverError(status);
    auto made = std::make_unique<RemoteLease>(token, identity, parker);
    lease = made.get();
    owner = std::move(made);
    import = MapPieces(*lease, exporter, parker, adoption);
  } catch (const Error& error) {
    const bool late =
        error.code() == Code::kDeadlineExceeded && lease != nullptr && lease->awaits_work();
    throw Error(error.code(),
                std::string("cannot open the shared buffer: ") +
                    (late ? "its owner's work on it did not finish in time" : error.what()));
  }
  adoption.host_accessible = device.traits().host_accessible;
  adoption.imported = true;
  const Grant grant = device.adopter().Wrap(adoption, owner, import);
  if (token.kept) {
    const Unlocked unlocked(device.lock());  // The lease stays, as nobody has the handle yet.
    lease->Tell(Question::Kind::kOpened);
  }
  return grant;
}

}  // namespace memweir::share

#include "core/region/lender.h"

#include "core/os/process.h"

namespace memweir {
namespace {

// Its time does not tell how many bytes of a guess were right.
bool SameSecret(const Secret& one, const Secret& other) {
  std::byte difference{};
  for (size_t index = 0; index < one.size(); ++index) difference |= one.at(index) ^ other.at(index);
  return difference == std::byte{};
}

Error CannotShare(const std::string& why, Code code = Code::kFailedPrecondition) {
  return {code, "cannot share the buffer: " + why};
}

}  // namespace

Error Lender::Stale() {
  return {Code::kNotFound,
          "the token is stale: its buffer was freed, or it was for one opening and has been used"};
}

void Lender::RequireShareable(RangeId id, bool any_heap) {
  (void)heaps_.RequireExporter();
  const RangeId root = references_.RootOf(id);
  if (buffers_.placement[root].origin.arena == kWrapped) {
    throw CannotShare(buffers_.ExtrasOf(root).imported
                          ? "it was opened from another process, which alone can share it"
                          : "it is a mapped file or adopted memory, and lies in no shareable heap");
  }
  const Heap& heap = heaps_.Of(buffers_.placement[root]);
  heap.RequireUsable();
  heap.RequireAwake();
  if (!heap.backing().shareable() && !(any_heap && context_.traits.exports_all)) {
    throw CannotShare("its heap " + Quote(heap.name) +
                      " is not shareable; allocate it in a heap that was created as shareable");
  }
  const Extras* extras = buffers_.FindExtras(id);
  if (extras != nullptr && extras->references == 0) {
    throw CannotShare("it was already freed", Code::kInvalidArgument);
  }
}

void Lender::AddWorkOn(RangeId root, Work& work) {
  // A graph's capture never finishes. AllWork covers its launches, and streams that we never see.
  if (context_.native_streams.driver() != nullptr) work.Add(&context_.native_streams.AllWork());
  buffers_.ForEachStreamOf(root, context_.streams, [&](Stream& user) {
    if (!user.held_by_graph()) work.Add(&user);
  });
}

Claim Lender::Share(RangeId id, const ShareOptions& options) {
  RequireShareable(id, options.any_heap);
  const RangeId root = references_.RootOf(id);
  Claim claim{.key = buffers_.KeyOf(id), .kept = options.keep_until_opened};
  const Offer* earlier = claim.kept ? nullptr : buffers_.ExtrasOf(id).offer.get();
  auto offer = std::make_unique<Offer>(earlier != nullptr ? *earlier : Offer());
  if (earlier == nullptr) os::FillRandomly(offer->secret);
  if (!options.unordered) AddWorkOn(root, offer->work);
  claim.secret = offer->secret;
  const Work work = offer->work;

  // Other processes would not follow a move.
  Extras& extras = buffers_.ExtrasOf(root);
  extras.move_alignment = 0;
  extras.moving = false;
  if (claim.kept) {
    Lease lease = LeaseOn(id, work);
    lease.secret = claim.secret;
    claim.key = Add(std::move(lease));
  } else {
    buffers_.ExtrasOf(id).offer = std::move(offer);
  }
  // This sets the events now, and on the caller's thread. A driver from before CUDA 12.5 has none
  // for a whole context, and with any time limit at all it synchronises instead.
  if (context_.native_streams.driver() != nullptr)
    work.Ask(context_.streams, std::chrono::nanoseconds(1));
  return claim;
}

Lender::Lease Lender::LeaseOn(RangeId id, const Work& work) {
  const Range& range = buffers_.placement[id];
  Lease lease{.root = references_.RootOf(id), .size = range.buffer.requested, .work = work};
  const Range& root = buffers_.placement[lease.root];
  if (lease.size != 0) {
    lease.pieces = heaps_.Of(root).backing().PiecesUnder(root, {range.address, lease.size});
  }
  return lease;
}

Key Lender::Add(Lease lease) {
  const RangeId root = lease.root;
  std::map<RangeId, uint32_t> count{{root, 0}};
  const Key key = leases_.emplace(NewKey(), std::move(lease)).first->first;
  // Nothing fails from here on.
  buffers_.lent.merge(count);
  ++buffers_.lent[root];
  if (buffers_.placement[root].generation == Range::kNoBuffer) ++buffers_.ExtrasOf(root).waits;
  return key;
}

const Lender::Lease* Lender::KeptOffer(const Claim& claim) const {
  const auto found = leases_.find(claim.key);
  if (found == leases_.end()) return nullptr;
  const std::optional<Secret>& secret = found->second.secret;
  return secret && SameSecret(*secret, claim.secret) ? &found->second : nullptr;
}

Key Lender::Lend(const Claim& claim) {
  if (claim.kept) {
    const Lease* offer = KeptOffer(claim);
    if (offer == nullptr) throw Stale();
    Lease lease = *offer;
    lease.secret.reset();
    return Add(std::move(lease));
  }
  if (!buffers_.IsLive(claim.key)) throw Stale();
  const RangeId id = buffers_.ByKey(claim.key);
  const Extras* extras = buffers_.FindExtras(id);
  if (extras == nullptr || !extras->offer || !SameSecret(extras->offer->secret, claim.secret)) {
    throw Stale();
  }
  const Work work = extras->offer->work;
  heaps_.Of(buffers_.placement[references_.RootOf(id)]).RequireAwake();
  return Add(LeaseOn(id, work));
}

const Lender::Lease* Lender::Ready(Key lease) {
  for (bool asked = false;; asked = true) {
    const auto found = leases_.find(lease);
    if (found == leases_.end()) throw Stale();
    if (found->second.work.HasFinished(context_.streams)) return &found->second;
    if (asked) return nullptr;
    found->second.work.Ask(context_.streams, {});  // No other thread ends a lease during a call.
    if (const Status health = heaps_.SampleDevice().health; !health.ok()) throw DriverError(health);
  }
}

void Lender::End(Key lease) noexcept {
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return;
  const RangeId root = found->second.root;
  leases_.erase(found);
  const auto count = buffers_.lent.find(root);
  if (--count->second == 0) buffers_.lent.erase(count);
  if (buffers_.placement[root].generation == Range::kNoBuffer) heaps_.WaitEnded(root);
}

void Lender::Withdraw(const Claim& kept) noexcept {
  if (KeptOffer(kept) != nullptr) End(kept.key);
}

void Lender::EndAll() noexcept {
  while (any()) End(leases_.begin()->first);
}

}  // namespace memweir

#pragma once

#include <map>
#include <vector>

#include "core/pool/backing.h"
#include "core/provider/driver_pool.h"

namespace memweir {

// The pool over a cache that the driver keeps. Each buffer is a block of the driver's, which goes
// back as soon as it can. Until then it lies in the usual lists: that is how a capture, or a stream
// whose handle is not at hand, keeps its own.
class AsyncBacking final : public Backing {
 public:
  explicit AsyncBacking(PoolState& state) : state_(state), driver_(*state.provider.driver_pool()) {}
  ~AsyncBacking() override;

  RangeId TakeCached(const Want& want) override;
  Status Supply(Want& want) override;
  void Unstitch(RangeId /*id*/, const Lists& /*lists*/, Key /*stream*/,
                uint64_t /*point*/) noexcept override {}
  Bytes Trim(Bytes keep, Overshoot overshoot) override;
  [[nodiscard]] size_t piece_count() const override { return blocks_.size(); }

  // Gives back the idle blocks, and those of a pinned stream or none. These two drop the lock.
  void GiveBack(Stream* stream, uint64_t handle) noexcept;
  // Publishes the frees that their streams have passed.
  void Prove() noexcept;
  // So many frees lack proof, or so much is kept from the driver, that the streams should be asked.
  [[nodiscard]] bool wants_proof() const { return unproven_.size() >= next_proof_; }
  bool WithholdsMore(Bytes than) noexcept;
  // Freed to the driver, on streams that have not passed the free yet.
  [[nodiscard]] Bytes unproven_bytes() const noexcept;

  void Reconcile(const DriverPoolUsage& usage) noexcept;

 private:
  using Blocks = std::map<Address, Physical>;
  struct Unproven {
    Physical block;
    Key stream;
    uint64_t point;
  };

  Blocks::node_type TakeBlock(ListId list) noexcept;
  void GiveBackIdle() noexcept;
  void GiveBackInOrder(Stream& stream, uint64_t handle) noexcept;
  void Lose(Bytes size) noexcept;
  void RaiseReservedTo(Bytes held) noexcept;

  PoolState& state_;
  DriverPool& driver_;
  Blocks blocks_;
  Bytes block_bytes_ = 0;
  std::vector<Unproven> unproven_;  // Has room for every block, so that a free cannot fail.
  size_t in_driver_ = 0;            // Blocks that are in neither, during a driver call.
  size_t next_proof_ = 1;
  Bytes withheld_ = 0;  // The least since the streams were last asked.
};

}  // namespace memweir

#pragma once

#include <map>

#include "core/pool/backing.h"

namespace memweir {

// The pool without virtual memory. Blocks scale with the pool, a request that would fill much of
// one gets a block of its own, and empty blocks go back only when a new one would raise the peak.
class BlockBacking final : public Backing {
 public:
  explicit BlockBacking(PoolState& state) : state_(state) {}
  ~BlockBacking() override;

  RangeId TakeCached(const Want& want) override;
  Status Supply(Want& want) override;
  void Unstitch(RangeId /*id*/, const Lists& /*lists*/, Key /*stream*/,
                uint64_t /*point*/) noexcept override {}
  Bytes Trim(Bytes keep, Overshoot overshoot) override;

 private:
  struct Shape {
    Arena arena;
    Bytes size;
  };

  [[nodiscard]] Shape ShapeFor(const Want& want) const;
  Status AddBlock(Shape shape, Bytes alignment);
  Bytes ReleaseEmpty(Bytes wanted, Overshoot overshoot = Overshoot::kAllowed);

  PoolState& state_;
  std::map<Address, Physical> blocks_;

  Bytes most_held_ = 0;  // Since the last trim.
};

}  // namespace memweir

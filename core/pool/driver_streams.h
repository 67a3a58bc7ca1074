#pragma once

#include <map>

#include "core/pool/regions/references.h"

namespace memweir {

// Finds the stream that a call really means, on a device whose streams are the driver's. A raw
// handle means whichever stream has it now, and a capturing stream means its capture, which is a
// stream of its own that reaches no point while its graph lives. These "sighted" streams are the
// pool's, and end once nothing refers to them. Every method may drop the lock.
class DriverStreams {
 public:
  DriverStreams(PoolState& state, Buffers& buffers, Recycler& recycler, References& references)
      : state_(state), buffers_(buffers), recycler_(recycler), references_(references) {}

  // From a stream's key, a raw handle, or neither. `group` is the header's capture_group.
  PinnedStream Resolve(Key key, uint64_t handle, uint64_t group = 0);
  // The same, but a driver that has failed or is gone must not stop a free: that is then after all
  // work. The buffer is given to each capture that is under way on its streams.
  PinnedStream ResolveForFree(BufferKey buffer, FreeOrder& order, uint64_t handle);

  Stream& AllWork();
  // Ends the sighted streams that nothing refers to.
  void Sweep();

 private:
  struct Name {
    enum class Kind : uint8_t { kIdentity, kCapture, kGroup };
    Kind kind;
    uint64_t number;
    uint64_t branch;
    auto operator<=>(const Name&) const = default;
  };

  Stream* Find(Key key, uint64_t& handle, uint64_t group);
  Sighting Look(Stream& stream);
  Stream& StreamOf(const Sighting& sighting, uint64_t group);
  [[nodiscard]] Stream* Named(const Name& name) const;
  Stream& AddSighted(std::unique_ptr<DriverStream> source);
  void GiveToCapture(BufferKey buffer, Stream* user);

  PoolState& state_;
  Buffers& buffers_;
  Recycler& recycler_;
  References& references_;
  std::map<Name, Key> names_;
  size_t names_after_sweep_ = 0;
};

}  // namespace memweir

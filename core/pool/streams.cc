#include "core/pool/streams.h"

namespace memweir {

void Streams::ThrowStale() {
  throw Error(Code::kInvalidArgument,
              "the stream handle is stale: it was destroyed, or never made");
}

Stream& Streams::OpenOrDraining(Key key) const {
  Stream* stream = Find(key);
  if (stream == nullptr) ThrowStale();
  return *stream;
}

Stream& Streams::Add(std::unique_ptr<StreamSource>& source, DriverStream* driver) {
  Stream& stream = SlotTable::Add(std::make_shared<Stream>(), "streams");
  stream.source = std::move(source);
  stream.driver = driver;
  stream.submitted = driver != nullptr ? 1 : 0;
  return stream;
}

void Streams::AddGate(Stream& waiter, const Stream& awaited, uint64_t point) {
  MakeRoom(waiter.gates, awaited.gates.size() + 1);
  if (waiter.gates.empty()) ++gated_;
  const auto add = [&](Key stream, uint64_t until) {
    for (Stream::Gate& gate : waiter.gates) {
      if (gate.from != waiter.submitted || gate.stream != stream) continue;
      gate.point = std::max(gate.point, until);
      return;
    }
    waiter.gates.push_back({.from = waiter.submitted, .stream = stream, .point = until});
  };
  // The other's own gates are copied rather than followed, so gates can never form a cycle.
  add(awaited.key, point);
  for (const Stream::Gate& gate : awaited.gates) {
    if (gate.from <= point) add(gate.stream, gate.point);
  }
  UpdateHorizon(waiter);
}

void Streams::UpdateHorizon(Stream& stream) noexcept {
  stream.horizon = stream.advanced + 1;
  if (stream.gates.empty()) return;
  std::erase_if(stream.gates, [&](const Stream::Gate& gate) {
    const Stream* other = Find(gate.stream);
    return other == nullptr || other->advanced >= gate.point;
  });
  if (stream.gates.empty()) --gated_;
  for (const Stream::Gate& gate : stream.gates)
    stream.horizon = std::min(stream.horizon, gate.from);
}

}  // namespace memweir

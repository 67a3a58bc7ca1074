#include "core/pool/driver_streams.h"

#include <algorithm>
#include <unordered_set>

namespace memweir {
namespace {

constexpr size_t kNamesBetweenSweeps = 64;

bool WorthALook(const Stream* stream) {
  return stream != nullptr && stream->driver != nullptr && stream->driver->worth_a_look();
}

}  // namespace

PinnedStream DriverStreams::Resolve(Key key, uint64_t handle, uint64_t group) {
  Stream* stream = Find(key, handle, group);
  return {recycler_, stream, handle};
}

Stream* DriverStreams::Find(Key key, uint64_t& handle, uint64_t group) {
  Sighting sighting;
  if (handle != 0) {
    if (key != 0) throw Error(Code::kInvalidArgument, "give a stream or a native stream, not both");
    if (state_.stream_driver == nullptr) {
      throw Error(Code::kInvalidArgument, "only a CUDA device takes a native stream");
    }
    const Unlocked unlocked(state_);
    sighting = state_.stream_driver->Look(handle);
  } else if (key == 0) {
    return nullptr;
  } else if (Stream& wrapped = state_.streams.Open(key); WorthALook(&wrapped)) {
    sighting = Look(wrapped);
  }
  if (sighting.identity == 0 && !sighting.graph) return &state_.streams.Open(key);
  handle = sighting.graph ? 0 : sighting.handle;
  return &StreamOf(sighting, group);
}

Sighting DriverStreams::Look(Stream& stream) {
  const PinnedStream pinned(recycler_, &stream);
  const Unlocked unlocked(state_);
  return stream.driver->Look();
}

Stream* DriverStreams::Named(const Name& name) const {
  const auto entry = names_.find(name);
  return entry != names_.end() ? state_.streams.Find(entry->second) : nullptr;
}

Stream& DriverStreams::StreamOf(const Sighting& sighting, uint64_t group) {
  using enum Name::Kind;
  const Name own = sighting.graph ? Name{kCapture, sighting.graph->capture, sighting.branch}
                                  : Name{kIdentity, sighting.identity, 0};
  const Name name = sighting.graph && group != 0 ? Name{kGroup, group, sighting.branch} : own;
  Stream* stream = Named(name);
  if (stream == nullptr) {
    std::unique_ptr<DriverStream> source;
    {
      const Unlocked unlocked(state_);
      source = state_.stream_driver->Follow(sighting);
    }
    const AtScopeEnd if_overtaken([&] { state_.farewells.Add(std::move(source)); });
    if (names_.size() >= (2 * names_after_sweep_) + kNamesBetweenSweeps) {
      recycler_.PollSources(Poll::kBriefWait);
      Sweep();
    }
    stream = Named(name);
    if (stream == nullptr) {
      Key& key = names_[name];
      stream = &AddSighted(std::move(source));
      key = stream->key;
    }
  }
  auto& graphs = stream->graphs;
  if (sighting.graph && std::ranges::find(graphs, sighting.graph) == graphs.end()) {
    graphs.push_back(sighting.graph);
    std::erase_if(graphs, [&](const auto& old) { return old != sighting.graph && !old->alive; });
    names_[own] = stream->key;  // A free names no group.
  }
  return *stream;
}

Stream& DriverStreams::AddSighted(std::unique_ptr<DriverStream> source) {
  DriverStream* driver = source.get();
  std::unique_ptr<StreamSource> owner = std::move(source);
  const AtScopeEnd if_refused([&] { state_.farewells.Add(std::move(owner)); });
  Stream& stream = state_.streams.Add(owner, driver);
  stream.sighted = true;
  return stream;
}

Stream& DriverStreams::AllWork() {
  Key& key = state_.streams.all_work;

  if (state_.streams.Find(key) == nullptr) {
    key = AddSighted(state_.stream_driver->FollowAllWork()).key;
  }
  return state_.streams.Open(key);
}

void DriverStreams::GiveToCapture(BufferKey buffer, Stream* user) {
  if (!WorthALook(user)) return;
  const Sighting sighting = Look(*user);
  if (!sighting.graph) return;
  const Key capture = StreamOf(sighting, 0).key;
  references_.RecordUse(buffers_.ByKey(buffer), capture);
}

PinnedStream DriverStreams::ResolveForFree(BufferKey buffer, FreeOrder& order, uint64_t handle) {
  Stream* freeing = nullptr;
  try {
    const RangeId root = references_.RootOf(buffers_.ByKey(buffer));
    const Tenant tenant = state_.placement[root].tenant;
    // The list may shrink whenever the lock is dropped, and grows by captures: so from its end.
    for (size_t left = tenant.extras != 0 ? buffers_.ExtrasOf(root).uses.size() : 0; left-- > 0;) {
      const std::vector<Key>& uses =
          buffers_.ExtrasOf(references_.RootOf(buffers_.ByKey(buffer))).uses;
      if (left < uses.size()) GiveToCapture(buffer, state_.streams.Find(uses[left]));
    }
    if (static_cast<uint32_t>(order.stream) != tenant.stream) {
      GiveToCapture(buffer, state_.streams.Find(tenant.stream));
    }
    freeing = Find(order.stream, handle, 0);
  } catch (const Error& error) {
    if (error.code() == Code::kInvalidArgument) throw;
    order = {.after_all_work = true, .reclaim = order.reclaim};
    handle = 0;
  }
  if (freeing != nullptr && freeing->key != order.stream) {
    order.stream = freeing->key;
    order.point = 0;  // It was another timeline's.
  }
  if (order.after_all_work && state_.stream_driver != nullptr) AllWork();
  return {recycler_, freeing, handle};
}

void DriverStreams::Sweep() {
  const Counters& counters = state_.counters;
  std::unordered_set<uint32_t> referred;
  if (counters.num_allocs != counters.num_frees) {
    referred.insert(static_cast<uint32_t>(state_.streams.all_work));
    for (RangeId id = 1; id < state_.placement.record_count(); ++id) {
      const Range& range = state_.placement[id];
      if (range.generation == Range::kNoBuffer) continue;
      referred.insert(range.tenant.stream);
      if (range.tenant.extras == 0) continue;
      for (const Key use : buffers_.ExtrasOf(id).uses) referred.insert(static_cast<uint32_t>(use));
    }
  }
  state_.streams.ForEach([&](Stream& stream) {
    if (!stream.sighted || stream.pins != 0 || !stream.settled() ||
        referred.contains(static_cast<uint32_t>(stream.key))) {
      return;
    }
    stream.destroyed = true;
    recycler_.Advance(stream, stream.submitted);
  });
  std::erase_if(names_, [&](const auto& name) { return !state_.streams.Find(name.second); });
  names_after_sweep_ = names_.size();
}

}  // namespace memweir

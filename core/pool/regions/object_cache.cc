#include "core/pool/regions/object_cache.h"

#include <utility>

namespace memweir {

ObjectCache::~ObjectCache() {
  DoomAll();
  while (doomed_ != 0) state_.regions->DestroyObject(Pop(doomed_).object);
}

void ObjectCache::Keep(RangeId id, uint64_t object, bool doomed) noexcept {
  Range& range = state_.placement[id];
  RangeId& head = doomed ? doomed_ : BucketOf(range.size, range.kind);
  range.idle_object = {.object = object, .next = std::exchange(head, id)};
  kept_ += doomed ? 0 : 1;
}

ObjectCache::Region ObjectCache::Pop(RangeId& link) noexcept {
  const IdleObject entry = state_.placement[link].idle_object;
  return {.id = std::exchange(link, entry.next), .object = entry.object};
}

ObjectCache::Region ObjectCache::Take(const Want& want) noexcept {
  constexpr int kProbes = 16;
  RangeId* link = &BucketOf(want.size, want.kind);
  for (int probe = 0; *link != 0 && probe < kProbes; ++probe) {
    Range& range = state_.placement[*link];
    if (range.size == want.size && range.kind == want.kind && range.address % want.alignment == 0 &&
        (!want.dedicated || range.spans_alone())) {
      --kept_;
      return Pop(*link);
    }
    link = &range.idle_object.next;
  }
  return {};
}

Bytes ObjectCache::LargestBytes() const noexcept {
  Bytes largest = 0;
  if (kept_ == 0) return largest;
  for (RangeId id : buckets_) {
    for (; id != 0; id = state_.placement[id].idle_object.next) {
      largest = std::max(largest, state_.placement[id].size);
    }
  }
  return largest;
}

void ObjectCache::PutBack(RangeId id) noexcept {
  const Range& range = state_.placement[id];
  state_.placement.PutBack(id, state_.idle_by_kind[range.kind][range.arena]);
}

Status ObjectCache::Make(RangeId id) noexcept {
  const BlockOffset place = backing_.Locate(state_.placement[id].address);
  const Bytes size = state_.placement[id].size;
  uint64_t object = 0;
  const Status status = CallDriver(
      state_, [&](Provider&) { return state_.regions->CreateObject(place, size, object); });
  if (status.ok()) {
    Keep(id, object, false);
  } else {
    PutBack(id);
  }
  return status;
}

bool ObjectCache::DestroyDoomed() noexcept {
  const bool any = doomed_ != 0;
  while (doomed_ != 0) {
    const Region region = Pop(doomed_);
    (void)CallDriver(state_, [&](Provider&) {
      state_.regions->DestroyObject(region.object);
      return Status();
    });
    PutBack(region.id);
  }
  return any;
}

void ObjectCache::DoomAll() noexcept {
  if (std::exchange(kept_, 0) == 0) return;
  for (RangeId& bucket : buckets_) {
    while (bucket != 0) {
      const Region region = Pop(bucket);
      Keep(region.id, region.object, true);
    }
  }
}

bool ObjectCache::DestroyAll() noexcept {
  DoomAll();
  return DestroyDoomed();
}

}  // namespace memweir

#include "core/heap/object_cache.h"

#include <utility>

namespace memweir {

ObjectCache::~ObjectCache() {
  DoomAll();
  while (doomed_ != 0) context_.regions->DestroyObject(Pop(doomed_).object);
}

void ObjectCache::Keep(RangeId id, DriverObject object, bool doomed) noexcept {
  Range& range = placement_[id];
  RangeId& head = doomed ? doomed_ : BucketOf(range.size, range.origin.kind);
  range.idle_object = {.object = object.handle,
                       .next = std::exchange(head, id),
                       .type = static_cast<uint8_t>(object.type)};
  kept_ += doomed ? 0 : 1;
}

ObjectCache::Region ObjectCache::Pop(RangeId& link) noexcept {
  const IdleObject entry = placement_[link].idle_object;
  return {.id = std::exchange(link, entry.next),
          .object = {entry.object, static_cast<ObjectType>(entry.type)}};
}

ObjectCache::Region ObjectCache::Take(const Need& need) noexcept {
  constexpr int kProbes = 16;
  RangeId* link = &BucketOf(need.size, need.kind);
  for (int probe = 0; *link != 0 && probe < kProbes; ++probe) {
    Range& range = placement_[*link];
    if (need.IsExactly(range)) {
      --kept_;
      return Pop(*link);
    }
    link = &range.idle_object.next;
  }
  return {};
}

Bytes ObjectCache::LargestBytes() const noexcept {
  Bytes largest = 0;
  ForEachKept([&](const Range& range) { largest = std::max(largest, range.size); });
  return largest;
}

void ObjectCache::PutBack(RangeId id) noexcept {
  const Range& range = placement_[id];
  if (range.origin.arena == kObjectOnly) {
    placement_.RemoveSpan(id);
  } else {
    placement_.PutBack(id, cache_.idle(range.origin));
  }
}

Status ObjectCache::Make(RangeId id) noexcept {
  const BlockOffset place = backing_.Locate(placement_[id].address);
  const Bytes size = placement_[id].size;
  uint64_t object = 0;
  const Status status = context_.CallDriver(
      [&](Provider&) { return context_.regions->CreateObject(place, size, object); });
  if (status.ok()) {
    Keep(id, {.handle = object}, false);
  } else {
    PutBack(id);
  }
  return status;
}

bool ObjectCache::DestroyDoomed() noexcept {
  const bool any = doomed_ != 0;
  while (doomed_ != 0) {
    const Region region = Pop(doomed_);
    (void)context_.CallDriver([&](Provider&) {
      context_.regions->DestroyObject(region.object);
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

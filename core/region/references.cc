#include "core/region/references.h"

#include <algorithm>
#include <string>

namespace memweir {
namespace {

void RequireReference(const Extras& extras) {
  if (extras.references != 0) return;
  throw Error(Code::kInvalidArgument,
              "the buffer was already freed: only its crops or views keep its memory alive");
}

}  // namespace

void CheckBounds(const char* what, Bytes offset, Bytes size, Bytes total) {
  if (offset <= total && size <= total - offset) return;
  throw Error(Code::kOutOfRange, std::string("the ") + what +
                                     " is out of bounds: " + std::to_string(size) +
                                     " bytes at offset " + std::to_string(offset) +
                                     ", in a buffer of " + std::to_string(total));
}

void References::Retain(RangeId id) {
  Extras& extras = buffers_.ExtrasOf(id);
  RequireReference(extras);
  ++extras.references;
}

void References::RecordUse(RangeId id, Key stream) {
  const Key key = streams_.Open(stream).key;
  const RangeId root = RootOf(id);
  if (buffers_.placement[root].buffer.stream == static_cast<uint32_t>(key)) return;
  std::vector<Key>& uses = buffers_.ExtrasOf(root).uses;
  if (std::ranges::find(uses, key) != uses.end()) return;
  // A long-lived buffer may meet any number of short-lived streams.
  std::erase_if(uses, [&](Key use) { return streams_.Find(use) == nullptr; });
  uses.push_back(key);
}

// A free that is not the last still says what work to wait for.
void References::Remember(RangeId root, const FreeOrder& order) {
  const uint32_t own = buffers_.placement[root].buffer.stream;
  CheckOrder(order, own);
  if (order.stream != 0) RecordUse(root, order.stream);
  Stream* stream = order.stream != 0 ? streams_.Find(order.stream) : streams_.Find(own);
  if (stream != nullptr) stream->submitted = std::max(stream->submitted, order.point);
  buffers_.ExtrasOf(root).after_all_work |= order.after_all_work;
}

void References::Release(RangeId id, FreeOrder order) {
  const RangeId root = RootOf(id);
  Extras& own = buffers_.ExtrasOf(id);
  Extras& shared = buffers_.ExtrasOf(root);
  RequireReference(own);
  const bool ends = own.references == 1;
  if (ends && shared.references + shared.holds == 1) {
    // A point speaks for this handle only, not for others that had the same bytes.
    if (shared.was_shared && order.point != 0) {
      Remember(root, order);
      order.point = 0;
    }
    order.after_all_work |= shared.after_all_work;
    order.reclaim |= shared.reclaim;
    frees_.Free(root, order);
  } else {
    Remember(root, order);
    shared.was_shared = true;
    shared.reclaim |= ends && order.reclaim;
    --own.references;
    if (ends) own.offer.reset();
    if (ends) shared.mappings_in_family -= std::exchange(own.mappings, 0);
    if (ends && id != root) --shared.holds;
  }
  if (ends && id != root) EndCrop(id);
}

BufferKey References::Crop(RangeId id, Bytes offset, Bytes size, bool exported) {
  CheckBounds("crop", offset, size, buffers_.placement[id].buffer.requested);
  const RangeId root = RootOf(id);
  buffers_.ExtrasOf(root);
  buffers_.ReserveExtras();
  buffers_.placement.Reserve(1);

  const RangeId crop =
      buffers_.placement.AddSpan(buffers_.placement[id].address + offset, size, {.arena = kCrop});
  const BufferKey key = buffers_.Name(buffers_.placement[crop], crop, size, 0, 0);
  Extras& extras = buffers_.ExtrasOf(crop);
  extras.owner = root;
  extras.exported = exported;
  exported_ += exported ? 1 : 0;
  ++buffers_.ExtrasOf(root).holds;
  buffers_.ExtrasOf(root).moving &= !exported;
  return key;
}

void References::EndCrop(RangeId crop) noexcept {
  exported_ -= buffers_.ExtrasOf(crop).exported ? 1U : 0U;
  Range& range = buffers_.placement[crop];
  range.generation = Range::kNoBuffer;
  buffers_.DropExtras(range);
  buffers_.placement.RemoveSpan(crop);
}

void References::EndAll() {
  buffers_.ForEachLive([&](RangeId id) {
    if (buffers_.placement[id].origin.arena == kCrop) {
      EndCrop(id);
    } else {
      frees_.Free(id, {});
    }
  });
}

References::Hold::Hold(References& references, RangeId root)
    : references_(references), root_(root) {
  ++references_.buffers_.ExtrasOf(root).holds;
}

References::Hold::~Hold() {
  try {
    Extras& extras = references_.buffers_.ExtrasOf(root_);
    if (--extras.holds + extras.references != 0) return;
    references_.frees_.Free(root_,
                            {.after_all_work = extras.after_all_work, .reclaim = extras.reclaim});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it leaks, which is safe.
  }
}

}  // namespace memweir

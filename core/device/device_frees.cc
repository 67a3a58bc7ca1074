// The frees that involve more than a buffer's own stream.
#include "core/device/device.h"

namespace memweir {

void Device::FreeWithOptions(RangeId id, FreeOrder order, uint64_t handle) {
  if (context_.regions != nullptr && handle == 0 && TryDestroyAtOnce(id, order)) return;
  BufferTable& buffers = context_.buffers;
  // Unmapping under a kernel would ruin the context, so an import waits for all of them.
  const Extras* extras = buffers.FindExtras(references_.RootOf(id));
  const bool imported = extras != nullptr && extras->imported && stream_driver() != nullptr;
  order.after_all_work |= imported;
  const bool unmaps = imported && extras->references + extras->holds == 1;
  ResolvedStream freeing;
  if (handle != 0 || stream_driver() != nullptr) {
    const BufferKey key = buffers.KeyOf(id);
    freeing = ResolveForFree(key, order, handle);
    id = buffers.ByKey(key);
  }
  const Range& root = buffers.placement[references_.RootOf(id)];
  Backing& backing = heaps_.Of(root).backing();
  Stream* stream = context_.streams.Find(order.stream);
  if (order.stream == 0) stream = context_.streams.Find(root.buffer.stream);
  const PinnedStream pinned(context_.streams, stream);
  Release(id, order);
  backing.AfterFree(stream, freeing.handle);
  if (unmaps) context_.streams.PollAll(Poll::kBriefWait);  // Its owner is waiting for the memory.
  if (context_.over_budget) heaps_.ShrinkToBudget();
}

// The buffer is given to each capture that is under way on its streams. A driver that has failed or
// is gone must not stop a free, which is then ordered after all work.
ResolvedStream Device::ResolveForFree(BufferKey key, FreeOrder& order, uint64_t handle) {
  BufferTable& buffers = context_.buffers;
  NativeStreams& native = context_.native_streams;
  const auto root = [&] { return references_.RootOf(buffers.ByKey(key)); };
  const auto give_to_capture = [&](Stream* user) {
    const Key capture = native.CaptureOn(user);
    if (capture != 0) references_.RecordUse(buffers.ByKey(key), capture);
  };
  ResolvedStream freeing;
  try {
    const Extras* extras = buffers.FindExtras(root());
    // The list may shrink whenever the lock is dropped, and captures are appended to it. So it is
    // walked from its end.
    for (size_t left = extras != nullptr ? extras->uses.size() : 0; left-- > 0;) {
      const std::vector<Key>& uses = buffers.ExtrasOf(root()).uses;
      if (left < uses.size()) give_to_capture(context_.streams.Find(uses[left]));
    }
    const uint32_t own = buffers.placement[root()].buffer.stream;
    if (static_cast<uint32_t>(order.stream) != own) give_to_capture(context_.streams.Find(own));
    freeing = native.Resolve({.key = order.stream, .handle = handle});
  } catch (const Error& error) {
    if (error.code() == Code::kInvalidArgument) throw;
    order = {.after_all_work = true, .reclaim = order.reclaim};
  }
  if (freeing.stream != nullptr && freeing.stream->key != order.stream) {
    order.stream = freeing.stream->key;
    order.point = 0;  // It was another timeline's.
  }
  if (order.after_all_work && stream_driver() != nullptr) native.AllWork();
  return freeing;
}

void Device::Release(RangeId id, const FreeOrder& order) {
  BufferTable& buffers = context_.buffers;
  const Extras* extras = buffers.FindExtras(id);
  if (extras == nullptr) {
    heaps_.deferred().Free(id, order);
    return;
  }
  // Unflushed writes would otherwise land on the memory's next user, whenever the CPU evicts them.
  if (extras->mappings != 0 && extras->references == 1) {
    const BufferKey key = buffers.KeyOf(id);
    try {
      ContentsOf(id).Sync(false);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device must not stop a free.
    }
    id = buffers.ByKey(key);
  }
  references_.Release(id, order);
  heaps_.DestroyDoomedObjects();
}

// It need not queue on its stream, unless that may have given it bytes that earlier work still
// uses.
void Device::FreeUnused(RangeId id) {
  Range& range = context_.buffers.placement[id];
  if (const Stream* stream = context_.streams.Find(range.buffer.stream)) {
    const Extras* extras = context_.buffers.FindExtras(id);
    const bool inherits = stream->in_order
                              ? extras != nullptr && !stream->Reached(extras->inherited)
                              : heaps_.Of(range).cache().Of(*stream) != nullptr;
    if (!inherits) range.buffer.stream = 0;
  }
  Free(id);
}

}  // namespace memweir

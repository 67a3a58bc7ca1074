#include "core/region/contents.h"

#include <cstring>
#include <string>

#include "core/backing/pages/growables.h"
#include "core/os/virtual_memory.h"
#include "core/provider/copier.h"

namespace memweir {
namespace {

constexpr Bytes kStagingWindow = 4 * kMiB;
constexpr std::chrono::seconds kLongestCopyWait{60};

void RequireMapped(const Extras& extras, const char* verb) {
  if (extras.mappings != 0) return;
  throw Error(Code::kFailedPrecondition,
              std::string("cannot ") + verb + " the buffer: it is not mapped");
}

}  // namespace

// On memory that is not coherent, an invalidation could discard what another thread has just
// written to the same root. So its mappings and copies take turns. On any memory they wait while
// the pool copies the root for a move.
class Contents::Turn : Immovable {
 public:
  Turn(const Contents& contents, const BufferInfo& info)
      : context_(contents.context_),
        root_(contents.root_),
        hold_(contents.references_, root_),
        needed_((info.place.block != nullptr && !info.place.block->native.coherent) ||
                context_.buffers.ExtrasOf(root_).syncing) {
    if (!needed_) return;
    while (std::exchange(context_.buffers.ExtrasOf(root_).syncing, true)) {
      context_.lock.WaitForChange(os::Clock::now() + std::chrono::seconds(1));
    }
  }
  ~Turn() {
    if (!needed_) return;
    context_.buffers.ExtrasOf(root_).syncing = false;
    context_.lock.NotifyChange();
  }

 private:
  HeapContext& context_;
  RangeId root_;
  References::Hold hold_;
  bool needed_;
};

BufferInfo Contents::Describe() const {
  const Range& range = context_.buffers.placement[id_];
  const Range& root = context_.buffers.placement[root_];
  BufferInfo info{.address = range.address,
                  .size = range.buffer.requested,
                  .active = id_ == root_ ? range.size : 0,
                  .host_accessible = context_.traits.host_accessible,
                  .wrapped = root.origin.arena == kWrapped,
                  .owner = context_.buffers.KeyOf(root_),
                  .owner_offset = range.address - root.address};
  info.place = PlaceOf(root);
  bool unmappable = false;
  if (root.buffer.extras != 0) {
    const Extras& extras = context_.buffers.ExtrasOf(root_);
    info.host_accessible |= extras.host_accessible;
    info.read_only = extras.read_only;
    info.object = extras.object.handle;
    info.asleep = extras.asleep;
    info.overflow = extras.overflow;
    unmappable = extras.unmappable;
    if (extras.import)
      info.place = {&extras.import->block, root.address - extras.import->block.handle};
  }
  if (range.origin.arena == kGrowable) {
    info.max_size = heaps_.Of(range).backing().growables()->MaxSize(id_);
  }
  info.place.offset += info.owner_offset;
  if (info.host_accessible) {
    info.host = info.address;
  } else if (info.place.block != nullptr && info.place.block->native.host != 0) {
    info.host = info.place.block->native.host + info.place.offset;
  }
  info.mappable = (info.host != 0 && !unmappable) || root.size == 0;
  return info;
}

void Contents::SyncBytes(const BufferInfo& info, Bytes offset, Bytes size, bool invalidate) {
  if (info.place.block == nullptr || info.place.block->native.coherent || size == 0) return;
  // Every root starts and ends at a multiple of the quantum, so no other buffer shares these atoms.
  const Bytes start = AlignDown(info.place.offset + offset, kQuantum);
  const Bytes end = AlignUp(info.place.offset + offset + size, kQuantum);
  const Unlocked unlocked(context_.lock);
  const Status status = context_.regions->Sync({info.place.block, start}, end - start, invalidate);
  if (!status.ok()) throw DriverError(status);
}

Address Contents::Map() {
  const BufferInfo info = Describe();
  if (!info.mappable) {
    throw Error(Code::kFailedPrecondition,
                "cannot map the buffer: its memory on " + context_.config.name +
                    " is device-only, not host-visible; ask for another visibility, or upload");
  }
  BufferTable& buffers = context_.buffers;
  const BufferKey key = buffers.KeyOf(id_);
  const Turn turn(*this, info);
  buffers.ExtrasOf(root_).moving = false;
  WaitForFormerUsers();
  // A later invalidation could discard what an earlier mapping has written.
  if (buffers.ExtrasOf(root_).mappings_in_family == 0) {
    const Contents root(context_, heaps_, references_, root_);
    const BufferInfo whole = root.Describe();
    SyncBytes(whole, 0, whole.size, true);
  }
  ++buffers.ExtrasOf(buffers.ByKey(key)).mappings;  // It may have been freed meanwhile.
  ++buffers.ExtrasOf(root_).mappings_in_family;
  return info.size != 0 ? info.host : 0;
}

void Contents::Unmap() {
  Extras& extras = context_.buffers.ExtrasOf(id_);
  RequireMapped(extras, "unmap");
  --extras.mappings;
  const BufferInfo info = Describe();
  const Turn turn(*this, info);
  // Until the flush is done, another thread's mapping must not count as the first.
  const AtScopeEnd end([&] { --context_.buffers.ExtrasOf(root_).mappings_in_family; });
  SyncBytes(info, 0, info.size, false);
}

void Contents::Sync(bool invalidate) {
  RequireMapped(context_.buffers.ExtrasOf(id_), invalidate ? "invalidate" : "flush");
  const BufferInfo info = Describe();
  const Turn turn(*this, info);
  SyncBytes(info, 0, info.size, invalidate);
}

void Contents::WaitForFormerUsers() {
  Streams& streams = context_.streams;
  Stream* own = streams.Find(context_.buffers.placement[root_].buffer.stream);
  // A graph's launches are for the caller to order.
  if (own == nullptr || (!own->in_order && own->Ref(0).source == nullptr)) return;
  const uint64_t point =
      own->in_order ? context_.buffers.ExtrasOf(root_).inherited : own->inherited;
  if (own->Reached(point)) return;
  const PinnedStream pinned(streams, own);
  // On a timeline, the work may be one that this thread has yet to hand to its queue.
  os::Clock::duration limit = context_.config.park_timeout;
  if (!own->in_order) limit = std::max<os::Clock::duration>(limit, kLongestCopyWait);
  const os::Clock::time_point deadline = os::Clock::now() + limit;
  while (!own->Reached(point)) {
    const os::Clock::time_point turn_end = os::Clock::now() + std::chrono::milliseconds(1);
    const bool can_ask = own->source && own->source->can_wait();
    if (can_ask && streams.Ask(*own, std::chrono::milliseconds(1))) continue;
    if (const Status health = heaps_.SampleDevice().health; !health.ok()) throw DriverError(health);
    context_.native_streams.LookForCaptures();
    if (own->Reached(point)) return;
    const bool capturing = context_.native_streams.capturing();
    if (capturing || os::Clock::now() >= deadline) {
      throw Error(capturing ? Code::kFailedPrecondition : Code::kDeadlineExceeded,
                  std::string("cannot write to the buffer: earlier work on its stream may still "
                              "use those bytes, and ") +
                      (capturing ? "a graph capture is under way" : "has not finished"));
    }
    context_.lock.WaitForChange(turn_end);
  }
}

template <class Copy, class CopyByAddress>
void Contents::Transfer(Bytes offset, Bytes size, bool upload, const Copy& copy,
                        const CopyByAddress& copy_by_address) {
  const BufferInfo info = Describe();
  const char* verb = upload ? "upload" : "download";
  const auto refuse = [&](const char* why) {
    return Error(Code::kFailedPrecondition, std::string("cannot ") + verb + ": " + why);
  };
  CheckBounds(verb, offset, size, info.size);
  if (upload && info.read_only) throw refuse("the buffer is read-only");
  if (size == 0) return;
  Heap& heap = heaps_.Of(context_.buffers.placement[root_]);
  heap.RequireAwake();
  ++heap.copies;
  const AtScopeEnd copied(
      [&] { heap.copies = static_cast<uint32_t>(SaturatingSub(heap.copies, 1)); });
  const Turn turn(*this, info);
  if (upload) {
    context_.buffers.ExtrasOf(root_).moving = false;
    WaitForFormerUsers();
  }

  // Device-only memory that happens to be mapped is reached that way if there is no other.
  if (info.mappable ||
      (info.host != 0 && context_.regions->WhyNoCopy(*info.place.block) != nullptr)) {
    // An upload flushes whole atoms too, so it needs the rest of them up to date. Under a mapping
    // that may hold unflushed writes, those are flushed first.
    if (context_.buffers.ExtrasOf(root_).mappings_in_family != 0) {
      SyncBytes(info, offset, size, false);
    }
    SyncBytes(info, offset, size, true);
    {
      const Unlocked unlocked(context_.lock);
      copy(0, info.host + offset, size);
    }
    if (upload) SyncBytes(info, offset, size, false);
    return;
  }
  if (Copier* copier = context_.provider.copier()) {
    const Unlocked unlocked(context_.lock);
    const Status status = copy_by_address(*copier, info.address + offset);
    if (!status.ok()) throw DriverError(status);
    return;
  }
  if (info.place.block == nullptr) throw refuse("the device has addresses, but no storage");
  if (const char* why = context_.regions->WhyNoCopy(*info.place.block)) throw refuse(why);
  TransferStaged(info, offset, size, upload, copy);
}

template <class Copy>
void Contents::TransferStaged(const BufferInfo& info, Bytes offset, Bytes size, bool upload,
                              const Copy& copy) {
  const Properties staging{.visibility =
                               upload ? Visibility::kHostOnly : Visibility::kDeviceToHost};
  const Bytes window_size = std::min(size, kStagingWindow);
  const RangeId window_id = context_.buffers.ByKey(
      heaps_.AllocateInternally({.size = window_size, .tag = "staging", .properties = &staging})
          .key);
  try {
    context_.buffers.ExtrasOf(window_id);  // The hold needs them.
  } catch (const std::bad_alloc&) {
    heaps_.deferred().Free(window_id, {});
    throw;
  }
  // Held and then released, so that it is freed however this call ends.
  const References::Hold window_hold(references_, window_id);
  references_.Release(window_id, {});
  Contents window(context_, heaps_, references_, window_id);
  const BufferInfo mapping = window.Describe();
  for (Bytes done = 0; done < size; done += window_size) {
    const Bytes piece = std::min(window_size, size - done);
    const BlockOffset there{info.place.block, info.place.offset + offset + done};
    const auto host_step = [&] {
      const Unlocked unlocked(context_.lock);
      copy(done, mapping.host, piece);
    };
    if (upload) host_step();
    window.SyncBytes(mapping, 0, piece, false);
    {
      const Unlocked unlocked(context_.lock);
      const BlockCopy step =
          upload ? BlockCopy{mapping.place, there, piece} : BlockCopy{there, mapping.place, piece};
      const Status status = context_.regions->Copy({&step, 1});
      if (!status.ok()) throw DriverError(status);
    }
    if (upload) continue;
    window.SyncBytes(mapping, 0, piece, true);
    host_step();
  }
}

void Contents::Upload(Bytes offset, std::span<const std::byte> data) {
  Transfer(
      offset, data.size(), true,
      [&](Bytes done, Address mapping, Bytes size) {
        std::memmove(os::AsPointer(mapping), data.data() + done, size);
      },
      [&](Copier& copier, Address to) { return copier.Upload(to, data); });
}

void Contents::Clear() {
  const BufferInfo info = Describe();
  const bool lazily = context_.traits.zeroes_lazily && !info.wrapped &&
                      !heaps_.Of(context_.buffers.placement[root_]).backing().shareable();
  Transfer(
      0, info.size, true,
      [&](Bytes /*done*/, Address mapping, Bytes size) {
        if (!lazily || !os::ZeroLazily(mapping, size)) std::memset(os::AsPointer(mapping), 0, size);
      },
      [&](Copier& copier, Address address) { return copier.Clear(address, info.size); });
}

void Contents::Download(Bytes offset, std::span<std::byte> data) {
  Transfer(
      offset, data.size(), false,
      [&](Bytes done, Address mapping, Bytes size) {
        std::memmove(data.data() + done, os::AsPointer(mapping), size);
      },
      [&](Copier& copier, Address from) { return copier.Download(from, data); });
}

}  // namespace memweir

#include "core/region/resizer.h"

#include "core/backing/pages/growables.h"

namespace memweir {
namespace {

// Larger pages cost fewer driver calls, but a shrink gives back only whole ones.
constexpr Bytes kPagesInGrowth = 8;
constexpr Bytes kLargestGrowthPage = 32 * kMiB;

Error CannotResize(const std::string& why, Code code = Code::kFailedPrecondition) {
  return {code, "cannot resize the buffer: " + why};
}

std::string AboveMaxSize(Bytes size, Bytes max_size) {
  return "the size " + std::to_string(size) + " is above the max_size of " +
         std::to_string(max_size);
}

}  // namespace

Fit Resizer::Conform(Bytes size, Bytes alignment) const {
  return context_.rounding.Conform(context_.rounding.WithGuard(size), alignment, nullptr);
}

Grant Resizer::Allocate(const Request& request, Bytes max_size, ResolvedStream stream, Key key) {
  Heap& heap = heaps_.Open(key);
  key = heap.key;
  heap.RequireUsable();
  Growables* growables = heap.backing().growables();
  if (growables == nullptr) {
    throw Error(Code::kFailedPrecondition,
                "a buffer of " + context_.config.name +
                    " cannot have a max_size: growing in place needs virtual memory (mode=pages)");
  }
  if (request.size > max_size)
    throw Error(Code::kInvalidArgument, AboveMaxSize(request.size, max_size));
  const Fit largest = Conform(max_size, request.alignment);
  if (largest.size > kLargestSize || largest.alignment > kLargestSize) {
    throw Error(Code::kOutOfRange, "no device has addresses for that max_size and alignment");
  }
  (void)buffers_.accounts.GetOrNull(request.account);
  if (request.cached_only) return {};

  const PinnedStream pinned(context_.streams, stream.stream);
  const Bytes size = Conform(request.size).size;
  const MemoryInfo device = heaps_.SampleDevice();
  RangeId id = 0;
  while (id == 0) {
    heaps_.Open(key).RequireAwake();
    id = growables->TryOpen(max_size, largest.size, largest.alignment, device);
  }
  Grant grant;
  const AtScopeEnd undo([&] {
    if (!grant) growables->Close(id, heap.cache().idle()[kGrowable], 0);
  });
  Grow(key, id, size, request, [&] {
    const HolderId holder =
        buffers_.holders.Intern(buffers_.accounts.GetOrNull(request.account), request.tag);
    buffers_.ReserveExtras();
    buffers_.placement.MoveEnd(id, buffers_.placement[id].address + size);
    grant = buffers_.Begin(id, request.size, stream.stream, holder, heap.figures());
    buffers_.ExtrasOf(id);  // With these, its free never takes the fast path.
  });
  return grant;
}

void Resizer::Grow(Key key, RangeId id, Bytes size, const Request& request,
                   const std::function<void()>& count) {
  Heap& heap = heaps_.Open(key);
  Growables& growables = *heap.backing().growables();
  const auto lacking = [&] { return growables.Lacking(id, size); };
  const auto fill = [&](const Need& need) {
    const Bytes granularity = context_.traits.granularity;
    const Bytes page =
        std::min({lacking() / kPagesInGrowth, kLargestGrowthPage, context_.traits.largest_page});
    return growables.Extend(
        id, size, need.refused ? granularity : std::max(AlignDown(page, granularity), granularity));
  };
  const auto finish = [&] {
    if (lacking() != 0) return false;
    count();
    return true;
  };
  const auto check = [&] {
    heap.RequireAwake();
    return false;
  };
  const Fit fit{.size = size - buffers_.placement[id].size, .alignment = kQuantum};
  try {
    SlowPath(context_, heaps_, key, request, {}, fit, SlowPath::Goal::kPages)
        .Fill({.lacking = lacking, .fill = fill, .finish = finish, .is_done = check});
  } catch (...) {
    heap.backing().ExpectLeftovers();  // Any pages that it has got are leftovers.
    throw;
  }
}

void Resizer::Resize(RangeId id, Request request) {
  const Range& range = buffers_.placement[id];
  if (range.origin.arena != kGrowable) {
    throw CannotResize(range.origin.arena == kCrop ? "it is a crop" : "it has no max_size");
  }
  Heap& heap = heaps_.Of(range);
  heap.RequireUsable();
  heap.RequireAwake();
  const Bytes requested = request.size;
  if (const Bytes max_size = heap.backing().growables()->MaxSize(id); requested > max_size) {
    throw CannotResize(AboveMaxSize(requested, max_size), Code::kOutOfRange);
  }
  if (buffers_.ExtrasOf(id).references == 0)
    throw CannotResize("it was already freed", Code::kInvalidArgument);
  const References::Hold hold(references_, id);
  if (std::exchange(buffers_.ExtrasOf(id).resizing, true)) {
    throw CannotResize("another call is resizing it");
  }
  const AtScopeEnd done([&] { buffers_.ExtrasOf(id).resizing = false; });

  const Bytes size = Conform(requested).size;
  const BufferFields buffer = buffers_.placement[id].buffer;
  if (requested < buffer.requested) {
    Shrink(heap, id, requested, size);
    return;
  }
  request.size = requested - buffer.requested;
  if (buffer.holder != 0) {
    const Holders::Holder& holder = buffers_.holders[buffer.holder];
    request.account = holder.account ? holder.account->key : 0;
    request.tag = holder.tag.c_str();
  }
  Grow(heap.key, id, size, request, [&] { buffers_.Resize(id, requested, size, heap.figures()); });
}

void Resizer::RequireNothingBeyond(RangeId id, Bytes requested) {
  const Extras& extras = buffers_.ExtrasOf(id);
  if (extras.mappings != 0) throw CannotResize("it cannot shrink while it is mapped");
  if (buffers_.LeasesOn(id) != 0)
    throw CannotResize("it cannot shrink while another process holds it");
  uint64_t holds = 1;  // This call has one.
  if (extras.holds == holds) return;
  const Address end = buffers_.placement[id].address + requested;
  buffers_.ForEachLive([&](RangeId other) {
    if (other == id || references_.RootOf(other) != id) return;
    ++holds;
    if (buffers_.placement[other].end() > end) {
      throw CannotResize("a view or a crop of it reaches beyond the new size");
    }
  });
  if (extras.holds != holds) throw CannotResize("another call is copying its bytes");
}

void Resizer::Shrink(Heap& heap, RangeId id, Bytes requested, Bytes size) {
  NativeStreams& native = context_.native_streams;
  Streams& streams = context_.streams;
  std::vector<Key> users;
  buffers_.ForEachStreamOf(id, streams, [&](const Stream& user) { users.push_back(user.key); });
  for (const Key user : users) {
    const Key capture = native.CaptureOn(streams.Find(user));
    if (capture != 0) references_.RecordUse(id, capture);
  }
  heap.RequireAwake();
  RequireNothingBeyond(id, requested);
  Work work;
  buffers_.ForEachStreamOf(id, streams, [&](Stream& user) { work.Add(&user); });
  if (buffers_.ExtrasOf(id).after_all_work) {
    if (native.driver() != nullptr) work.Add(&native.AllWork());
    streams.ForEach([&](Stream& stream) {
      if (stream.driver == nullptr) work.Add(&stream);
    });
  }
  buffers_.Resize(id, requested, size, heap.figures());
  heap.backing().growables()->NoteShrink(id, std::move(work));
  context_.lock.NotifyChange();
  heap.backing().AfterFree(nullptr, 0);
}

}  // namespace memweir

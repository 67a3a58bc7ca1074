#include "capi/region.h"

namespace memweir::capi {
namespace {

// Runs `use` on the buffer that a call names by its handle, or else by device and address.
template <class Args, class Use>
void WithBuffer(const Args& args, const Use& use) {
  const bool by_handle = args.buffer != nullptr;
  const Handle handle = by_handle ? Unwrap(args.buffer) : Unwrap(args.device);
  const Access pool(handle, by_handle ? Access::kBuffer : Access::kDevice,
                    Access::Purpose::kAllocateOrFree);
  Buffers& buffers = pool->buffers();
  use(*pool, by_handle ? buffers.ByKey(KeyOf(handle)) : buffers.ByAddress(args.address),
      pool.KeyHere(Unwrap(args.stream), Access::kStream));
}

[[gnu::always_inline]] inline Request ToRequest(const Access& pool,
                                                const MW_Device_Allocate_Args& args,
                                                const Properties* properties) {
  return {.size = args.size,
          .alignment = args.alignment,
          .stream = pool.KeyHere(Unwrap(args.stream), Access::kStream),
          .account = pool.KeyHere(Unwrap(args.account), Access::kAccount),
          .tag = OptionalText(args.tag),
          .reclaim = args.reclaim,
          .reclaim_context = args.reclaim_context,
          .cached_only = args.cached_only,
          .properties = properties};
}

[[gnu::noinline, gnu::flatten]] Grant AllocateWithProperties(const Access& pool,
                                                             const MW_Device_Allocate_Args& args) {
  const Properties properties = ToProperties(args.properties);
  return pool->Allocate(ToRequest(pool, args, &properties));
}

[[gnu::noinline]] Grant AllocateOnDriverStream(const Access& pool,
                                               const MW_Device_Allocate_Args& args) {
  const Properties properties =
      args.properties != nullptr ? ToProperties(args.properties) : Properties();
  Request request = ToRequest(pool, args, args.properties != nullptr ? &properties : nullptr);
  request.stream_handle = args.native_stream;
  return pool->AllocateOnDriverStream(request, args.capture_group);
}

BufferKey KeyOfRange(Pool& pool, RangeId id) {
  return Buffers::KeyOf(pool.state().placement[id], id);
}

// Only what a new buffer can have, which is much less than Contents::Describe looks for.
void FillNewRegion(Pool& pool, BufferKey key, MW_Region& region) {
  const RangeId id = pool.buffers().ByKey(key);
  const Range& range = pool.state().placement[id];
  const bool in_block = range.arena < kListedArenas && pool.state().regions != nullptr;
  FillRegion(in_block ? pool.Locate(range.address) : BlockOffset(),
             range.tenant.extras != 0 ? pool.buffers().ExtrasOf(id).object : 0, 0, region);
}

}  // namespace

void Device_Allocate(MW_Device_Allocate_Args& args) {
  CheckRegion(args.region);
  Access pool(Unwrap(args.device), Access::kDevice, Access::Purpose::kAllocateOrFree);
  pool.RunNoCallbacks(args.cached_only);
  if (pool->buffers().watched()) [[unlikely]] {
    pool->state().watcher->NoteCaller();
  }
  Grant grant;
  if (args.native_stream != 0 || pool->has_driver_streams()) {
    grant = AllocateOnDriverStream(pool, args);
  } else if (args.properties == nullptr) [[likely]] {
    grant = pool->Allocate(ToRequest(pool, args, nullptr));
  } else {
    grant = AllocateWithProperties(pool, args);
  }
  args.buffer = grant.key != 0 ? Wrap<MW_Buffer>(pool.HandleFor(grant.key)) : nullptr;
  args.address = grant.address;
  if (args.region != nullptr && args.buffer != nullptr) {
    FillNewRegion(*pool, KeyOf(Unwrap(args.buffer)), *args.region);
  }
}

void Buffer_Free(MW_Buffer_Free_Args& args) {
  if (args.buffer == nullptr && args.address == 0) return;
  WithBuffer(args, [&](Pool& pool, RangeId buffer, Key stream) {
    const FreeOrder order{.stream = stream,
                          .point = args.point,
                          .after_all_work = args.after_all_work,
                          .reclaim = args.reclaim};
    if (args.native_stream != 0 || pool.has_driver_streams()) {
      pool.FreeOnDriverStream(KeyOfRange(pool, buffer), order, args.native_stream);
    } else {
      pool.Free(buffer, order);
    }
  });
}

void Buffer_RecordUse(MW_Buffer_RecordUse_Args& args) {
  if (args.native_stream == 0) Required(args.stream, "stream");
  if (args.buffer == nullptr && args.address == 0) return;
  WithBuffer(args, [&](Pool& pool, RangeId buffer, Key stream) {
    pool.RecordUse(KeyOfRange(pool, buffer), stream, args.native_stream, args.wait);
  });
}

}  // namespace memweir::capi

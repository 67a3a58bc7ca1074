#include "capi/region.h"

namespace memweir::capi {
namespace {

// Runs `use` on the buffer that a call names by its handle, or else by device and address.
template <class Args, class Use>
void WithBuffer(const Args& args, const Use& use) {
  const bool by_handle = args.buffer != nullptr;
  const Handle handle = by_handle ? Unwrap(args.buffer) : Unwrap(args.device);
  const Access pool(handle, by_handle ? Access::kBuffer : Access::kDevice);
  Buffers& buffers = pool->buffers();
  use(*pool, by_handle ? buffers.ByKey(KeyOf(handle)) : buffers.ByAddress(args.address),
      pool.KeyHere(Unwrap(args.stream), Access::kStream));
}

[[gnu::always_inline]] inline void Allocate(const Access& pool, MW_Device_Allocate_Args& args,
                                            const Properties* properties) {
  const Grant grant =
      pool->Allocate({.size = args.size,
                      .alignment = args.alignment,
                      .stream = pool.KeyHere(Unwrap(args.stream), Access::kStream),
                      .account = pool.KeyHere(Unwrap(args.account), Access::kAccount),
                      .tag = OptionalText(args.tag),
                      .reclaim = args.reclaim,
                      .reclaim_context = args.reclaim_context,
                      .cached_only = args.cached_only,
                      .properties = properties});
  args.buffer = grant.key != 0 ? Wrap<MW_Buffer>(pool.HandleFor(grant.key)) : nullptr;
  args.address = grant.address;
}

[[gnu::noinline, gnu::flatten]] void AllocateWithProperties(const Access& pool,
                                                            MW_Device_Allocate_Args& args) {
  const Properties properties = ToProperties(args.properties);
  Allocate(pool, args, &properties);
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
  Access pool(Unwrap(args.device), Access::kDevice);
  pool.RunNoCallbacks(args.cached_only);
  if (args.properties == nullptr) [[likely]] {
    Allocate(pool, args, nullptr);
  } else {
    AllocateWithProperties(pool, args);
  }
  if (args.region != nullptr && args.buffer != nullptr) {
    FillNewRegion(*pool, KeyOf(Unwrap(args.buffer)), *args.region);
  }
}

void Buffer_Free(MW_Buffer_Free_Args& args) {
  if (args.buffer == nullptr && args.address == 0) return;
  WithBuffer(args, [&](Pool& pool, RangeId buffer, Key stream) {
    pool.Free(buffer, {.stream = stream,
                       .point = args.point,
                       .after_all_work = args.after_all_work,
                       .reclaim = args.reclaim});
  });
}

void Buffer_RecordUse(MW_Buffer_RecordUse_Args& args) {
  Required(args.stream, "stream");
  if (args.buffer == nullptr && args.address == 0) return;
  WithBuffer(args, [](Pool& pool, RangeId buffer, Key stream) {
    pool.references().RecordUse(buffer, stream);
  });
}

}  // namespace memweir::capi

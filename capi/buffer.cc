#include <memory>
#include <optional>

#include "capi/entry.h"
#include "core/os/file.h"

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

struct FileOwner final : Foreign {
  FileOwner(const char* path, Bytes offset, std::optional<Bytes> size, bool copy_on_write)
      : file(path, offset, size, copy_on_write) {}
  os::MappedFile file;
};

struct CallersMemory final : Foreign {
  CallersMemory(void* context, MW_ReleaseCallback* release) : user(context, release) {}
  UserContext user;
};

}  // namespace

void Device_Allocate(MW_Device_Allocate_Args& args) {
  Access pool(Unwrap(args.device), Access::kDevice);
  pool.RunNoCallbacks(args.cached_only);
  const Grant grant =
      pool->Allocate({.size = args.size,
                      .alignment = args.alignment,
                      .stream = pool.KeyHere(Unwrap(args.stream), Access::kStream),
                      .account = pool.KeyHere(Unwrap(args.account), Access::kAccount),
                      .tag = OptionalText(args.tag),
                      .reclaim = args.reclaim,
                      .reclaim_context = args.reclaim_context,
                      .cached_only = args.cached_only});
  args.buffer = grant.key != 0 ? Wrap<MW_Buffer>(pool.HandleFor(grant.key)) : nullptr;
  args.address = grant.address;
}

void Buffer_Free(MW_Buffer_Free_Args& args) {
  if (args.buffer == nullptr && args.address == 0) return;
  WithBuffer(args, [&](Pool& pool, RangeId buffer, Key stream) {
    pool.Free(buffer,
              {.stream = stream, .point = args.point, .after_all_work = args.after_all_work});
  });
}

void Buffer_RecordUse(MW_Buffer_RecordUse_Args& args) {
  Required(args.stream, "stream");
  if (args.buffer == nullptr && args.address == 0) return;
  WithBuffer(args, [](Pool& pool, RangeId buffer, Key stream) { pool.RecordUse(buffer, stream); });
}

void Buffer_Info(MW_Buffer_Info_Args& args) {
  const Handle handle = Unwrap(args.buffer);
  const Access pool(handle, Access::kBuffer);
  const BufferInfo info = pool->Describe(pool->buffers().ByKey(KeyOf(handle)));
  args.address = info.address;
  args.size = info.size;
  args.active_bytes = info.active;
  args.host_accessible = info.host_accessible;
  args.read_only = info.read_only;
  args.wrapped = info.wrapped;
}

void Device_MapFile(MW_Device_MapFile_Args& args) {
  auto mapped = std::make_unique<FileOwner>(
      Required(args.path, "path"), args.offset,
      args.size_is_set ? std::optional(args.size) : std::nullopt, args.copy_on_write);
  const os::MappedFile& file = mapped->file;
  std::unique_ptr<Foreign> owner = std::move(mapped);

  const Access pool(Unwrap(args.device), Access::kDevice);
  const Grant grant = pool->Adopt({.address = file.address(),
                                   .size = file.size(),
                                   .read_only = !args.copy_on_write,
                                   .host_accessible = true,
                                   .account = pool.KeyHere(Unwrap(args.account), Access::kAccount),
                                   .tag = OptionalText(args.tag)},
                                  owner);
  args.buffer = Wrap<MW_Buffer>(pool.HandleFor(grant.key));
  args.address = grant.address;
}

void Device_Adopt(MW_Device_Adopt_Args& args) {
  auto memory = std::make_unique<CallersMemory>(args.user_context, args.release);
  UserContext& user = memory->user;
  std::unique_ptr<Foreign> owner = std::move(memory);

  const Access pool(Unwrap(args.device), Access::kDevice);
  const Grant grant = pool->Adopt({.address = args.address,
                                   .size = args.size,
                                   .read_only = args.read_only,
                                   .host_accessible = pool->state().traits.host_accessible,
                                   .account = pool.KeyHere(Unwrap(args.account), Access::kAccount),
                                   .tag = OptionalText(args.tag)},
                                  owner);
  user.Take();
  args.buffer = Wrap<MW_Buffer>(pool.HandleFor(grant.key));
}

}  // namespace memweir::capi

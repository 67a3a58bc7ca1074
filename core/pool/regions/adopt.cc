#include "core/pool/regions/adopt.h"

#include "core/os/virtual_memory.h"
#include "core/pool/regions/contents.h"

namespace memweir {

Grant AdoptInPlace(Pool& pool, Adoption adoption, std::unique_ptr<Foreign>& owner) {
  PoolState& state = pool.state();
  std::unique_ptr<Import> import;
  const AtScopeEnd if_not_taken([&] { state.farewells.Add(std::move(import)); });
  const bool is_host_memory = adoption.host_accessible || !state.traits.adopts_its_own;
  // Arguments that Adopt refuses are left to it.
  if (state.traits.imports && is_host_memory && adoption.address != 0 && adoption.size != 0 &&
      adoption.size <= kLargestSize && adoption.size <= kNoLimit - adoption.address) {
    const Unlocked unlocked(state);
    import = state.provider.ImportHostMemory(adoption.address, adoption.size, adoption.read_only);
    if (!import) return {};
    adoption.host_accessible = true;
  }
  return pool.Adopt(adoption, owner, import);
}

Grant UploadFile(Pool& pool, const Adoption& adoption, const os::MappedFile& file) {
  constexpr Bytes kWindow = 64 * kMiB;
  const Grant grant =
      pool.Allocate({.size = file.size(), .account = adoption.account, .tag = adoption.tag});
  const RangeId id = pool.buffers().ByKey(grant.key);
  try {
    const auto* bytes = static_cast<const std::byte*>(os::AsPointer(file.address()));
    for (Bytes done = 0; done < file.size(); done += kWindow) {
      Contents(pool, id).Upload(done, {bytes + done, std::min(kWindow, file.size() - done)});
      const Unlocked unlocked(pool.state());
      file.DropResident();
    }
  } catch (...) {
    pool.Free(id, {});
    throw;
  }
  return grant;
}

}  // namespace memweir

#include "core/region/adopt.h"

#include "core/os/virtual_memory.h"

namespace memweir {

Grant Adopter::AdoptInPlace(Adoption adoption, std::unique_ptr<Foreign>& owner) {
  std::unique_ptr<Import> import;
  const AtScopeEnd if_not_taken([&] { context_.lock.DeleteLater(std::move(import)); });
  const bool is_host_memory = adoption.host_accessible || !context_.traits.adopts_its_own;
  // Arguments that Wrap refuses are left to it.
  if (context_.traits.imports && is_host_memory && adoption.address != 0 && adoption.size != 0 &&
      adoption.size <= kLargestSize && adoption.size <= kNoLimit - adoption.address) {
    if (adoption.may_upload && context_.regions != nullptr &&
        context_.regions->has_memory_of_its_own()) {
      return {};
    }
    const Unlocked unlocked(context_.lock);
    import =
        context_.provider.ImportHostMemory(adoption.address, adoption.size, adoption.read_only);
    if (!import) return {};
    adoption.host_accessible = true;
  }
  return Wrap(adoption, owner, import);
}

Grant Adopter::Wrap(const Adoption& adoption, std::unique_ptr<Foreign>& owner,
                    std::unique_ptr<Import>& import) {
  BufferTable& buffers = context_.buffers;
  Counters& counters = buffers.counters;
  if (adoption.address == 0 && adoption.size != 0) {
    throw Error(Code::kInvalidArgument, "cannot adopt memory at a null address");
  }
  if (adoption.size > kNoLimit - adoption.address ||
      adoption.size > kLargestSize - counters.wrapped) {
    throw Error(Code::kInvalidArgument,
                "cannot adopt " + std::to_string(adoption.size) + " bytes: the size overflows");
  }
  const HolderId holder =
      buffers.holders.Intern(buffers.accounts.GetOrNull(adoption.account), adoption.tag);
  buffers.placement.Reserve(1);
  buffers.ReserveExtras();

  const Address address = adoption.size != 0 ? adoption.address : 0;
  const RangeId id = buffers.placement.AddSpan(address, adoption.size, {.arena = kWrapped});
  ++counters.unplaced_buffers;
  counters.reserved.Add(adoption.size);
  counters.wrapped += adoption.size;
  counters.wrapped_allocs += adoption.size != 0 ? 1 : 0;
  const Grant grant =
      buffers.Begin(id, adoption.size, nullptr, holder, heaps_.deferred().wrapped());
  Extras& extras = buffers.ExtrasOf(id);
  extras.adopted = std::move(owner);
  extras.import = std::move(import);
  extras.imported = adoption.imported;
  if (adoption.imported) counters.imported += adoption.size;
  extras.read_only = adoption.read_only;
  extras.host_accessible = adoption.host_accessible;
  return grant;
}

Grant Adopter::UploadFile(const Adoption& adoption, const os::MappedFile& file) {
  constexpr Bytes kWindow = 32 * kMiB;
  const Properties properties =
      context_.regions != nullptr ? context_.regions->PropertiesForFiles() : Properties();
  const Grant grant = heaps_.AllocateInternally({.size = file.size(),
                                                 .account = adoption.account,
                                                 .tag = adoption.tag,
                                                 .properties = &properties});
  const RangeId id = context_.buffers.ByKey(grant.key);
  try {
    const auto* bytes = static_cast<const std::byte*>(os::AsPointer(file.address()));
    for (Bytes done = 0; done < file.size(); done += kWindow) {
      Contents(context_, heaps_, references_, id)
          .Upload(done, {bytes + done, std::min(kWindow, file.size() - done)});
      const Unlocked unlocked(context_.lock);
      file.DropResident();
    }
  } catch (...) {
    heaps_.deferred().Free(id, {});
    heaps_.Open(0).backing().AfterFree(nullptr, 0);
    throw;
  }
  return grant;
}

}  // namespace memweir

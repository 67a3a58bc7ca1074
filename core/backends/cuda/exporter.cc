#include "core/backends/cuda/exporter.h"

#include <fcntl.h>

#include <bit>

#include "core/os/virtual_memory.h"

namespace memweir::cuda {
namespace {

constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

class PageImport final : public SharedImport {
 public:
  PageImport(std::shared_ptr<Mapper> mapper, Bytes size) : mapper_(std::move(mapper)) {
    block.size = size;
    const Status status = mapper_->ReserveAddresses(size, 0, block.handle);
    if (!status.ok()) throw DriverError(status);
    reservation_.front().addresses = {block.handle, size};
  }
  ~PageImport() override { mapper_->Retire(reservation_); }

  Status Add(const PieceShape& piece, os::Descriptor& descriptor) noexcept override {
    Context& context = mapper_->context();
    Bytes& mapped = reservation_.front().mapped;
    CUmemGenericAllocationHandle handle = 0;
    const Result imported = Within(context, [&] {
      void* number = os::AsPointer(static_cast<Address>(descriptor.get()));
      return Cu().MemImportFromShareableHandle(&handle, number, kDescriptor);
    });
    if (!imported.ok()) return imported.status();
    const PageRef page{.handle = handle, .size = piece.size};
    const Status status = mapper_->Map(block.handle + mapped, {&page, 1});
    if (status.ok()) mapped += piece.size;
    // The mapping keeps the page from here on.
    (void)Within(context, [&] { return Cu().MemRelease(handle); });
    return status;
  }

 private:
  std::shared_ptr<Mapper> mapper_;
  std::list<Mapper::Reservation> reservation_{
      1};  // In a list, it can be retired with no allocation.
};

}  // namespace

Status PageExporter::Identify(MemoryIdentity& identity) noexcept {
  CUuuid uuid{};
  const Result result = Cu().DeviceGetUuid(&uuid, mapper_->context().device());
  identity = {.api = MemoryIdentity::Api::kCuda,
              .device = std::bit_cast<decltype(identity.device)>(uuid)};
  return result.status();
}

Status PageExporter::Export(const Piece& piece, os::Descriptor& descriptor) noexcept {
  int number = -1;
  const Result result = Within(mapper_->context(), [&] {
    return Cu().MemExportToShareableHandle(&number, piece.handle, kDescriptor, 0);
  });
  if (!result.ok()) return result.status();
  fcntl(number, F_SETFD, FD_CLOEXEC);
  descriptor.Adopt(number);
  return {};
}

std::unique_ptr<SharedImport> PageExporter::BeginImport(Bytes size) {
  return std::make_unique<PageImport>(mapper_, size);
}

}  // namespace memweir::cuda

#include "core/backends/host/host_exporter.h"

#include "core/os/virtual_memory.h"

namespace memweir {
namespace {

class HostImport final : public SharedImport {
 public:
  explicit HostImport(Bytes size) { block.size = size; }
  ~HostImport() override {
    if (block.handle != 0) os::ReleaseAddresses(block.handle, block.size);
  }

  Status Add(const PieceShape& piece, os::Descriptor& descriptor) noexcept override {
    const Status refused = Status::OutOfMemory(
        "the system would not map the memory (see vm.max_map_count and ulimit -v)");
    // A single piece needs no addresses set aside.
    if (block.handle == 0 && piece.size != block.size) {
      block.handle = os::ReserveAddresses(block.size, os::PageSize());
      if (block.handle == 0) return refused;
    }
    const Address address =
        os::SharedFile::MapReceived(descriptor, block.handle + mapped_, {piece.offset, piece.size});
    if (address == 0) return refused;
    if (block.handle == 0) block.handle = address;
    mapped_ += piece.size;
    return {};
  }

 private:
  Bytes mapped_ = 0;
};

}  // namespace

Status HostExporter::Identify(MemoryIdentity& identity) noexcept {
  identity = {.api = MemoryIdentity::Api::kHost};
  return {};
}

Status HostExporter::Export(const Piece& piece, os::Descriptor& descriptor) noexcept {
  if (piece.file->Duplicate(descriptor)) return {};
  return Status::OutOfMemory("too many files are open (see ulimit -n)");
}

std::unique_ptr<SharedImport> HostExporter::BeginImport(Bytes size) {
  return std::make_unique<HostImport>(size);
}

}  // namespace memweir

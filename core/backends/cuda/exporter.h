#pragma once

#include "core/backends/cuda/mapping.h"
#include "core/provider/exporter.h"

namespace memweir::cuda {

// Shares a GPU's memory page by page. The driver keeps a page for as long as any process maps it.
class PageExporter final : public Exporter {
 public:
  explicit PageExporter(std::shared_ptr<Mapper> mapper) : mapper_(std::move(mapper)) {}

  Status Identify(MemoryIdentity& identity) noexcept override;
  Status Export(const Piece& piece, os::Descriptor& descriptor) noexcept override;
  std::unique_ptr<SharedImport> BeginImport(Bytes size) override;

 private:
  std::shared_ptr<Mapper> mapper_;  // An import may outlive its provider by a moment.
};

}  // namespace memweir::cuda

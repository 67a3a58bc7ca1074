#pragma once

#include "core/provider/exporter.h"

namespace memweir {

// Shares the host's memory by passing on the descriptor of a heap's file.
class HostExporter final : public Exporter {
 public:
  Status Identify(MemoryIdentity& identity) noexcept override;
  Status Export(const Piece& piece, os::Descriptor& descriptor) noexcept override;
  std::unique_ptr<SharedImport> BeginImport(Bytes size) override;
};

}  // namespace memweir

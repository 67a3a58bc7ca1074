#pragma once

#include "core/backends/vulkan/device_facts.h"
#include "core/provider/exporter.h"

namespace memweir::vulkan {

// Shares whole blocks through VK_KHR_external_memory_fd. The driver keeps a block's memory for as
// long as any process has it.
class BlockExporter final : public Exporter {
 public:
  BlockExporter(std::shared_ptr<Context> context, const DeviceFacts& facts,
                InventedAddresses& addresses)
      : context_(std::move(context)), facts_(facts), addresses_(addresses) {}

  Status Identify(MemoryIdentity& identity) noexcept override;
  Status Export(const Piece& piece, os::Descriptor& descriptor) noexcept override;
  std::unique_ptr<SharedImport> BeginImport(Bytes size) override;

 private:
  std::shared_ptr<Context> context_;
  const DeviceFacts& facts_;
  InventedAddresses& addresses_;
};

}  // namespace memweir::vulkan

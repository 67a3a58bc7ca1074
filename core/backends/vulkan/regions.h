#pragma once

#include "core/backends/vulkan/device_facts.h"
#include "core/backends/vulkan/queue.h"

namespace memweir::vulkan {

class Regions final : public RegionDriver {
 public:
  Regions(std::shared_ptr<Context> context, const DeviceFacts& facts)
      : context_(std::move(context)), facts_(facts), copier_(*context_) {}

  void Conform(const Properties& properties, Fit& fit) override;
  Status CreateObject(BlockOffset place, Bytes size, uint64_t& object) noexcept override;
  void DestroyObject(uint64_t object) noexcept override;
  Status Sync(BlockOffset place, Bytes size, bool invalidate) noexcept override;
  [[nodiscard]] const char* WhyNoCopy(const Physical& block) const noexcept override;
  Status Copy(BlockOffset from, BlockOffset to, Bytes size) noexcept override {
    return copier_.Copy(from, to, size);
  }
  std::unique_ptr<Import> ImportHostMemory(Address address, Bytes size);
  std::unique_ptr<StreamSource> MakeSource(uint64_t native) override;

 private:
  void Check(const Properties& properties) const;

  std::shared_ptr<Context> context_;
  const DeviceFacts& facts_;
  Copier copier_;
};

}  // namespace memweir::vulkan

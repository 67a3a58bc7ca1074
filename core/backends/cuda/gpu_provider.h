#pragma once

#include "core/backends/cuda/copier.h"
#include "core/backends/cuda/cuda_backend.h"
#include "core/backends/cuda/exporter.h"
#include "core/backends/cuda/page_support.h"
#include "core/backends/cuda/streams.h"

namespace memweir::cuda {

// What every mode of one GPU shares. By itself it gives pages, and blocks from cuMemAlloc.
class GpuProvider : public TerminalProvider {
 public:
  GpuProvider(const Contexts& contexts, const CudaConfig& config);

  StreamDriver* streams() noexcept final { return &streams_; }
  Copier* copier() noexcept final { return &copier_; }
  Exporter* exporter() noexcept final { return &exporter_; }

  MemoryInfo Sample(Bytes about_to_acquire, MemoryKind kind) noexcept override;
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept final {
    return mapper_->ReserveAddresses(size, alignment, address);
  }
  Status ReleaseAddresses(Address address, Bytes size) noexcept final {
    return mapper_->ReleaseAddresses(address, size);
  }
  Status Map(Address address, std::span<const PageRef> pages) noexcept final {
    return mapper_->Map(address, pages);
  }
  Status Unmap(Address address, Bytes size) noexcept final { return mapper_->Unmap(address, size); }
  Status OrderAfter(const StreamWait& wait) noexcept final { return cuda::OrderAfter(wait); }
  std::unique_ptr<Import> ImportHostMemory(Address address, Bytes size, bool read_only) final;

 protected:
  Context& context() { return *context_; }
  Accessors& accessors() { return mapper_->accessors(); }

 private:
  GpuProvider(const Contexts& contexts, const CudaConfig& config, const PageSupport& pages);

  Status Obtain(Physical& memory) noexcept override;
  Status GiveBack(const Physical& memory) noexcept override;

  std::shared_ptr<Context> context_;
  Streams streams_;
  WindowCopier copier_;
  CUmemAllocationProp page_properties_;
  std::shared_ptr<Mapper> mapper_;
  PageExporter exporter_;
  Bytes total_ = 0;
};

std::unique_ptr<Provider> MakeAsyncProvider(const Contexts& contexts, const CudaConfig& config);

}  // namespace memweir::cuda

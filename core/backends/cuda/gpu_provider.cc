#include "core/backends/cuda/gpu_provider.h"

#include <algorithm>
#include <array>

#include "core/backends/cuda/host_pages.h"

namespace memweir {
namespace cuda {
namespace {

// All that the driver promises of a block's address.
constexpr Bytes kBlockAlignment = 256;

ProviderTraits TraitsOf(const Context& context, const PageSupport& pages,
                        const CudaConfig& config) {
  ProviderTraits traits{.why_no_pages = pages.why_not,
                        .why_no_sharing = "that needs virtual memory (mode=pages)",
                        .largest_page = kLargestSize,
                        .stream_ordered = true,
                        .imports = true,
                        .adopts_its_own = true,
                        .ends_at_fork = true,
                        .block_alignment = kBlockAlignment};
  if (config.async) {
    traits.granularity = kBlockAlignment;
  } else if (pages.granularity != 0) {
    traits.pages = ProviderTraits::Pages::kAliased;
    traits.granularity = std::max(pages.granularity, traits.granularity);
    traits.why_no_overflow = WhyNoHostPages(context);
    traits.exports_all = pages.properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    traits.why_no_sharing = traits.exports_all ? "" : "its driver cannot export memory";
  }
  return traits;
}

}  // namespace

GpuProvider::GpuProvider(const Contexts& contexts, const CudaConfig& config)
    : GpuProvider(contexts, config,
                  config.async ? PageSupport() : FindPageSupport(*contexts.at(config.ordinal))) {}

GpuProvider::GpuProvider(const Contexts& contexts, const CudaConfig& config,
                         const PageSupport& pages)
    : TerminalProvider(TraitsOf(*contexts.at(config.ordinal), pages, config)),
      context_(contexts.at(config.ordinal)),
      streams_(contexts, context_),
      copier_(context_),
      page_properties_(pages.properties),
      mapper_(
          std::make_shared<Mapper>(context_, contexts, config.peer_access, traits().granularity)),
      exporter_(mapper_) {
  size_t total = 0;
  Cu().DeviceTotalMem(&total, context_->device()).Check();
  total_ = total;
}

MemoryInfo GpuProvider::Sample(Bytes about_to_acquire, MemoryKind /*kind*/) noexcept {
  mapper_->EndRetired();  // They may be all that still keeps some of the device's memory.
  const Bytes unused = SaturatingSub(total_, ledger().Snapshot().outstanding);
  MemoryInfo info{
      .free = unused, .total = total_, .source = MemorySource::kHeapEstimate, .grantable = unused};
  // Reading the figures is no reason to create a context.
  bool active = about_to_acquire != 0;
  if (!active && !context_->IsActive(active).ok()) active = false;
  size_t free = 0;
  size_t total = 0;
  if (active && Within(*context_, [&] { return Cu().MemGetInfo(&free, &total); }).ok()) {
    info = {.free = free, .total = total, .source = MemorySource::kDriver, .grantable = free};
    // An integrated GPU does not count the system's file cache as free, though it can have it.
    if (free < about_to_acquire && context_->Has(CU_DEVICE_ATTRIBUTE_INTEGRATED)) {
      info.grantable = std::max<Bytes>(free, std::min(unused, AvailableOnHost()));
    }
  }
  info.health = context_->health();
  return info;
}

Status GpuProvider::Obtain(Physical& memory) noexcept {
  if (memory.overflow)
    return CreateHostPage(*context_, page_properties_.requestedHandleTypes, memory);
  CUdeviceptr handle = 0;
  const Result result = Within(*context_, [&] {
    return memory.form == Physical::Form::kBlock
               ? Cu().MemAlloc(&handle, memory.size)
               : CreatePage(handle, memory.size, page_properties_);
  });
  memory.handle = handle;
  return result.status();
}

Status GpuProvider::GiveBack(const Physical& memory) noexcept {
  return Within(*context_,
                [&] {
                  return memory.form == Physical::Form::kBlock ? Cu().MemFree(memory.handle)
                                                               : Cu().MemRelease(memory.handle);
                })
      .status();
}

// A GPU with memory of its own would read the mapping over the bus, again at every use.
std::unique_ptr<Import> GpuProvider::ImportHostMemory(Address address, Bytes size, bool read_only) {
  if (!context_->Has(CU_DEVICE_ATTRIBUTE_INTEGRATED) ||
      !context_->Has(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)) {
    return nullptr;
  }
  return RegisterHostMemory(context_, address, size, read_only);
}

}  // namespace cuda

std::vector<std::string> ListCudaDevices() {
  std::vector<std::string> names;
  for (const std::shared_ptr<cuda::Context>& context : cuda::AllContexts()) {
    std::array<char, 256> name{};
    cuda::Cu().DeviceGetName(name.data(), name.size() - 1, context->device()).Check();
    names.emplace_back(name.data());
  }
  return names;
}

std::unique_ptr<Provider> MakeCudaProvider(const CudaConfig& config) {
  const cuda::Context exists(config.ordinal);
  const cuda::Contexts contexts = cuda::AllContexts();
  if (config.async) return cuda::MakeAsyncProvider(contexts, config);
  return std::make_unique<cuda::GpuProvider>(contexts, config);
}

}  // namespace memweir

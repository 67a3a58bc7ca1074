#include <array>
#include <atomic>

#include "core/backends/vulkan/blocks.h"
#include "core/backends/vulkan/exporter.h"
#include "core/backends/vulkan/regions.h"

namespace memweir {
namespace vulkan {
namespace {

class VulkanProvider final : public TerminalProvider {
 public:
  VulkanProvider(const std::shared_ptr<Context>& context, const DeviceFacts& facts)
      : TerminalProvider(facts.Traits()),
        context_(context),
        facts_(facts),
        regions_(context, facts_) {}

  RegionDriver* regions() noexcept override { return &regions_; }
  Exporter* exporter() noexcept override { return &exporter_; }
  std::unique_ptr<Import> ImportHostMemory(Address address, Bytes size,
                                           bool /*read_only*/) override {
    return regions_.ImportHostMemory(address, size);
  }

  MemoryInfo Sample(Bytes /*about_to_acquire*/, MemoryKind kind) noexcept override {
    const uint32_t heap = facts_.HeapOf(kind);
    const Bytes total = facts_.memory.memoryHeaps[heap].size;
    MemoryInfo info{.free = SaturatingSub(total, used_.at(heap)),
                    .total = total,
                    .source = MemorySource::kHeapEstimate,
                    .health = context_->health()};
    if (context_->handles().memory_budget) {
      VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
          .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
      VkPhysicalDeviceMemoryProperties2 query{
          .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &budget};
      context_->vk.vkGetPhysicalDeviceMemoryProperties2(context_->physical_device(), &query);
      // The budget includes what the process uses already.
      info.free =
          std::min(info.free, SaturatingSub(budget.heapBudget[heap], budget.heapUsage[heap]));
      info.source = MemorySource::kBudget;
    }
    info.grantable = info.free;
    return info;
  }

 private:
  Status Obtain(Physical& memory) noexcept override {
    const uint32_t type = facts_.TypeOf(memory.kind);
    const uint32_t heap = facts_.HeapOf(memory.kind);
    const Purpose purpose = facts_.PurposeOf(memory.kind);
    const bool ours = purpose <= Purpose::kAddressedBuffers;
    const BlockRecipe recipe{
        .size = memory.size,
        .type = type,
        .flags = facts_.memory.memoryTypes[type].propertyFlags,
        .with_buffer = ours,
        // A caller's own buffer may want an address, and cannot be given one afterwards.
        .device_address = ours ? purpose == Purpose::kAddressedBuffers
                               : context_->handles().buffer_device_address,
        .priority = facts_.PriorityOf(memory.kind),
        .dedication = memory.dedication,
        .shareable = memory.shareable};

    Status status = context_->health();
    if (!status.ok()) return status;
    memory.handle = addresses_.Next(memory);
    if (memory.handle == 0) return Status::OutOfMemory("no block can have that alignment");
    status = (used_.at(heap) += memory.size) > facts_.memory.memoryHeaps[heap].size
                 ? Status::OutOfMemory("the heap is full")
                 : CreateBlock(*context_, recipe, facts_.most_allocations, memory.native);
    if (!status.ok()) used_.at(heap) -= memory.size;
    return status;
  }

  Status GiveBack(const Physical& memory) noexcept override {
    DestroyBlock(*context_, memory.native);
    used_.at(facts_.HeapOf(memory.kind)) -= memory.size;
    return {};
  }

  std::shared_ptr<Context> context_;
  DeviceFacts facts_;
  Regions regions_;
  InventedAddresses addresses_;
  BlockExporter exporter_{context_, facts_, addresses_};
  std::array<std::atomic<Bytes>, VK_MAX_MEMORY_HEAPS> used_{};
};

}  // namespace
}  // namespace vulkan

std::vector<VulkanDeviceEntry> ListVulkanDevices() { return vulkan::Context({}).ListDevices(); }

std::unique_ptr<Provider> MakeVulkanProvider(uint32_t ordinal, VulkanHandles& handles) {
  const auto context = std::make_shared<vulkan::Context>(handles);
  context->OpenDevice(ordinal);
  auto provider = std::make_unique<vulkan::VulkanProvider>(context, vulkan::DeviceFacts(*context));
  handles = context->handles();
  handles.allocation_callbacks = context->allocator();
  return provider;
}

}  // namespace memweir

#include "core/backends/vulkan/exporter.h"

#include "core/backends/vulkan/blocks.h"

namespace memweir::vulkan {
namespace {

class ReceivedBlock final : public ImportedBlock<SharedImport> {
 public:
  ReceivedBlock(std::shared_ptr<Context> owner, const DeviceFacts& facts,
                InventedAddresses& addresses, Bytes size)
      : ImportedBlock(std::move(owner)), facts_(facts), addresses_(addresses) {
    block.size = size;
  }

  // Vulkan wants the size and the memory type with which the other process made the block.
  Status Add(const PieceShape& piece, os::Descriptor& descriptor) noexcept override {
    if (piece.size != block.size || piece.size > facts_.largest_allocation ||
        piece.memory_type >= facts_.memory.memoryTypeCount) {
      return Status::Failed("this device has no such block");
    }
    if (piece.has_device_address != 0 && !context->handles().buffer_device_address) {
      return Status::Failed("the buffer has a device address, which this device has not enabled",
                            Code::kFailedPrecondition);
    }
    const Address address = addresses_.Next(block);
    if (address == 0) return Status::OutOfMemory("the device has no addresses left");
    const BlockRecipe recipe{
        .size = piece.size,
        .type = piece.memory_type,
        .flags = std::span(facts_.memory.memoryTypes)[piece.memory_type].propertyFlags,
        .with_buffer = true,
        .device_address = piece.has_device_address != 0,
        .shareable = true,
        .received = &descriptor};
    const Status status = CreateBlock(*context, recipe, facts_.most_allocations, block.native);
    if (status.ok()) block.handle = address;
    return status;
  }

 private:
  const DeviceFacts& facts_;
  InventedAddresses& addresses_;
};

}  // namespace

Status BlockExporter::Identify(MemoryIdentity& identity) noexcept {
  VkPhysicalDeviceIDProperties ids{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                         .pNext = &ids};
  context_->vk.vkGetPhysicalDeviceProperties2(context_->physical_device(), &properties);
  identity = {.api = MemoryIdentity::Api::kVulkan,
              .device = std::to_array(ids.deviceUUID),
              .driver = std::to_array(ids.driverUUID)};
  return context_->health();
}

Status BlockExporter::Export(const Piece& piece, os::Descriptor& descriptor) noexcept {
  const VkMemoryGetFdInfoKHR info{.sType = VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
                                  .memory = AsHandle<VkDeviceMemory>(piece.handle),
                                  .handleType = kOpaqueDescriptor};
  int number = -1;
  const Status status = context_->Check(
      context_->vk.vkGetMemoryFdKHR(context_->device(), &info, &number), "vkGetMemoryFdKHR failed");
  if (status.ok()) descriptor.Adopt(number);
  return status;
}

std::unique_ptr<SharedImport> BlockExporter::BeginImport(Bytes size) {
  return std::make_unique<ReceivedBlock>(context_, facts_, addresses_, size);
}

}  // namespace memweir::vulkan

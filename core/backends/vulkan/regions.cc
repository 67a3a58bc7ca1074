#include "core/backends/vulkan/regions.h"

#include "core/backends/vulkan/blocks.h"
#include "core/backends/vulkan/memory_types.h"
#include "core/os/virtual_memory.h"

namespace memweir::vulkan {
namespace {

bool IsBound(const Properties& properties) {
  return (properties.dedicated_image | properties.dedicated_buffer) != 0;
}

Purpose PurposeFor(const Properties& properties) {
  if (IsBound(properties)) return Purpose::kBound;
  if (properties.optimal_tiling) return Purpose::kCallersOptimal;
  if (properties.memory_type_bits != 0 && !properties.among_our_buffers) {
    return Purpose::kCallersLinear;
  }
  return properties.device_address ? Purpose::kAddressedBuffers : Purpose::kBuffers;
}

}  // namespace

void Regions::Check(const Properties& properties) const {
  const auto refuse = [](const char* why) { return Error(Code::kInvalidArgument, why); };
  const bool callers = properties.memory_type_bits != 0;
  if (!callers && (properties.optimal_tiling || IsBound(properties))) {
    throw refuse("memory for the caller's own image or buffer needs its memory_type_bits");
  }
  if (callers && properties.own_object) {
    throw refuse("own_object contradicts memory_type_bits: the caller binds its own object");
  }
  if (properties.dedicated_image != 0 && properties.dedicated_buffer != 0) {
    throw refuse("a block is dedicated to an image or to a buffer, not to both");
  }
  if (properties.device_address && !context_->handles().buffer_device_address) {
    throw NoDeviceAddress();
  }
}

void Regions::Conform(const Properties& properties, Fit& fit) {
  Check(properties);
  const VkMemoryRequirements& ours = facts_.buffers.at(properties.device_address ? 1 : 0);
  const uint32_t allowed =
      properties.memory_type_bits != 0 ? properties.memory_type_bits : ours.memoryTypeBits;
  const TypeChoice choice = ChooseTypes(facts_.memory, allowed, properties);
  if (choice.count == 0) {
    throw Error(Code::kInvalidArgument,
                "no memory type has that visibility and caching within memoryTypeBits " +
                    FormatAddress(allowed));
  }
  fit.kind_count = choice.count;
  for (size_t index = 0; index < choice.count; ++index) {
    fit.kinds.at(index) =
        facts_.KindOf(properties.priority, PurposeFor(properties), choice.types.at(index));
  }
  const std::optional<uint8_t> spare = OverflowType(facts_.memory, allowed);
  if (spare && !IsForHost(properties)) {
    fit.overflow_kind = facts_.KindOf(properties.priority, PurposeFor(properties), *spare);
  }
  fit.unmappable = properties.visibility == Visibility::kDeviceOnly;
  fit.dedicated |= IsBound(properties);
  fit.dedication = {.image = properties.dedicated_image, .buffer = properties.dedicated_buffer};
  fit.own_object = properties.own_object;
  if (fit.own_object) {
    fit.alignment = std::max(fit.alignment, ours.alignment);
    fit.size = AlignUp(fit.size, ours.alignment);
  }
}

Status Regions::Sync(BlockOffset place, Bytes size, bool invalidate) noexcept {
  // A block for the caller's object has its exact size, which the rounded range may pass.
  const Bytes exact = place.block->dedication.size;
  const VkMappedMemoryRange range{
      .sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
      .memory = AsHandle<VkDeviceMemory>(place.block->native.memory),
      .offset = place.offset,
      .size = exact != 0 && place.offset + size > exact ? VK_WHOLE_SIZE : size};
  const Functions& vk = context_->vk;
  const auto sync = invalidate ? vk.vkInvalidateMappedMemoryRanges : vk.vkFlushMappedMemoryRanges;
  return context_->Check(sync(context_->device(), 1, &range), "flushing or invalidating failed");
}

const char* Regions::WhyNoCopy(const Physical& block) const noexcept {
  if (block.native.object == 0)
    return "the memory is for the caller's own object, and not mappable";
  if (context_->handles().queue == nullptr)
    return "the memory is not mappable, and we have no queue";
  return nullptr;
}

// Without a queue, only the CPU can fill the device's memory.
Properties Regions::PropertiesForFiles() const noexcept {
  if (context_->handles().queue != nullptr) return {};
  constexpr VkMemoryPropertyFlags kWanted =
      VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  uint32_t types = 0;
  for (uint32_t type = 0; type < facts_.memory.memoryTypeCount; ++type) {
    if ((facts_.memory.memoryTypes[type].propertyFlags & kWanted) == kWanted) types |= 1U << type;
  }
  return {.memory_type_bits = types & facts_.buffers[0].memoryTypeBits, .among_our_buffers = true};
}

std::unique_ptr<Import> Regions::ImportHostMemory(Address address, Bytes size) {
  constexpr Bytes kLargestOffsetAlignment = 256;
  // The driver takes whole units. Only those of a system page or less are sure to be mapped.
  const Bytes unit = facts_.import_alignment;
  if (unit == 0 || address % kLargestOffsetAlignment != 0 ||
      (unit > os::PageSize() && (address % unit != 0 || size % unit != 0))) {
    return nullptr;
  }
  const Address start = AlignDown(address, unit);
  BlockRecipe recipe{
      .size = AlignUp(address + size, unit) - start, .with_buffer = true, .imported = start};
  VkMemoryHostPointerPropertiesEXT host{.sType =
                                            VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
  if (context_->vk.vkGetMemoryHostPointerPropertiesEXT(
          context_->device(), VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
          os::AsPointer(start), &host) != VK_SUCCESS) {
    return nullptr;
  }
  const TypeChoice choice =
      ChooseTypes(facts_.memory, host.memoryTypeBits & facts_.buffers[0].memoryTypeBits,
                  {.visibility = Visibility::kHostOnly, .caching = Caching::kCachedCoherent});
  if (choice.count == 0) return nullptr;
  recipe.type = choice.types[0];
  const Bytes heap =
      facts_.memory.memoryHeaps[facts_.memory.memoryTypes[recipe.type].heapIndex].size;
  if (recipe.size > std::min({heap, facts_.largest_allocation, facts_.largest_buffer}))
    return nullptr;

  auto import = std::make_unique<ImportedBlock<Import>>(context_);
  if (!CreateBlock(*context_, recipe, facts_.most_allocations, import->block.native).ok())
    return nullptr;
  import->block.handle = start;
  return import;
}

std::unique_ptr<StreamSource> Regions::MakeSource(uint64_t native) {
  return context_->handles().timeline_semaphore ? MakeSemaphoreSource(context_, native) : nullptr;
}

}  // namespace memweir::vulkan

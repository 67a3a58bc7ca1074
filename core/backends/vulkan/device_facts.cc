#include "core/backends/vulkan/device_facts.h"

#include "core/backends/vulkan/blocks.h"
#include "core/backends/vulkan/memory_types.h"

namespace memweir::vulkan {
namespace {

// Vulkan has no granularity of its own. This is a multiple of every limit on offsets and atoms.
constexpr Bytes kGranularity = 4096;

constexpr VkExternalMemoryFeatureFlags kImportable = VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT;
constexpr VkExternalMemoryFeatureFlags kExportable = VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT;

// Alignment and memory types depend only on a buffer's usage, so one probe speaks for all.
VkMemoryRequirements Probe(Context& context, bool device_address) {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkMemoryRequirements requirements{};
  const Status status =
      CreateBuffer(context, kGranularity, device_address, 0, buffer, requirements);
  if (!status.ok()) throw DriverError(status);
  context.vk.vkDestroyBuffer(context.device(), buffer, context.allocator());
  return requirements;
}

}  // namespace

DeviceFacts::DeviceFacts(Context& context) {
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  const auto chain = [&](auto& part) { part.pNext = std::exchange(properties.pNext, &part); };
  VkPhysicalDeviceMaintenance3Properties sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffer_sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = kLargestSize};
  VkPhysicalDeviceExternalMemoryHostPropertiesEXT imports{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
  context.vk.vkGetPhysicalDeviceProperties2(context.physical_device(), &properties);
  chain(sizes);
  if (properties.properties.apiVersion >= VK_API_VERSION_1_3) chain(buffer_sizes);
  if (context.handles().external_memory_host) chain(imports);
  context.vk.vkGetPhysicalDeviceProperties2(context.physical_device(), &properties);
  most_allocations = properties.properties.limits.maxMemoryAllocationCount;
  largest_allocation = std::min(sizes.maxMemoryAllocationSize, kLargestSize);
  largest_buffer = buffer_sizes.maxBufferSize;
  if (context.handles().external_memory_host &&
      AllowsUnderBuffers(context, kHostMemory, kImportable)) {
    import_alignment = imports.minImportedHostPointerAlignment;
  }
  can_share = context.handles().external_memory_fd &&
              AllowsUnderBuffers(context, kOpaqueDescriptor, kImportable | kExportable);
  is_lent = !context.owns_device();

  VkPhysicalDeviceMemoryProperties2 types{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  context.vk.vkGetPhysicalDeviceMemoryProperties2(context.physical_device(), &types);
  memory = types.memoryProperties;
  buffers[0] = Probe(context, false);
  if (context.handles().buffer_device_address) buffers[1] = Probe(context, true);
  const TypeChoice choice = ChooseTypes(memory, buffers[0].memoryTypeBits, {});
  if (choice.count == 0) throw Error(Code::kUnavailable, "the device has no memory for buffers");
  default_type = choice.types[0];
  // A priority is a hint, so a device with too many types to number them all goes without.
  has_priorities = context.handles().memory_priority &&
                   size_t{kPriorities} * kPurposes * memory.memoryTypeCount <= kMemoryKinds;

  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps).first(memory.memoryHeapCount)) {
    heaps.push_back({heap.size, (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0});
  }
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    heaps.at(memory.memoryTypes[type].heapIndex).kind =
        KindOf(Priority::kDefault, Purpose::kBuffers, type);
  }
  // An integrated GPU may call part of the system's memory its own, but reaches the rest as fast.
  const VkPhysicalDeviceType type = properties.properties.deviceType;
  has_memory_of_its_own =
      type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ||
      (type != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU && type != VK_PHYSICAL_DEVICE_TYPE_CPU &&
       !std::ranges::all_of(heaps, &DriverHeapFacts::device_local));
}

ProviderTraits DeviceFacts::Traits() const {
  ProviderTraits traits{
      .why_no_sharing = can_share ? "" : "its buffers cannot use VK_KHR_external_memory_fd",
      .granularity = kGranularity,
      .imports = true,
      .driver_is_lent = is_lent,
      .largest_block = std::min(largest_allocation, largest_buffer),
      .largest_block_name =
          largest_buffer < largest_allocation ? "maxBufferSize" : "maxMemoryAllocationSize",
      .most_blocks = most_allocations,
      .most_blocks_name = kAllocationCountLimit};
  if (OverflowType(memory, buffers[0].memoryTypeBits)) traits.why_no_overflow = "";
  for (size_t kind = 0; kind < kMemoryKinds; ++kind) {
    traits.driver_heap_of.at(kind) = static_cast<uint8_t>(HeapOf(static_cast<MemoryKind>(kind)));
  }
  return traits;
}

}  // namespace memweir::vulkan

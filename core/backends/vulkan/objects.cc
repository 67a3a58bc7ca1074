// The VkBuffers and VkImages that belong to one buffer of the pool.
#include <vector>

#include "core/backends/vulkan/blocks.h"
#include "core/backends/vulkan/regions.h"

namespace memweir::vulkan {
namespace {

// A copy of a create info that points to nothing of the caller's.
struct Recipe final : ObjectRecipe {
  explicit Recipe(const VkBufferCreateInfo& info) : type(ObjectType::kBuffer), buffer(info) {
    Detach(buffer);
    // Otherwise the caller could not copy between the old object and the new one.
    buffer.usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  }
  explicit Recipe(const VkImageCreateInfo& info) : type(ObjectType::kImage), image(info) {
    Detach(image);
  }

  template <class Info>
  void Detach(Info& info) {
    if (info.pNext != nullptr) {
      throw Error(Code::kInvalidArgument,
                  "a movable object's create_info must have no pNext, since it is kept to make the "
                  "object again; bind such an object yourself, with memory_type_bits");
    }
    if (info.sharingMode == VK_SHARING_MODE_CONCURRENT && info.pQueueFamilyIndices != nullptr) {
      families.assign(info.pQueueFamilyIndices,
                      info.pQueueFamilyIndices + info.queueFamilyIndexCount);
    }
    info.pQueueFamilyIndices = families.data();
  }

  ObjectType type;
  VkBufferCreateInfo buffer{};
  VkImageCreateInfo image{};
  std::vector<uint32_t> families;
};

struct Created : Immovable {
  uint64_t handle = 0;
  VkMemoryDedicatedRequirements dedicated{.sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_REQUIREMENTS};
  VkMemoryRequirements2 answer{.sType = VK_STRUCTURE_TYPE_MEMORY_REQUIREMENTS_2,
                               .pNext = &dedicated};
};

Status Create(Context& context, const VkBufferCreateInfo& info, Created& created) {
  VkBufferMemoryRequirementsInfo2 query{.sType =
                                            VK_STRUCTURE_TYPE_BUFFER_MEMORY_REQUIREMENTS_INFO_2};
  const Status status = context.Check(
      context.vk.vkCreateBuffer(context.device(), &info, context.allocator(), &query.buffer),
      "vkCreateBuffer failed");
  if (!status.ok()) return status;
  context.vk.vkGetBufferMemoryRequirements2(context.device(), &query, &created.answer);
  created.handle = AsNumber(query.buffer);
  return status;
}

Status Create(Context& context, const VkImageCreateInfo& info, Created& created) {
  VkImageMemoryRequirementsInfo2 query{.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_REQUIREMENTS_INFO_2};
  const Status status = context.Check(
      context.vk.vkCreateImage(context.device(), &info, context.allocator(), &query.image),
      "vkCreateImage failed");
  if (!status.ok()) return status;
  context.vk.vkGetImageMemoryRequirements2(context.device(), &query, &created.answer);
  created.handle = AsNumber(query.image);
  return status;
}

void RefuseIf(bool wrong, const char* why) {
  if (wrong) throw Error(Code::kInvalidArgument, why);
}

// These two refuse what one region of ordinary memory cannot serve, and note what the rest needs.
void Review(const Context& context, const VkBufferCreateInfo& info, Properties& properties) {
  RefuseIf(info.size == 0, "the VkBufferCreateInfo has the size 0");
  RefuseIf(
      (info.flags & (VK_BUFFER_CREATE_SPARSE_BINDING_BIT | VK_BUFFER_CREATE_PROTECTED_BIT)) != 0,
      "the pool cannot bind a sparse or protected buffer");
  properties.device_address |= (info.usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) != 0;
  if (properties.device_address && !context.handles().buffer_device_address) {
    throw Regions::NoDeviceAddress();
  }
}

void Review(const Context& /*context*/, const VkImageCreateInfo& info, Properties& properties) {
  RefuseIf(info.extent.width == 0 || info.extent.height == 0 || info.extent.depth == 0 ||
               info.mipLevels == 0 || info.arrayLayers == 0,
           "the VkImageCreateInfo has an extent, mipLevels or arrayLayers of 0");
  RefuseIf((info.flags & (VK_IMAGE_CREATE_SPARSE_BINDING_BIT | VK_IMAGE_CREATE_PROTECTED_BIT |
                          VK_IMAGE_CREATE_DISJOINT_BIT)) != 0,
           "the pool cannot bind a sparse, protected or disjoint image");
  properties.optimal_tiling = info.tiling != VK_IMAGE_TILING_LINEAR;
}

}  // namespace

Status Regions::CreateObject(BlockOffset place, Bytes size, uint64_t& object) noexcept {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkMemoryRequirements requirements{};
  Status status = CreateBuffer(*context_, size, place.block->native.device_address != 0, 0, buffer,
                               requirements);
  if (!status.ok()) return status;
  object = AsNumber(buffer);
  status = requirements.size > size
               ? Status::Failed("the driver wants more memory for a VkBuffer than its aligned size")
               : Bind({.handle = object}, place);
  if (!status.ok()) DestroyObject({.handle = object});
  return status;
}

UnboundObject Regions::CreateUnbound(const Properties& properties, bool blocks_to_spare,
                                     Properties& wanted) {
  context_->RequireObjectFunctions();
  RefuseIf(properties.own_object || properties.optimal_tiling ||
               (properties.dedicated_image | properties.dedicated_buffer) != 0,
           "a create_info contradicts own_object, optimal_tiling, dedicated_image and "
           "dedicated_buffer: it says all that itself");
  const VkStructureType type = static_cast<const VkBaseInStructure*>(properties.create_info)->sType;
  const bool is_image = type == VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO;
  RefuseIf(
      !is_image && type != VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      "the create_info's sType is that of neither a VkBufferCreateInfo nor a VkImageCreateInfo");

  UnboundObject unbound;
  wanted = properties;
  wanted.create_info = nullptr;
  wanted.movable = false;
  Created created;
  const auto create = [&]<class Info>(Info Recipe::* kept) {
    const Info* info = static_cast<const Info*>(properties.create_info);
    Review(*context_, *info, wanted);
    if (properties.movable) {
      auto recipe = std::make_unique<Recipe>(*info);
      info = &(*recipe.*kept);
      unbound.recipe = std::move(recipe);
    }
    return Create(*context_, *info, created);
  };
  const Status status = is_image ? create(&Recipe::image) : create(&Recipe::buffer);
  if (!status.ok()) throw DriverError(status);
  unbound.object = {created.handle, is_image ? ObjectType::kImage : ObjectType::kBuffer};
  const VkMemoryRequirements& needs = created.answer.memoryRequirements;
  unbound.size = needs.size;
  unbound.alignment = needs.alignment;

  wanted.memory_type_bits = needs.memoryTypeBits;
  if (properties.memory_type_bits != 0) wanted.memory_type_bits &= properties.memory_type_bits;
  if (wanted.memory_type_bits == 0) {
    DestroyObject(unbound.object);
    RefuseIf(true, "no memory type within memory_type_bits can hold that object");
  }
  // A buffer's mere preference is not followed, since uploads cannot reach a dedicated allocation.
  const bool preferred = created.dedicated.prefersDedicatedAllocation == VK_TRUE && blocks_to_spare;
  const uint32_t ours = facts_.buffers.at(wanted.device_address ? 1 : 0).memoryTypeBits;
  if (created.dedicated.requiresDedicatedAllocation == VK_TRUE ||
      (is_image && (preferred || wanted.dedicated))) {
    (is_image ? wanted.dedicated_image : wanted.dedicated_buffer) = created.handle;
    wanted.dedicated = true;
  } else if (!is_image && (wanted.memory_type_bits & ours) != 0) {
    wanted.memory_type_bits &= ours;
    wanted.among_our_buffers = true;
  }
  if (wanted.dedicated) unbound.recipe.reset();
  return unbound;
}

Status Regions::Bind(DriverObject object, BlockOffset place) noexcept {
  const Functions& vk = context_->vk;
  auto* memory = AsHandle<VkDeviceMemory>(place.block->native.memory);
  if (object.type == ObjectType::kImage) {
    return context_->Check(
        vk.vkBindImageMemory(context_->device(), AsHandle<VkImage>(object.handle), memory,
                             place.offset),
        "vkBindImageMemory failed");
  }
  return context_->Check(
      vk.vkBindBufferMemory(context_->device(), AsHandle<VkBuffer>(object.handle), memory,
                            place.offset),
      "vkBindBufferMemory failed");
}

// Vulkan promises the same requirements for the same create info.
Status Regions::CreateAgain(const ObjectRecipe& recipe, BlockOffset place,
                            uint64_t& object) noexcept {
  const auto& ours = static_cast<const Recipe&>(recipe);
  Created created;
  Status status = ours.type == ObjectType::kImage ? Create(*context_, ours.image, created)
                                                  : Create(*context_, ours.buffer, created);
  if (!status.ok()) return status;
  object = created.handle;
  status = Bind({object, ours.type}, place);
  if (!status.ok()) DestroyObject({object, ours.type});
  return status;
}

void Regions::DestroyObject(DriverObject object) noexcept {
  const Functions& vk = context_->vk;
  if (object.type == ObjectType::kImage) {
    vk.vkDestroyImage(context_->device(), AsHandle<VkImage>(object.handle), context_->allocator());
  } else {
    vk.vkDestroyBuffer(context_->device(), AsHandle<VkBuffer>(object.handle),
                       context_->allocator());
  }
}

}  // namespace memweir::vulkan

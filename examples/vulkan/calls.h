// Memweir's C interface with exceptions, for the examples.
#pragma once

#include <memweir/memweir.h>
#include <vulkan/vulkan_core.h>

#include <stdexcept>
#include <string>

// Calls a function with these arguments, and gives its struct with the outputs.
#define CALL(name, ...)        \
  Call(MW_GetApi()->MW_##name, \
       MW_##name##_Args{.struct_size = MW_##name##_Args_STRUCT_SIZE, __VA_ARGS__})

template <typename Args>
Args Call(MW_Error* (*function)(Args*), Args args) {
  MW_Error* error = function(&args);
  if (error == nullptr) return args;
  MW_Error_Message_Args text{.struct_size = MW_Error_Message_Args_STRUCT_SIZE, .error = error};
  MW_GetApi()->MW_Error_Message(&text);
  const std::string message = text.message;
  MW_Error_Destroy_Args destroy{.struct_size = MW_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  MW_GetApi()->MW_Error_Destroy(&destroy);
  throw std::runtime_error(message);
}

inline VkDescriptorBufferInfo Describe(MW_Buffer* buffer) {
  MW_Region region{.struct_size = MW_Region_STRUCT_SIZE};
  const uint64_t size = CALL(Buffer_Info, .buffer = buffer, .region = &region).size;
  return {reinterpret_cast<VkBuffer>(region.object), region.object_offset, size};
}

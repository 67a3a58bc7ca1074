// Runs a compute shader over pooled buffers, three frames at a time, and checks every number.
//
// Each frame's input is freed as soon as its work is submitted. The pool watches the timeline
// semaphore, and gives those bytes to no later frame until the shader has read them.
#include <memweir/memweir.h>

#include <cstdlib>
#include <deque>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "calls.h"
#include "compute_queue.h"

namespace {

constexpr uint32_t kFrames = 48;
constexpr uint32_t kItems = 64 * 1024;
constexpr uint64_t kBytes = kItems * sizeof(uint32_t);
// Each frame's weights begin this much further on: 256 bytes, which suits every device.
constexpr uint32_t kWeightStep = 64;

struct Frame {
  uint32_t number;
  MW_Buffer* output;
};

uint32_t Input(uint32_t frame, uint32_t i) { return frame * 1000 + i; }
uint32_t Weight(uint32_t i) { return i % 251; }

MW_Buffer* Allocate(MW_Device* device, uint64_t size, MW_Visibility visibility) {
  const MW_Properties properties{.struct_size = MW_Properties_STRUCT_SIZE,
                                 .visibility = visibility};
  return CALL(Device_Allocate, .device = device, .size = size, .properties = &properties).buffer;
}

// The CPU cannot map this memory, so the pool stages the upload.
MW_Buffer* UploadWeights(MW_Device* device) {
  std::vector<uint32_t> weights(kItems + kFrames * kWeightStep);
  for (uint32_t i = 0; i < weights.size(); ++i) weights[i] = Weight(i);
  const uint64_t size = weights.size() * sizeof(uint32_t);
  MW_Buffer* buffer = Allocate(device, size, MW_Visibility_DEVICE_ONLY);
  CALL(Buffer_Upload, .buffer = buffer, .data = weights.data(), .size = size);
  return buffer;
}

MW_Buffer* WriteInput(MW_Device* device, uint32_t frame) {
  MW_Buffer* buffer = Allocate(device, kBytes, MW_Visibility_HOST_TO_DEVICE);
  auto* values = static_cast<uint32_t*>(CALL(Buffer_Map, .buffer = buffer).pointer);
  for (uint32_t i = 0; i < kItems; ++i) values[i] = Input(frame, i);
  CALL(Buffer_Unmap, .buffer = buffer);
  return buffer;
}

void CheckAndFree(const Frame& frame) {
  const auto* values = static_cast<uint32_t*>(CALL(Buffer_Map, .buffer = frame.output).pointer);
  for (uint32_t i = 0; i < kItems; ++i) {
    if (values[i] != Input(frame.number, i) * Weight(frame.number * kWeightStep + i) + i) {
      throw std::runtime_error("frame " + std::to_string(frame.number) + " has a wrong number");
    }
  }
  CALL(Buffer_Unmap, .buffer = frame.output);
  CALL(Buffer_Free, .buffer = frame.output);
}

void RunFrames(MW_Device* device, MW_Stream* stream, const char* shader_path) {
  const MW_Vulkan& vulkan = *CALL(Device_Info, .device = device).vulkan;
  if (!vulkan.timeline_semaphore) throw std::runtime_error("this needs timeline semaphores");
  auto* timeline = reinterpret_cast<VkSemaphore>(CALL(Stream_Query, .stream = stream).native);
  ComputeQueue queue(static_cast<VkDevice>(vulkan.device), static_cast<VkQueue>(vulkan.queue),
                     vulkan.queue_family, shader_path);
  MW_Buffer* weights = UploadWeights(device);

  std::deque<Frame> in_flight;
  const auto finish_oldest = [&] {
    queue.Wait(timeline, in_flight.front().number);
    CheckAndFree(in_flight.front());
    in_flight.pop_front();
  };
  for (uint32_t frame = 1; frame <= kFrames; ++frame) {
    if (in_flight.size() == kFramesInFlight) finish_oldest();
    MW_Buffer* input = WriteInput(device, frame);
    MW_Buffer* output = Allocate(device, kBytes, MW_Visibility_DEVICE_TO_HOST);
    MW_Buffer* crop = CALL(Buffer_Crop, .buffer = weights,
                           .offset = sizeof(uint32_t) * frame * kWeightStep, .size = kBytes)
                          .crop;
    queue.Submit({Describe(input), Describe(crop), Describe(output)}, kItems, timeline, frame);
    CALL(Stream_Submit, .stream = stream, .point = frame);
    CALL(Buffer_Free, .buffer = input, .stream = stream);
    CALL(Buffer_Free, .buffer = crop, .stream = stream);
    in_flight.push_back({frame, output});
  }
  CALL(Buffer_Free, .buffer = weights, .stream = stream);
  while (!in_flight.empty()) finish_oldest();
}

void Run(const char* shader_path) {
  MW_Device* device = CALL(Device_Open, .name = "vulkan:0").device;
  MW_Stream* stream = CALL(Stream_Create, .device = device).stream;
  RunFrames(device, stream, shader_path);

  const auto stats = CALL(Device_Stats, .device = device);
  std::cout << "All " << kFrames << " frames are right. Their " << stats.num_allocs
            << " buffers took " << CALL(Device_DriverStats, .device = device).maps
            << " allocations of the driver, and " << stats.peak_reserved_bytes / 1024
            << " KiB at most.\n";
  CALL(Stream_Destroy, .stream = stream);
  CALL(Device_Close, .device = device);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("give the path of scale_and_add.spv");
    Run(argv[1]);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "frames_in_flight: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

// Plans a small network, runs its shaders inside the planned memory, and checks every number.
//
// The need is known before the device is opened. Once the program is loaded, the pool's requested
// bytes are exactly that, and running it allocates nothing.
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <vector>

#include "calls.h"
#include "compute_queue.h"

namespace {

constexpr uint32_t kRows = 32;  // As in multiply_matrices.comp.
constexpr uint32_t kNarrow = 64;
constexpr uint32_t kWide = 192;

enum Shader : uint8_t { kAdd, kMultiply, kScaleAndAdd };
constexpr std::array kShaderFiles = {"add.spv", "multiply_matrices.spv", "scale_and_add.spv"};

enum Name : uint8_t {
  kX,
  kTotal,
  kUp,
  kDown,
  kWidened,
  kGated,
  kNarrowed,
  kResidual,
  kAgain,
  kMixed,
  kY,
  kNewTotal
};

struct Tensor {
  MW_BufferKind kind;
  uint32_t elements;
};
constexpr std::array<Tensor, kNewTotal + 1> kTensors = {{
    {MW_BufferKind_ARGUMENT, kRows* kNarrow},
    {MW_BufferKind_ARGUMENT, kRows* kWide},
    {MW_BufferKind_CONSTANT, kNarrow* kWide},
    {MW_BufferKind_CONSTANT, kWide* kNarrow},
    {MW_BufferKind_TEMPORARY, kRows* kWide},
    {MW_BufferKind_TEMPORARY, kRows* kWide},
    {MW_BufferKind_TEMPORARY, kRows* kNarrow},
    {MW_BufferKind_TEMPORARY, kRows* kNarrow},
    {MW_BufferKind_TEMPORARY, kRows* kWide},
    {MW_BufferKind_TEMPORARY, kRows* kWide},
    {MW_BufferKind_OUTPUT, kRows* kWide},
    {MW_BufferKind_OUTPUT, kRows* kWide},
}};

struct Step {
  Shader shader;
  Name left;
  Name right;
  Name result;
};
constexpr std::array<Step, 8> kSteps = {{
    {kMultiply, kX, kUp, kWidened},
    {kScaleAndAdd, kWidened, kWidened, kGated},
    {kMultiply, kGated, kDown, kNarrowed},
    {kAdd, kNarrowed, kX, kResidual},
    {kMultiply, kResidual, kUp, kAgain},
    {kScaleAndAdd, kAgain, kTotal, kMixed},
    {kAdd, kMixed, kMixed, kY},
    {kAdd, kTotal, kY, kNewTotal},  // In place: kTotal is donated.
}};

using Values = std::vector<uint32_t>;

void Require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

Values InitialValues(size_t tensor) {
  Values values(kTensors.at(tensor).elements);
  for (uint32_t i = 0; i < values.size(); ++i)
    values[i] = i * static_cast<uint32_t>(2 * tensor + 3) % 1009;
  return values;
}

// The same steps on the CPU, where every tensor has memory of its own.
std::vector<Values> ExpectedValues() {
  std::vector<Values> all(kTensors.size());
  for (size_t tensor = 0; tensor < all.size(); ++tensor) all[tensor] = InitialValues(tensor);
  for (const Step& step : kSteps) {
    const Values& left = all[step.left];
    const Values& right = all[step.right];
    Values& result = all[step.result];
    const size_t columns = result.size() / kRows;
    const size_t depth = left.size() / kRows;
    for (uint32_t i = 0; i < result.size(); ++i) {
      if (step.shader != kMultiply) {
        result[i] = step.shader == kAdd ? left[i] + right[i] : left[i] * right[i] + i;
        continue;
      }
      result[i] = 0;
      for (size_t k = 0; k < depth; ++k)
        result[i] += left[i / columns * depth + k] * right[k * columns + i % columns];
    }
  }
  return all;
}

// A tensor lives from the step that writes it to the last that reads it.
MW_Executable* Compile(uint64_t code_size) {
  std::array<MW_ProgramBuffer, kTensors.size()> buffers{};
  for (size_t i = 0; i < buffers.size(); ++i) {
    buffers[i] = {.struct_size = MW_ProgramBuffer_STRUCT_SIZE,
                  .kind = kTensors[i].kind,
                  .size = kTensors[i].elements * sizeof(uint32_t),
                  .alignment = 256};  // That suits every device's storage buffers.
  }
  int64_t now = 0;
  for (const Step& step : kSteps) {
    buffers[step.result].lower = now++;
    for (const Name used : {step.left, step.right, step.result}) buffers[used].upper = now;
  }
  buffers[kNewTotal].donor_is_set = true;
  buffers[kNewTotal].donor = kTotal;
  return CALL(Executable_Compile, .buffers = buffers.data(), .num_buffers = buffers.size(),
              .buffer_stride = sizeof(MW_ProgramBuffer), .code_size = code_size)
      .executable;
}

void RunSteps(MW_Device* device, const std::vector<MW_Buffer*>& tensors,
              const std::filesystem::path& shaders) {
  const MW_Vulkan& vulkan = *CALL(Device_Info, .device = device).vulkan;
  Require(vulkan.timeline_semaphore, "this needs timeline semaphores");
  MW_Stream* stream = CALL(Stream_Create, .device = device).stream;
  auto* timeline = reinterpret_cast<VkSemaphore>(CALL(Stream_Query, .stream = stream).native);
  const auto queue_for = [&](Shader shader) {
    return ComputeQueue(static_cast<VkDevice>(vulkan.device), static_cast<VkQueue>(vulkan.queue),
                        vulkan.queue_family, shaders / kShaderFiles.at(shader));
  };
  std::array queues = {queue_for(kAdd), queue_for(kMultiply), queue_for(kScaleAndAdd)};
  uint64_t point = 0;
  for (const Step& step : kSteps) {
    if (++point > kFramesInFlight) queues[0].Wait(timeline, point - kFramesInFlight);
    queues.at(step.shader)
        .Submit({Describe(tensors[step.left]), Describe(tensors[step.right]),
                 Describe(tensors[step.result])},
                kTensors[step.result].elements, timeline, point);
    CALL(Stream_Submit, .stream = stream, .point = point);
  }
  queues[0].Wait(timeline, point);
  CALL(Stream_Destroy, .stream = stream);
}

void Run(const std::filesystem::path& shaders) {
  uint64_t code_size = 0;
  for (const char* file : kShaderFiles) code_size += std::filesystem::file_size(shaders / file);
  MW_Executable* executable = Compile(code_size);
  const auto stats = CALL(Executable_GetCompiledMemoryStats, .executable = executable);
  const auto need = static_cast<uint64_t>(
      stats.generated_code_size_in_bytes + stats.argument_size_in_bytes +
      stats.output_size_in_bytes - stats.alias_size_in_bytes + stats.temp_size_in_bytes);
  std::array<uint64_t, kTensors.size()> homes{};
  std::array<uint64_t, kTensors.size()> offsets{};
  const auto info =
      CALL(Executable_Info, .executable = executable, .buffer_allocations = homes.data(),
           .buffer_offsets = offsets.data(), .buffer_capacity = homes.size());

  MW_Device* device = CALL(Device_Open, .name = "vulkan:0").device;
  Require(CALL(Executable_Load, .executable = executable, .device = device, .dry_run = true).fits,
          "it would not fit");
  std::vector<MW_Buffer*> allocations(info.num_allocations);
  CALL(Executable_Load, .executable = executable, .device = device,
       .allocations = allocations.data(), .num_allocations = allocations.size());
  std::vector<MW_Buffer*> tensors;
  uint64_t temporaries = 0;
  for (size_t i = 0; i < kTensors.size(); ++i) {
    const uint64_t size = kTensors[i].elements * sizeof(uint32_t);
    tensors.push_back(
        CALL(Buffer_Crop, .buffer = allocations[homes[i]], .offset = offsets[i], .size = size)
            .crop);
    if (kTensors[i].kind == MW_BufferKind_TEMPORARY) temporaries += size;
    if (i <= kDown)
      CALL(Buffer_Upload, .buffer = tensors[i], .data = InitialValues(i).data(), .size = size);
  }

  const auto loaded = CALL(Device_Stats, .device = device);
  RunSteps(device, tensors, shaders);
  Require(CALL(Device_Stats, .device = device).num_allocs == loaded.num_allocs,
          "running allocated");
  Require(loaded.requested_bytes == need - code_size, "the pool's figure is not the predicted one");
  const std::vector<Values> expected = ExpectedValues();
  for (const Name output : {kY, kNewTotal}) {
    Values values(kTensors[output].elements);
    CALL(Buffer_Download, .buffer = tensors[output], .data = values.data(),
         .size = values.size() * sizeof(uint32_t));
    Require(values == expected[output], "an output has a wrong number");
  }
  std::cout << "Both outputs are right. Temporaries of " << temporaries
            << " bytes took an arena of " << info.arena_bytes << ".\nPredicted: " << need
            << " bytes, of which " << code_size << " are shaders and " << need - code_size
            << " buffers. Requested: " << loaded.requested_bytes << ".\n";

  for (MW_Buffer* tensor : tensors) CALL(Buffer_Free, .buffer = tensor);
  for (MW_Buffer* allocation : allocations) CALL(Buffer_Free, .buffer = allocation);
  CALL(Executable_Destroy, .executable = executable);
  CALL(Device_Close, .device = device);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Require(argc == 2, "give the directory of the compiled shaders");
    Run(argv[1]);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "planned_steps: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

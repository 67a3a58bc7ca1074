#include "capi/frameworks/torch_hooks.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>

#include "capi/frameworks/calls.h"
#include "capi/frameworks/gpu_account.h"
#include "capi/frameworks/libtorch.h"

namespace memweir::frameworks {
namespace {

constinit GpuAccounts tensors("torch");
constinit GpuAccounts segments("torch-mempool");

struct BegunCapture {
  int device;
  MempoolId pool;
};
constinit thread_local std::optional<BegunCapture> last_capture;

// PyTorch is not compiled for per-thread default streams.
uint64_t ToNative(CUstream_st* stream) {
  return stream != nullptr ? reinterpret_cast<uintptr_t>(stream) : MW_CUDA_STREAM_LEGACY;
}

uint64_t ToAddress(void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

void* Allocate(GpuAccount& gpu, size_t size, CUstream_st* stream) {
  return reinterpret_cast<void*>(
      MW_CALL(Device_Allocate, .device = gpu.device(), .size = size, .account = gpu.account(),
              .native_stream = ToNative(stream), .capture_group = gpu.captures().GroupOf(stream))
          .address);
}

// False if no buffer of this GPU starts there.
bool RecordUse(const GpuAccount* gpu, void* pointer, CUstream_st* stream) {
  if (gpu == nullptr) return false;
  auto args = MW_ARGS(Buffer_RecordUse, .device = gpu->device(), .address = ToAddress(pointer),
                      .native_stream = ToNative(stream));
  const OwnedError error(MW_GetApi()->MW_Buffer_RecordUse(&args));
  if (error && CodeOf(error) != MW_Error_Code_NOT_FOUND) Throw(error);
  return !error;
}

void AnswerCacheInfo(void* /*allocator*/, int8_t device, size_t* largest_block) {
  *largest_block = tensors.Get(device).Room();
}

}  // namespace

extern "C" {

void* MW_Torch_Allocate(size_t size, int device, CUstream_st* stream) {
  if (size == 0) return nullptr;
  try {
    GpuAccount& gpu = tensors.Get(device);
    void* pointer = Allocate(gpu, size, stream);
    gpu.CountAllocation(size);
    return pointer;
  } catch (const CallFailed& failure) {
    if (failure.code() != MW_Error_Code_RESOURCE_EXHAUSTED) throw;
    // Trainers that look for the largest batch size match these words.
    ThrowTorchOutOfMemory((std::string("CUDA out of memory. ") + failure.what()).c_str());
  }
}

// The stream is that of the allocation, and may be gone by now. The pool knows it by identity.
void MW_Torch_Free(void* pointer, size_t size, int device, CUstream_st* /*stream*/) noexcept {
  GpuAccount* gpu = tensors.Find(device);
  if (gpu == nullptr || pointer == nullptr) return;
  if (MW_TRY(Buffer_Free, .device = gpu->device(), .address = ToAddress(pointer)) ==
      MW_Error_Code_OK) {
    gpu->CountFree(size);
  }
}

// It gets the pointer of any tensor, and no device. A miss is slow, so the last hit goes first.
void MW_Torch_RecordStream(void* pointer, CUstream_st* stream) {
  constinit static thread_local int last_hit = 0;
  if (pointer == nullptr || RecordUse(tensors.Find(last_hit), pointer, stream)) return;
  for (int device = 0; device < tensors.end(); ++device) {
    if (device != last_hit && RecordUse(tensors.Find(device), pointer, stream)) {
      last_hit = device;
      return;
    }
  }
}

// A failure is not thrown, as PyTorch calls this from destructors too. The next allocation has it.
void MW_Torch_EmptyCache() {
  for (int device = 0; device < tensors.end(); ++device) {
    if (const GpuAccount* gpu = tensors.Find(device)) MW_TRY(Device_Trim, .device = gpu->device());
  }
}

void MW_Torch_SetMemoryFraction(double fraction, int device) {
  tensors.Get(device).SetMemoryFraction(fraction);
}

// PyTorch's std::function is that of libstdc++. Without this hook, memweir.torch does not install.
#ifdef __GLIBCXX__
void MW_Torch_BeginCapture(int device, MempoolId pool, StreamFilter filter) {
  tensors.Get(device).captures().Begin(pool, std::move(filter));
  last_capture = BegunCapture{.device = device, .pool = pool};
}
#endif

void MW_Torch_EndCapture(int device, MempoolId pool) noexcept {
  last_capture.reset();
  if (GpuAccount* gpu = tensors.Find(device)) gpu->captures().End(pool);
}

void MW_Torch_AbandonCapture() noexcept {
  if (last_capture) MW_Torch_EndCapture(last_capture->device, last_capture->pool);
}

// On a null pointer PyTorch empties its cache, tries again, and then raises its own error.
void* MW_Torch_AllocateSegment(size_t size, int device, CUstream_st* stream) {
  if (size == 0) return nullptr;
  try {
    return Allocate(segments.Get(device), size, stream);
  } catch (const CallFailed& failure) {
    if (failure.code() != MW_Error_Code_RESOURCE_EXHAUSTED) throw;
    return nullptr;
  }
}

// PyTorch takes this for cudaFree, which waits for the whole device: work may still use a segment.
void MW_Torch_FreeSegment(void* pointer, size_t /*size*/, int device,
                          CUstream_st* /*stream*/) noexcept {
  const GpuAccount* gpu = segments.Find(device);
  if (gpu == nullptr) return;
  MW_TRY(Buffer_Free, .device = gpu->device(), .address = ToAddress(pointer),
         .after_all_work = true);
}

bool MW_Torch_ReadFigures(int device, TorchFigures* figures) noexcept {
  GpuAccount* gpu = tensors.Find(device);
  if (gpu == nullptr || figures == nullptr) return false;
  try {
    TorchFigures now = gpu->Figures();
    now.struct_size = std::min(figures->struct_size, sizeof now);
    std::memcpy(figures, &now, now.struct_size);
    return true;
  } catch (...) {
    return false;
  }
}

void MW_Torch_ResetPeaks(int device) noexcept {
  try {
    if (GpuAccount* gpu = tensors.Find(device)) gpu->ResetPeaks();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the pool's peaks then stay as they were.
  }
}

bool MW_Torch_AnswerCacheInfo() noexcept {
  try {
    return OverrideCacheInfo(AnswerCacheInfo);
  } catch (...) {
    return false;
  }
}

}  // extern "C"
}  // namespace memweir::frameworks

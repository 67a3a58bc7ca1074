// The stand-in finds races and early unmaps by itself: each case ends by asking it for violations.
#include "capi/frameworks/torch_hooks.h"

#include <algorithm>
#include <future>
#include <limits>
#include <thread>
#include <vector>

#include "tests/cuda/stand_in/stand_in.h"
#include "tests/frameworks/pluggable_allocator.h"
#include "tests/support/catch.h"
#include "tests/support/objects.h"

namespace memweir::test {
namespace {

using frameworks::TorchFigures;
using MempoolId = PluggableAllocator::MempoolId;

constexpr uint64_t kSize = 8 * kMiB;
constexpr CUstream_st* kDefaultStream = nullptr;

CUdeviceptr Address(void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

bool Overlap(void* a, void* b) {
  return Address(a) < Address(b) + kSize && Address(b) < Address(a) + kSize;
}

void Use(void* tensor, CUstream stream) { StandInLaunch(stream, Address(tensor), kSize); }

TorchFigures Figures(int gpu = 0) {
  TorchFigures figures = {.struct_size = sizeof figures};
  frameworks::MW_Torch_ReadFigures(gpu, &figures);
  return figures;
}

std::string FailureOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

bool Has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

// The hooks and the shared pool last as long as the process, so each case leaves them empty.
struct Torch : PluggableAllocator {
  Torch() : PluggableAllocator(RTLD_DEFAULT) {
    UseGpu(0);
    side = NewStream();
    other = NewStream();
  }

  ~Torch() {
    StandInFinishAll();
    pool.SetBudget(MW_NO_LIMIT);
    cuStreamDestroy(side);
    cuStreamDestroy(other);
    reset();
    CHECK(std::string(StandInTakeViolations()) == "");
    CHECK(Figures().live_bytes == 0);
    CHECK(Figures().captures == 0);
    pool.Trim();
    CHECK(pool.Stats().reserved_bytes == 0);
  }

  static CUstream NewStream() {
    CUstream stream = nullptr;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    return stream;
  }

  void* New(CUstream stream) const { return allocate(kSize, 0, stream); }
  void Delete(void* tensor, CUstream stream) const { free(tensor, kSize, 0, stream); }

  // Makes a tensor, puts work on it and frees it, and gives the address that it had.
  void* Temporary(CUstream stream) const {
    void* tensor = New(stream);
    Use(tensor, stream);
    Delete(tensor, stream);
    return tensor;
  }

  // In the order of CUDAGraph::capture_begin and capture_end.
  CUgraphExec Capture(MempoolId id, const std::function<void()>& body) const {
    begin_allocate_to_pool(0, id, [this](CUstream stream) { return stream == side; });
    REQUIRE(cuStreamBeginCapture(side, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
    body();
    CUgraph graph = nullptr;
    const CUresult ended = cuStreamEndCapture(side, &graph);
    end_allocate_to_pool(0, id);
    REQUIRE(ended == CUDA_SUCCESS);
    CUgraphExec executable = nullptr;
    cuGraphInstantiateWithFlags(&executable, graph, 0);
    cuGraphDestroy(graph);
    return executable;
  }

  Device pool = Device::Shared("cuda:0", {"park_timeout_ms=20"});
  CUstream side = nullptr;
  CUstream other = nullptr;
};

TEST_CASE_METHOD(Torch, "Tensors and segments have their own accounts in the shared pool") {
  void* tensor = allocate(1000, 0, kDefaultStream);
  void* segment = allocate_segment(2 * kMiB, 0, kDefaultStream);
  CHECK(pool.Holders() == std::vector<std::string>{"torch-mempool||2097152|1", "torch||1000|1"});
  free(tensor, 1000, 0, kDefaultStream);
  free_segment(segment, 2 * kMiB, 0, kDefaultStream);
  CHECK(pool.Holders().empty());
}

TEST_CASE_METHOD(Torch, "Empty tensors and pointers that are not ours change nothing") {
  void* tensor = New(side);
  const std::string before = pool.State();
  int on_the_host = 0;
  CHECK(allocate(0, 0, side) == nullptr);
  for (void* pointer : {static_cast<void*>(nullptr), static_cast<void*>(&on_the_host),
                        static_cast<void*>(static_cast<char*>(tensor) + 256)}) {
    record_stream(pointer, other);
    free(pointer, 4, 0, side);
    free_segment(pointer, 4, 0, side);
  }
  free(tensor, kSize, -1, side);
  CHECK(pool.State() == before);
  CHECK(Figures().live_bytes == kSize);
  Delete(tensor, side);
}

TEST_CASE_METHOD(Torch, "A GPU that does not exist is named in the error") {
  CHECK(Has(FailureOf([&] { allocate(1, 7, side); }), "cuda:7"));
  CHECK(Has(FailureOf([&] { allocate_segment(1, 7, side); }), "cuda:7"));
  CHECK(Has(FailureOf([&] { allocate(1, -1, side); }), "-1 is not the ordinal"));
  TorchFigures figures = {.struct_size = sizeof figures};
  CHECK_FALSE(frameworks::MW_Torch_ReadFigures(7, &figures));
}

TEST_CASE_METHOD(Torch, "A stream reuses its own memory at once, and asks only who it is") {
  CUstream stream = GENERATE(false, true) ? side : kDefaultStream;
  void* first = Temporary(stream);
  StandInResetCalls();
  CHECK(Temporary(stream) == first);
  CHECK(StandInCalls(nullptr) == StandInCalls("cuStreamGetId") +
                                     StandInCalls("cuStreamIsCapturing") +
                                     StandInCalls("cuStreamGetCaptureInfo"));
}

TEST_CASE_METHOD(Torch, "A recorded stream's work is not overwritten, on whichever GPU") {
  const int gpu = GENERATE(0, 1, 0);
  UseGpu(gpu);
  CUstream user = NewStream();
  void* tensor = allocate(kSize, gpu, kDefaultStream);
  record_stream(tensor, user);
  Use(tensor, user);
  free(tensor, kSize, gpu, kDefaultStream);
  CHECK(Figures(gpu).live_bytes == 0);
  CHECK(Figures(gpu).active_bytes == kSize);

  void* next = allocate(kSize, gpu, kDefaultStream);
  Use(next, kDefaultStream);
  free(next, kSize, gpu, kDefaultStream);
  cuStreamDestroy(user);
  UseGpu(0);
}

TEST_CASE_METHOD(Torch, "The default stream is the tensor's GPU's, whatever context is current") {
  UseGpu(1);
  void* busy = allocate(kSize, 1, kDefaultStream);
  Use(busy, kDefaultStream);
  free(busy, kSize, 1, kDefaultStream);
  UseGpu(0);
  const auto again = [&] {
    void* tensor = allocate(kSize, 1, kDefaultStream);
    free(tensor, kSize, 1, kDefaultStream);
    return tensor;
  };
  CHECK(again() == busy);
  CHECK(std::async(std::launch::async, again).get() == busy);
}

TEST_CASE_METHOD(Torch, "A new stream with a dead stream's handle does not inherit its memory") {
  CUstream dead = NewStream();
  void* outlives = New(dead);
  Use(outlives, dead);
  Temporary(dead);
  cuStreamDestroy(dead);
  CUstream reborn = NewStream();
  REQUIRE(reborn == dead);

  Delete(outlives, dead);
  const std::vector<void*> tensors = {New(reborn), New(reborn)};
  for (void* tensor : tensors) Use(tensor, reborn);
  for (void* tensor : tensors) Delete(tensor, reborn);
  cuStreamDestroy(reborn);
}

TEST_CASE_METHOD(Torch, "Out of memory is thrown with its cause, and the next request is served") {
  const uint64_t total = pool.Stats().device_total_bytes;
  const uint64_t failures = Figures().num_oom;
  const std::string message = FailureOf([&] { allocate(2 * total, 0, side); });
  CHECK(message.starts_with("CUDA out of memory. "));
  CHECK(Has(message, "exhaustion"));
  CHECK(Figures().num_oom == failures + 1);
  CHECK(allocate_segment(2 * total, 0, side) == nullptr);
  Temporary(side);
}

TEST_CASE_METHOD(Torch, "A fault of the driver is not passed off as a lack of memory") {
  // The second try is for a page that cannot be exported.
  StandInFail("cuMemCreate", 0, 2, CUDA_ERROR_NOT_PERMITTED);
  const std::string message = FailureOf([&] { New(side); });
  StandInFail("cuMemCreate", 0, 0, CUDA_SUCCESS);
  CHECK(Has(message, "cuMemCreate"));
  CHECK_FALSE(Has(message, "out of memory"));
}

TEST_CASE_METHOD(Torch, "The memory fraction limits PyTorch and nobody else") {
  const auto total = static_cast<double>(pool.Stats().device_total_bytes);
  memory_fraction(1.5 * kSize / total, 0);
  void* tensor = New(side);
  CHECK(Has(FailureOf([&] { New(side); }), "the account 'torch'"));
  CHECK(pool.TryAllocate(4 * kSize).ok());
  for (const double bad : {-0.1, 1.1, std::numeric_limits<double>::quiet_NaN()}) {
    CHECK(Has(FailureOf([&] { memory_fraction(bad, 0); }), "not from 0 to 1"));
  }
  memory_fraction(1, 0);
  Temporary(side);
  Delete(tensor, side);
}

TEST_CASE_METHOD(Torch, "PyTorch's peaks have a reset of their own") {
  void* kept = New(side);
  frameworks::MW_Torch_ResetPeaks(0);
  Temporary(side);
  MW_CALL(Device_ResetPeakStats, .device = pool);
  CHECK(Figures().peak_live_bytes == 2 * kSize);
  CHECK(Figures().peak_active_bytes == 2 * kSize);

  const uint64_t pools_peak = pool.Stats().peak_reserved_bytes;
  StandInFinishAll();
  reset();
  frameworks::MW_Torch_ResetPeaks(0);
  CHECK(Figures().peak_live_bytes == kSize);
  CHECK(Figures().peak_reserved_bytes < pools_peak);
  CHECK(pool.Stats().peak_reserved_bytes == pools_peak);
  Delete(kept, side);
}

TEST_CASE_METHOD(Torch, "A segment is not reused before all work on the GPU has finished") {
  void* segment = allocate_segment(kSize, 0, side);
  Use(segment, other);
  free_segment(segment, kSize, 0, side);
  reset();
  Temporary(side);
}

TEST_CASE_METHOD(Torch, "Frees and pressure during a capture leave it valid") {
  void* marked = New(other);
  Use(marked, other);
  Temporary(kDefaultStream);
  CUgraphExec graph = Capture({1, 0}, [&] {
    Temporary(side);
    record_stream(marked, side);
    Delete(marked, other);
    pool.SetBudget(pool.Stats().reserved_bytes);
    CHECK(Has(FailureOf([&] { allocate(pool.Stats().reserved_bytes, 0, other); }),
              "CUDA out of memory"));
    reset();
  });
  cuGraphExecDestroy(graph);
}

TEST_CASE_METHOD(Torch, "A capture that has not allocated yet is left valid too") {
  Temporary(kDefaultStream);
  StandInFinishAll();
  cuGraphExecDestroy(Capture({1, 0}, [&] {
    Temporary(other);
    reset();
  }));
}

TEST_CASE_METHOD(Torch, "A graph's temporaries are its own until it is destroyed") {
  void* captured = nullptr;
  CUgraphExec graph = Capture({1, 0}, [&] {
    captured = Temporary(side);
    CHECK(Temporary(side) == captured);
  });
  reset();
  CHECK(cuGraphLaunch(graph, other) == CUDA_SUCCESS);
  CHECK_FALSE(Overlap(Temporary(side), captured));
  cuGraphExecDestroy(graph);
}

TEST_CASE_METHOD(Torch, "Graphs share memory only if they share a mempool") {
  std::vector<void*> temporaries;
  std::vector<CUgraphExec> graphs;
  for (const MempoolId& id : {MempoolId{0, 5}, MempoolId{5, 0}, MempoolId{0, 5}}) {
    graphs.push_back(Capture(id, [&] { temporaries.push_back(Temporary(side)); }));
  }
  CHECK_FALSE(Overlap(temporaries[1], temporaries[0]));
  CHECK(temporaries[2] == temporaries[0]);
  std::ranges::for_each(graphs, cuGraphExecDestroy);
}

TEST_CASE_METHOD(Torch, "A capture whose end is not reported can be abandoned, once") {
  const auto state = std::make_shared<int>();
  begin_allocate_to_pool(0, {8, 0}, [](CUstream) { return false; });
  begin_allocate_to_pool(0, {9, 0}, [state](CUstream) { return false; });
  frameworks::MW_Torch_AbandonCapture();
  frameworks::MW_Torch_AbandonCapture();
  end_allocate_to_pool(0, {9, 0});
  CHECK(state.use_count() == 1);
  CHECK(Figures().captures == 1);
  end_allocate_to_pool(0, {8, 0});
  Temporary(side);
}

TEST_CASE_METHOD(Torch, "Without PyTorch in the process, nothing is overridden") {
  CHECK_FALSE(frameworks::MW_Torch_AnswerCacheInfo());
}

TEST_CASE_METHOD(Torch, "Threads allocate while captures begin and end", "[threads]") {
  const uint64_t before = Figures().total_bytes;
  constexpr uint64_t kRounds = 200;
  std::vector<std::jthread> threads;
  for (CUstream stream : {kDefaultStream, side, other}) {
    threads.emplace_back([this, stream] {
      UseGpu(0);
      for (uint64_t round = 0; round < kRounds; ++round) {
        void* tensor = allocate(kMiB, 0, stream);
        record_stream(tensor, side);
        free(tensor, kMiB, 0, stream);
      }
    });
  }
  for (uint64_t round = 1; round <= kRounds; ++round) {
    begin_allocate_to_pool(0, {round, 0}, [](CUstream) { return false; });
    frameworks::MW_Torch_ResetPeaks(0);
    end_allocate_to_pool(0, {round, 0});
  }
  threads.clear();
  CHECK(Figures().total_bytes == before + 3 * kRounds * kMiB);
}

}  // namespace
}  // namespace memweir::test

#include "tests/stress/client.h"

#include <algorithm>

namespace memweir::stress {

std::span<const Client::Action> Client::Actions() {
  // The weights add up to 256, so that a fuzzer chooses with one byte.
  static constexpr std::array kActions = std::to_array<Action>({
      {&Client::Allocate, 76},
      {&Client::Free, 69},
      {&Client::Submit, 18},
      {&Client::Advance, 18},
      {&Client::RecordUse, 8},
      {&Client::Share, 8},
      {&Client::Post, 8},
      {&Client::Transfer, 6},
      {&Client::Wrap, 3},
      {&Client::CreateStream, 3},
      {&Client::DestroyStream, 2},
      {&Client::CreateAccount, 3},
      {&Client::UseAccount, 5},
      {&Client::UseHeaps, 3},
      {&Client::AddHook, 2},
      {&Client::RemoveHook, 2},
      {&Client::Measure, 2},
      {&Client::Manage, 4},
      {&Client::ReadFigures, 2},
      {&Client::Explain, 2},
      {&Client::RunProgram, 1},
      {&Client::UseSharedDevice, 1},
      {&Client::UseStaleHandles, 2},
      {&Client::Record, 1},
      {&Client::Defragment, 1},
      {&Client::Resize, 3},
      {&Client::SleepAndWake, 2},
      {&Client::HandOver, 1},
  });
  return kActions;
}

size_t Client::ActionCount() { return Actions().size(); }

void Client::Act(size_t action) { (this->*Actions()[action].run)(); }

void Client::ActAtRandom() {
  size_t action = 0;
  for (uint64_t pick = choices_.Below(256); pick >= Actions()[action].weight; ++action) {
    pick -= Actions()[action].weight;
  }
  Act(action);
}

void Client::InjectFault() {
  if (subject_.kind.starts_with("own") && choices_.OneIn(2)) {
    FaultyBackend::FailNext(choices_.Of({MW_Error_Code_RESOURCE_EXHAUSTED, MW_Error_Code_UNKNOWN}));
  } else {
    const uint64_t skip = choices_.Below(choices_.Of<uint64_t>({4, 256}));
    heap::Refuse(skip, choices_.Of<uint64_t>({1, 2, 16}));
  }
}

void Client::Manage() {
  MW_Device* device = subject_.device;
  if (choices_.OneIn(3)) {
    // Always finite, since real memory may be behind it.
    const uint64_t budget = choices_.OneIn(8) ? 4 * AnySize() : 256 * test::kMiB;
    ATTEMPT(kOk, Device_SetBudget, .device = device, .budget_bytes = budget);
  } else if (choices_.OneIn(4)) {
    ATTEMPT(kOk, Device_ResetPeakStats, .device = device);
    if (ATTEMPT(kOk, Device_AnnounceCapture, .device = device)) {
      OBSERVE(Device_AnnounceCapture, .device = device, .ended = true);
    }
  } else {
    const uint64_t keep = choices_.OneIn(2) ? 4 * AnySize() : 0;
    ATTEMPT(kOk, Device_Trim, .device = device, .keep_bytes = keep, .idle_only = choices_.OneIn(4));
  }
}

void Client::ReadFigures() {
  MW_Device* device = subject_.device;
  subject_.CheckIdentities();
  ATTEMPT(kOk, Device_Stats, .device = device, .counters_only = choices_.OneIn(2));
  ATTEMPT(kOk, Device_MemoryStats, .device = device);
  ATTEMPT(kOk, Device_Residency, .device = device, .counters_only = choices_.OneIn(2));
  ATTEMPT(kOk, Device_Accounting, .device = device);
  ATTEMPT(kOk, Device_DriverStats, .device = device);
  ATTEMPT(kOk, Device_Info, .device = device);
  const auto counts = ATTEMPT(kOk, Device_Counts, .device = device);
  EXPECT(!counts || counts->region_bytes <= counts->block_bytes);

  const auto visit = [](void* /*context*/, const MW_DriverHeap* heap) {
    EXPECT(heap->largest_free_bytes <= heap->cached_bytes);
    EXPECT(heap->cached_bytes <= heap->reserved_bytes);
  };
  ATTEMPT(kOk, Device_DriverHeaps, .device = device, .visitor = visit);
  const auto config = ATTEMPT(kOk, Device_DefaultConfig, .name = "sim", .is_private = true);
  EXPECT(!config || config->budget_bytes == MW_NO_LIMIT);

  const uint64_t size = AnySize();
  ATTEMPT(kOk | kFull | kOutOfRange, Device_Conform, .device = device, .size = size,
          .strict = true);
  const auto fit = ATTEMPT(kOk, Device_Conform, .device = device, .size = size);
  if (!fit) return;
  EXPECT(fit->conformed_size >= size);
  EXPECT(OBSERVE(Device_Conform, .device = device, .size = fit->conformed_size).conformed_size ==
         fit->conformed_size);
}

void Client::Explain() {
  MW_Device* device = subject_.device;
  std::array<char, MW_FAILURE_REPORT_JSON_SIZE> json{};
  if (ATTEMPT(kOk, Device_FailureReport, .device = device, .json = json.data(),
              .json_capacity = json.size())) {
    EXPECT(std::string_view(json.data()).ends_with('}'));
  }
  if (const auto last = ATTEMPT(kOk, Device_LastOutOfMemory, .device = device)) {
    const test::Error error(last->error);
    EXPECT(error.ok() || Examine(error.get()) == MW_Error_Code_RESOURCE_EXHAUSTED);
  }
  uint64_t previous = UINT64_MAX;
  const auto visit = [](void* context, const MW_Holder* holder) {
    EXPECT(holder->num_buffers != 0);
    EXPECT(holder->requested_bytes <=
           std::exchange(*static_cast<uint64_t*>(context), holder->requested_bytes));
  };
  ATTEMPT(kOk, Device_Holders, .device = device, .visitor = visit, .user_context = &previous);
}

void Client::Record() {
  MW_Device* device = subject_.device;
  const auto stack = [](void* /*context*/, MW_Frame* frames, size_t /*capacity*/) -> size_t {
    static constinit thread_local uint64_t line = 0;
    *frames = {.file = "client.cc", .function = "Record", .line = ++line % 16};
    return 1;
  };
  const auto recording =
      ATTEMPT(kOk, Device_Record, .device = device, .stop = choices_.OneIn(2),
              .max_events = 1 + choices_.Below(64), .stack = choices_.OneIn(2) ? +stack : nullptr,
              .user_context = subject_.Context(), .release = Subject::Released);
  if (recording && !recording->stop) ++subject_.contexts;
  has_recorded_ = true;

  const auto keep_last = [](void* context, const void* bytes, size_t size) {
    if (size != 0) *static_cast<char*>(context) = static_cast<const char*>(bytes)[size - 1];
    return true;
  };
  char last = 0;
  if (choices_.OneIn(4) &&
      ATTEMPT(kOk, Device_Snapshot, .device = device, .write = keep_last, .user_context = &last)) {
    EXPECT(last == '.');  // A pickle's end.
  }
}

void Client::UseSharedDevice() {
  const auto parsed = ATTEMPT(kOk, Size_Parse, .text = "1.50000000000000000 GiB");
  EXPECT(!parsed || parsed->bytes == 1536 * test::kMiB);
  const auto opened = ATTEMPT(kOk, Device_Open, .name = "sim-blocks");
  if (!opened) return;
  if (!streams_.empty()) {
    ATTEMPT(kInvalid, Device_Allocate, .device = opened->device, .size = 1,
            .stream = streams_[0]->handle);
  }
  ATTEMPT(kNotNow, Device_Destroy, .device = opened->device);
  EXPECT(ATTEMPT(kOk, Device_Close, .device = opened->device));
}

void Client::UseStaleHandles() {
  if (MW_Buffer* buffer = ended_buffers_.Any(choices_)) {
    ATTEMPT(kInvalid, Buffer_Free, .buffer = buffer);
    ATTEMPT(kInvalid, Buffer_Retain, .buffer = buffer);
    ATTEMPT(kInvalid, Buffer_Map, .buffer = buffer);
  }
  ATTEMPT(kInvalid, Stream_Submit, .stream = ended_streams_.Any(choices_));
  ATTEMPT(kInvalid, Account_Stats, .account = ended_accounts_.Any(choices_));
  ATTEMPT(kInvalid, Heap_Stats, .heap = ended_heaps_.Any(choices_));
  ATTEMPT(kInvalid, Hook_Remove, .hook = ended_hooks_.Any(choices_));
  ATTEMPT(kInvalid, Measurement_Read, .measurement = ended_measurements_.Any(choices_));
  ATTEMPT(kInvalid, Executable_Info, .executable = ended_executables_.Any(choices_));
  ATTEMPT(kNotFound, Buffer_Free, .device = subject_.device, .address = 1 + (2 * AnySize()));
}

void Client::FinishWork() {
  for (const auto& streams : {streams_, draining_}) {
    for (const auto& stream : streams) {
      stream->finished = stream->submitted.load();
      if (!stream->is_drivers) ATTEMPT(kOk | kInvalid, Stream_Advance, .stream = stream->handle);
    }
  }
  draining_.clear();
}

void Client::Finish() {
  // Otherwise these end with the pool.
  if (subject_.device != nullptr) {
    if (has_recorded_) OBSERVE(Device_Record, .device = subject_.device, .stop = true);
    while (!hooks_.empty()) RemoveHook();
    while (measurement_ != nullptr) Measure();
  }
  Collect();
  while (!references_.empty()) Free();
  for (; !accounts_.empty(); accounts_.pop_back()) {
    EXPECT(ATTEMPT(kOk, Account_Close, .account = accounts_.back()->handle));
  }
  for (; !heaps_.empty(); heaps_.pop_back()) {
    EXPECT(ATTEMPT(kOk, Heap_Close, .heap = heaps_.back()->handle));
  }
  while (!streams_.empty()) DestroyStream();
  FinishWork();
}

void Client::DestroyDevice() {
  Collect();
  FinishWork();
  const auto exported = [&] { return std::ranges::any_of(references_, &Reference::exported); };
  if (exported()) ATTEMPT(kNotNow, Device_Destroy, .device = subject_.device);
  while (exported()) Free();
  auto ended = ATTEMPT(kOk, Device_Destroy, .device = subject_.device);
  if (!ended) ended = OBSERVE(Device_Destroy, .device = subject_.device);
  EXPECT(ended->live_buffers == subject_.live_buffers && ended->live_bytes == subject_.requested);

  ATTEMPT(kInvalid, Device_Stats, .device = subject_.device);
  for (const Reference& gone : references_) ATTEMPT(kInvalid, Buffer_Free, .buffer = gone.handle);
  for (const auto& gone : streams_) ATTEMPT(kInvalid, Stream_Query, .stream = gone->handle);
  for (const auto& gone : accounts_) ATTEMPT(kInvalid, Account_Close, .account = gone->handle);
  for (const auto& gone : heaps_) ATTEMPT(kInvalid, Heap_Close, .heap = gone->handle);
}

}  // namespace memweir::stress

#include <algorithm>

#include "tests/stress/client.h"
#include "tests/stress/random_program.h"

namespace memweir::stress {
namespace {

// A stream's context, which its release deletes.
struct Watch {
  std::shared_ptr<const Timeline> timeline;
  void* subjects_context;

  static uint64_t Wait(void* context, uint64_t /*point*/, uint64_t /*timeout_ns*/) {
    return static_cast<Watch*>(context)->timeline->finished;
  }
  static void Release(void* context) {
    const std::unique_ptr<Watch> watch(static_cast<Watch*>(context));
    Subject::Released(watch->subjects_context);
  }
};

bool TakeSomeRecords(void* /*context*/, const MW_LogRecord* record) {
  EXPECT(record->operation[0] != '\0' && record->failure != nullptr);
  return record->size % 3 != 0;
}

}  // namespace

void Client::CreateStream() {
  if (streams_.size() >= 3) DestroyStream();
  const auto timeline = std::make_shared<Timeline>();
  const bool watched = choices_.OneIn(2);
  auto watch = std::make_unique<Watch>(Watch{timeline, subject_.Context()});
  const auto made = ATTEMPT(kOk, Stream_Create, .device = subject_.device,
                            .wait = watched ? Watch::Wait : nullptr, .user_context = watch.get(),
                            .release = Watch::Release, .in_order = choices_.OneIn(2));
  if (!made) return;
  EXPECT(watch.release() == made->user_context);
  ++subject_.contexts;
  timeline->handle = made->stream;
  timeline->in_order = made->in_order && subject_.has_regions();
  timeline->is_drivers = subject_.is_cuda() && !watched;
  streams_.push_back(timeline);
}

void Client::DestroyStream() {
  if (streams_.empty()) return;
  const auto stream = TakeAny(streams_);
  const bool work_finished = draining_.size() >= 3 || choices_.OneIn(2);
  if (work_finished) stream->finished = stream->submitted.load();
  if (!ATTEMPT(kOk, Stream_Destroy, .stream = stream->handle, .work_finished = work_finished)) {
    streams_.push_back(stream);
    return;
  }
  ended_streams_.Add(stream->handle);
  if (!work_finished) draining_.push_back(stream);
}

void Client::Submit() {
  const auto stream = AnyOrNone(streams_);
  if (!stream || stream->is_drivers) return;
  const uint64_t next = stream->submitted + 1;
  const uint64_t point = choices_.OneIn(4) ? next + choices_.Below(3) : 0;
  const auto submitted = ATTEMPT(kOk, Stream_Submit, .stream = stream->handle, .point = point);
  if (!submitted) return;
  EXPECT(submitted->submitted == std::max(next, point));
  stream->submitted = submitted->submitted;
}

void Client::Advance() {
  if (!draining_.empty() && choices_.OneIn(4)) {
    const auto stream = TakeAny(draining_);
    stream->finished = stream->submitted.load();
    // It is stale if the pool has asked, and found it finished.
    ATTEMPT(kOk | kInvalid, Stream_Advance, .stream = stream->handle);
    return;
  }
  const auto stream = AnyOrNone(streams_);
  if (!stream) return;
  if (stream->finished < stream->submitted) {
    stream->finished = stream->submitted - choices_.Below(stream->submitted - stream->finished);
    if (!choices_.OneIn(4))
      ATTEMPT(kOk, Stream_Advance, .stream = stream->handle, .point = stream->finished);
  }
  const auto progress = ATTEMPT(kOk, Stream_Query, .stream = stream->handle);
  if (!progress || stream->is_drivers) return;
  EXPECT(progress->submitted == stream->submitted && progress->completed <= stream->finished);
}

void Client::RecordUse() {
  const Reference reference = AnyOrNone(references_);
  const auto stream = AnyOrNone(streams_);
  if (reference.handle == nullptr || !stream) return;
  const bool wait = choices_.OneIn(4);
  auto& users = reference.memory->users;
  if (ATTEMPT(wait ? kOk | kNotNow : kOk, Buffer_RecordUse, .buffer = reference.handle,
              .stream = stream->handle, .wait = wait) &&
      std::ranges::find(users, stream) == users.end()) {
    users.push_back(stream);
  }
}

void Client::CreateAccount() {
  if (accounts_.size() >= 4) return;
  static constinit std::atomic<uint64_t> names{0};
  const std::string name = "account " + std::to_string(++names);
  auto parent = AnyOrNone(accounts_);
  const uint64_t reserve = choices_.OneIn(4) ? AnySize() : 0;
  const auto made = ATTEMPT(reserve != 0 ? kOk | kFull : kOk, Account_Create,
                            .device = subject_.device, .parent = parent ? parent->handle : nullptr,
                            .name = name.c_str(), .limit_bytes = reserve + (4 * AnySize()),
                            .limit_is_set = choices_.OneIn(4), .reserve_bytes = reserve);
  if (made)
    accounts_.push_back(std::make_shared<Account>(Account{made->account, std::move(parent)}));
}

void Client::UseAccount() {
  if (accounts_.empty()) return;
  const auto place = accounts_.begin() + static_cast<ptrdiff_t>(choices_.Below(accounts_.size()));
  MW_Account* handle = (*place)->handle;
  const auto stats = ATTEMPT(kOk, Account_Stats, .account = handle);
  if (!stats) return;
  EXPECT(stats->requested_bytes == (*place)->requested);
  EXPECT(stats->requested_bytes <= stats->active_bytes);
  if (choices_.OneIn(2)) {
    const uint64_t limit = choices_.OneIn(4) ? AnySize() : MW_NO_LIMIT;
    ATTEMPT(limit < stats->reserve_bytes ? kInvalid : kOk, Account_SetLimit, .account = handle,
            .limit_bytes = limit);
  } else if (ATTEMPT(place->use_count() == 1 ? kOk : kNotNow, Account_Close, .account = handle)) {
    ended_accounts_.Add(handle);
    accounts_.erase(place);
  }
}

void Client::UseHeaps() {
  const auto visit = [](void* /*context*/, const MW_Heap_Stats_Args* heap) {
    EXPECT(heap->requested_bytes <= heap->active_bytes &&
           heap->active_bytes <= heap->reserved_bytes);
  };
  ATTEMPT(kOk, Device_Heaps, .device = subject_.device, .visitor = visit);
  if (heaps_.size() < 2 && choices_.OneIn(2)) {
    static constinit std::atomic<uint64_t> names{0};
    const std::string name = "a heap with a long name, " + std::to_string(++names);
    const bool async = OBSERVE(Device_Info, .device = subject_.device).mode == MW_PoolMode_ASYNC;
    const auto made =
        ATTEMPT(async ? kNotNow : kOk, Heap_Create, .device = subject_.device, .name = name.c_str(),
                .shareable = subject_.is_host() && subject_.has_pages() && choices_.OneIn(2));
    if (made) heaps_.push_back(std::make_shared<Heap>(Heap{made->heap}));
    return;
  }
  if (heaps_.empty()) return;
  const auto place = heaps_.begin() + static_cast<ptrdiff_t>(choices_.Below(heaps_.size()));
  MW_Heap* handle = (*place)->handle;
  EXPECT(OBSERVE(Heap_Stats, .heap = handle).requested_bytes == (*place)->requested);
  ATTEMPT(kOk, Heap_Stats, .heap = handle);
  if (ATTEMPT(place->use_count() == 1 ? kOk : kNotNow, Heap_Close, .heap = handle)) {
    ended_heaps_.Add(handle);
    heaps_.erase(place);
  }
}

void Client::AddHook() {
  if (hooks_.size() >= 2) return;
  const auto handle = [](void* context, const MW_Error* error, uint32_t retries) {
    EXPECT(Examine(error) == MW_Error_Code_RESOURCE_EXHAUSTED && retries < MW_MAX_FAILURE_RETRIES);
    FreeSomething(context);
    return retries == 0;
  };
  if (choices_.OneIn(2)) {
    const auto added =
        ATTEMPT(kOk, Device_AddLogSink, .device = subject_.device, .sink = TakeSomeRecords,
                .user_context = subject_.Context(), .release = Subject::Released);
    if (!added) return;
    hooks_.push_back(added->hook);
  } else {
    const auto added =
        ATTEMPT(kOk, Device_AddFailureHandler, .device = subject_.device, .handler = handle,
                .user_context = subject_.Context(), .release = Subject::Released);
    if (!added) return;
    hooks_.push_back(added->hook);
  }
  ++subject_.contexts;
}

void Client::RemoveHook() {
  if (hooks_.empty() || !ATTEMPT(kOk, Hook_Remove, .hook = hooks_.back())) return;
  ended_hooks_.Add(hooks_.back());
  hooks_.pop_back();
}

void Client::Measure() {
  if (measurement_ == nullptr) {
    const auto started = ATTEMPT(kOk, Measurement_Start, .device = subject_.device);
    if (started) measurement_ = started->measurement;
    return;
  }
  const auto read =
      ATTEMPT(kOk, Measurement_Read, .measurement = measurement_, .end = !choices_.OneIn(2));
  if (!read) return;
  EXPECT(std::max(read->start_requested_bytes, read->requested_bytes) <=
         read->peak_requested_bytes);
  EXPECT(read->peak_requested_bytes <= read->peak_active_bytes);
  EXPECT(read->peak_active_bytes <= read->peak_reserved_bytes);
  if (read->end) ended_measurements_.Add(std::exchange(measurement_, nullptr));
}

void Client::RunProgram() {
  const RandomProgram program(choices_, 8, false);
  const auto compiled = ATTEMPT(kOk, Executable_Compile, .buffers = program.buffers.data(),
                                .num_buffers = program.buffers.size(),
                                .buffer_stride = sizeof(MW_ProgramBuffer), .work_limit = 2000);
  if (!compiled) return;
  MW_Executable* executable = compiled->executable;
  ATTEMPT(kOk, Executable_GetCompiledMemoryStats, .executable = executable);
  if (const auto info = ATTEMPT(kOk, Executable_Info, .executable = executable)) {
    EXPECT(info->lower_bound_bytes <= info->arena_bytes);
    Load(executable, info->num_allocations);
  }
  if (!ATTEMPT(kOk, Executable_Destroy, .executable = executable)) {
    OBSERVE(Executable_Destroy, .executable = executable);
  }
  ended_executables_.Add(executable);
}

void Client::Load(MW_Executable* executable, size_t allocations) {
  const auto stream = AnyOrNone(streams_);
  const auto account = AnyOrNone(accounts_);
  std::vector<MW_Buffer*> table(allocations);
  const auto loaded = ATTEMPT(kOk | kFull | kOutOfRange, Executable_Load, .executable = executable,
                              .device = subject_.device, .host_device = subject_.device,
                              .allocations = table.data(), .num_allocations = allocations,
                              .stream = stream ? stream->handle : nullptr,
                              .account = account ? account->handle : nullptr, .tag = AnyTag(),
                              .dry_run = choices_.OneIn(4));
  for (size_t index = 0; index < allocations; ++index) {
    EXPECT((table[index] != nullptr) == (loaded && !loaded->dry_run));
    if (table[index] == nullptr) continue;
    const auto info = OBSERVE(Buffer_Info, .buffer = table[index]);
    const auto wanted =
        ATTEMPT(kOk, Executable_Allocation, .executable = executable, .index = index);
    EXPECT(!wanted || (info.size == wanted->size && info.address % wanted->alignment == 0));
    Track(table[index], {.address = info.address, .size = info.size, .account = account}, stream);
  }
}

}  // namespace memweir::stress

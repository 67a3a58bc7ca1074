// soak CALLS [THREADS [SEED]]: see docs/development.md.

#include <barrier>
#include <cinttypes>
#include <thread>

#include "tests/stress/lifetime.h"

namespace memweir::stress {
namespace {

constexpr uint64_t kRounds = 20;

struct Stage {
  const char* label;
  const char* kind;
  std::vector<std::string> settings;
  bool only_plain =
      false;  // Nothing ever happens to it that would take a pool off its fastest path.
};

struct Totals {
  std::atomic<uint64_t> calls{0};
  std::atomic<uint64_t> faults{0};
};

void Work(const Stage& stage, Client& client, Choices& choices, Subject& subject, uint64_t calls) {
  // A stretch makes as many calls as some hundreds of actions.
  while (client.caller.calls < calls) {
    if (choices.OneIn(stage.only_plain ? 16 : 256)) client.InjectFault();
    if (stage.only_plain || choices.OneIn(2048)) {
      client.PlainStretch();
      if (choices.OneIn(16)) subject.CheckIdentities();
    } else {
      client.ActAtRandom();
    }
  }
  heap::Refuse(0, 0);
}

// New threads each time, which meet twice: to have the figures compared, and to end.
void RunRound(const Stage& stage, Subject& subject, uint64_t calls, uint64_t threads, uint64_t seed,
              Totals& totals) {
  std::barrier all_paused(static_cast<ptrdiff_t>(threads),
                          [&]() noexcept { subject.CheckFigures(); });
  std::vector<std::jthread> workers;
  for (uint64_t index = 0; index < threads; ++index) {
    workers.emplace_back([&, index] {
      Choices choices((seed * threads) + index);
      Client client(subject, choices);
      Work(stage, client, choices, subject, (calls + threads - 1) / threads);
      all_paused.arrive_and_wait();
      client.Finish();
      totals.calls += client.caller.calls;
      totals.faults += heap::Refusals() + FaultyBackend::Failures();
    });
  }
}

// A pool remembers some thousands of tags that are no longer used. That is no growth.
void FillTheCacheOfTags(const Subject& subject) {
  const std::string stem(40, 't');
  for (int index = 0; index < 5000; ++index) {
    const std::string tag = stem + std::to_string(index);
    OBSERVE(
        Buffer_Free,
        .buffer = OBSERVE(Device_Allocate, .device = subject.device, .tag = tag.c_str()).buffer);
  }
}

void RunStage(const Stage& stage, uint64_t calls, uint64_t threads, uint64_t seed, Totals& totals) {
  Prime(stage.kind);
  const int64_t heap_before = heap::LiveBytes();
  Subject subject(stage.kind, stage.settings);
  Choices choices(seed);
  Caller caller(choices);
  subject.Open(caller, kOk);
  heap::TakePeak();
  if (!stage.only_plain) FillTheCacheOfTags(subject);

  std::array<int64_t, 2> peaks{};
  for (uint64_t round = 0; round < kRounds; ++round) {
    std::snprintf(situation, sizeof situation, "%s, seed %" PRIu64 ", round %" PRIu64, stage.label,
                  seed, round);
    RunRound(stage, subject, calls / kRounds, threads, (seed * kRounds) + round, totals);
    subject.CheckEmpty();
    int64_t& peak = peaks.at(2 * round / kRounds);
    peak = std::max(peak, heap::TakePeak() - heap_before);
  }
  const MW_Device_Stats_Args stats = subject.CheckIdentities();
  ATTEMPT(kOk, Device_Close, .device = subject.device);
  const int64_t left = heap::LiveBytes() - heap_before;
  std::printf("%-22s %11" PRIu64 " %9" PRIu64 " %10" PRId64 " %10" PRId64 " %7" PRId64 "\n",
              stage.label, stats.num_allocs, stats.num_oom, peaks[0], peaks[1], left);
  std::fflush(stdout);
  // By chance, a table may first double in the second half.
  EXPECT(peaks[1] <= peaks[0] + (256 << 10));
  EXPECT(left == 0);
}

void Soak(uint64_t calls, uint64_t threads, uint64_t seed) {
  const std::vector<Stage> stages = {
      {"sim", "sim", {"capacity=512MiB"}},
      {"sim-blocks", "sim-blocks", {"capacity=512MiB"}},
      {"host", "host", {"budget=256MiB"}},
      {"host in blocks", "host", {"budget=256MiB", "mode=blocks"}},
      {"a failing back end", "own objects", {"budget=256MiB"}},
      {"plain calls on sim", "sim", {"capacity=128MiB"}, true},
      {"plain calls on blocks", "sim-blocks", {}, true},
      {"plain calls on host", "host", {}, true},
  };
  std::printf("%-22s %11s %9s %29s\n%55s %10s %7s\n", "Device", "Buffers", "Refused",
              "Bytes of bookkeeping, at most", "1st half", "2nd half", "closed");
  Totals totals;
  for (const Stage& stage : stages) RunStage(stage, calls / stages.size(), threads, seed, totals);
  std::printf("%" PRIu64 " calls on %" PRIu64 " threads, with %" PRIu64
              " injected faults. Every counter came back.\n",
              totals.calls.load(), threads, totals.faults.load());
  EXPECT(totals.faults != 0);
}

}  // namespace
}  // namespace memweir::stress

int main(int argc, char** argv) {
  std::array<uint64_t, 3> numbers = {0, 4, 1};
  bool valid = argc >= 2 && argc <= 4;
  for (int index = 1; valid && index < argc; ++index) {
    char* end = nullptr;
    const uint64_t number = numbers.at(static_cast<size_t>(index) - 1) =
        std::strtoull(argv[index], &end, 10);
    valid = *end == '\0' && number != 0 && number <= INT64_MAX;
  }
  if (!valid) {
    std::fputs("Usage: soak CALLS [THREADS [SEED]], each a whole number above 0\n", stderr);
    return 2;
  }
  memweir::stress::Soak(numbers[0], numbers[1], numbers[2]);
}

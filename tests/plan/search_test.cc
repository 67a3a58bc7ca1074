#include <deque>

#include "core/plan/solve/exact_search.h"
#include "tests/plan/brute_force.h"
#include "tests/support/checks.h"

namespace memweir::test {
namespace {

enum Feature : uint8_t { kAlignments = 1, kGaps = 2, kWindows = 4, kPins = 8, kOutputs = 16 };

// Small programs with few different sizes and times, so that ties and twins are common.
class RandomPrograms {
 public:
  explicit RandomPrograms(unsigned features) : features_(features), random_(features) {}

  Buffers Next() {
    Buffers buffers;
    for (uint64_t count = 4 + Below(3); count != 0; --count) buffers.push_back(NextTemporary());
    for (uint64_t count = Has(kOutputs) ? 1 + Below(2) : 0; count != 0; --count) {
      const uint64_t size = 1 + Below(5);
      const bool donated = Below(2) == 0;
      if (donated) buffers.push_back(Argument(size, 1 + TimeBelow(2)));
      const int64_t written = 2 + TimeBelow(7);
      buffers.push_back(donated ? OutputOver(buffers.size() - 1, size, written)
                                : Output(size, written));
    }
    return buffers;
  }

 private:
  [[nodiscard]] bool Has(Feature feature) const { return (features_ & feature) != 0; }
  uint64_t Below(uint64_t bound) { return random_() % bound; }
  int64_t TimeBelow(int64_t bound) {
    return static_cast<int64_t>(Below(static_cast<uint64_t>(bound)));
  }

  MW_ProgramBuffer NextTemporary() {
    const int64_t lower = TimeBelow(5);
    const int64_t length = 1 + TimeBelow(4);
    MW_ProgramBuffer buffer = Temporary(1 + Below(4), lower, lower + length);
    buffer.alignment = Has(kAlignments) ? 1 + Below(3) : 1;
    if (Has(kAlignments) && !Has(kPins) && !Has(kGaps)) buffer.alignment = 2 + 2 * Below(2);
    if (Has(kPins) && Below(5) == 0) {
      buffer.offset_is_set = true;
      buffer.offset = buffer.alignment * Below(4);
    }
    if (Has(kGaps) && Below(3) != 0) {
      MW_Gap& gap = gaps_.emplace_back(MW_Gap{.lower = lower + TimeBelow(length)});
      gap.upper = gap.lower + 1 + TimeBelow(buffer.upper - gap.lower);
      gap.offset = Has(kWindows) ? Below(buffer.size) : 0;
      gap.size = Below(buffer.size - gap.offset + 1);
      buffer.gaps = &gap;
      buffer.num_gaps = 1;
    }
    return buffer;
  }

  unsigned features_;
  std::mt19937_64 random_;
  std::deque<MW_Gap> gaps_;
};

int Rounds() {
  const char* rounds = std::getenv("MEMWEIR_TEST_PLAN_ROUNDS");
  return rounds != nullptr ? std::stoi(rounds) : 60;
}

MW_Executable_Compile_Args Within(uint64_t capacity) {
  return {.capacity_bytes = capacity, .capacity_is_set = true};
}

TEST_CASE("On small random programs, the planner proves the optimum that brute force finds") {
  const auto features = GENERATE(values<unsigned>(
      {0, kAlignments, kGaps, kGaps | kWindows, kPins, kOutputs, kAlignments | kGaps,
       kAlignments | kOutputs, kAlignments | kGaps | kPins | kOutputs,
       kAlignments | kGaps | kWindows | kPins | kOutputs}));
  RandomPrograms programs(features);
  for (int round = 0; round < Rounds(); ++round) {
    CAPTURE(features, round);
    const Buffers buffers = programs.Next();
    if (const Error error = Executable::Try(buffers, {.work_limit = 1}); !error.ok()) {
      CheckError(error, MW_Error_Code_INVALID_ARGUMENT, "overlap");
      continue;
    }
    const Executable best(buffers);
    const uint64_t arena = best.info.arena_bytes;
    REQUIRE(best.info.optimal);
    REQUIRE(FitsByBruteForce(buffers, arena));
    REQUIRE(Executable(buffers, Within(arena)).info.verdict == MW_Verdict_FITS);
    if (arena == 0) continue;
    REQUIRE_FALSE(FitsByBruteForce(buffers, arena - 1));
    REQUIRE(Executable(buffers, Within(arena - 1)).info.verdict == MW_Verdict_DOES_NOT_FIT);
  }
}

// Through the planner, heuristics would find most of these plans first.
TEST_CASE("By itself, the exact search agrees with brute force on both sides of the optimum") {
  const auto features = GENERATE(values<unsigned>(
      {0, kAlignments, kGaps, kPins, kAlignments | kGaps, kAlignments | kGaps | kPins}));
  RandomPrograms programs(features);
  for (int round = 0; round < 2 * Rounds(); ++round) {
    CAPTURE(features, round);
    Buffers buffers = programs.Next();
    if (!Executable::Try(buffers, {.work_limit = 1}).ok()) continue;
    plan::ProblemBuilder builder;
    std::erase_if(buffers, [&](const MW_ProgramBuffer& buffer) {
      const MW_Gap gap = buffer.num_gaps != 0 ? *buffer.gaps : MW_Gap{buffer.upper, buffer.upper};
      std::vector<plan::Use> uses{{buffer.lower, gap.lower, 0, buffer.size},
                                  {gap.lower, gap.upper, 0, gap.size},
                                  {gap.upper, buffer.upper, 0, buffer.size}};
      std::erase_if(uses,
                    [](const plan::Use& use) { return use.lower == use.upper || use.size == 0; });
      if (uses.empty()) return true;
      builder.Add(
          {buffer.size, buffer.alignment, buffer.offset_is_set ? buffer.offset : plan::kUnpinned},
          uses);
      return false;
    });
    const plan::Problem problem = builder.Finish();
    plan::Effort effort({});
    plan::ExactSearch search(problem, effort);
    uint64_t capacity = 1;
    while (search.Run(capacity) == plan::Outcome::kImpossible) ++capacity;
    REQUIRE(problem.Height(search.offsets()) <= capacity);
    REQUIRE(FitsByBruteForce(buffers, capacity));
    REQUIRE((buffers.empty() || !FitsByBruteForce(buffers, capacity - 1)));
  }
}

TEST_CASE("A perfect packing is found, forwards and backwards, where the first plan misses it") {
  const auto seed = GENERATE(range<uint64_t>(1, 5));
  constexpr uint64_t kHeight = 4096;
  Buffers buffers = Jigsaw(seed, 100, kHeight);
  for (int direction = 0; direction < 2; ++direction) {
    CAPTURE(seed, direction);
    CHECK(Executable(buffers, {.work_limit = 1}).info.arena_bytes > kHeight);
    const Executable best(buffers);
    CHECK(best.info.arena_bytes == kHeight);
    CHECK(best.info.optimal);
    for (MW_ProgramBuffer& buffer : buffers)
      buffer.lower = -std::exchange(buffer.upper, -buffer.lower);
  }
}

TEST_CASE("Stretches of time that only a whole-run buffer joins are solved one by one") {
  constexpr uint64_t kHeight = 4096;
  Buffers buffers{Temporary(7, 0, INT64_MAX)};
  for (int64_t copy = 0; copy < 30; ++copy) {
    for (const MW_ProgramBuffer& buffer : Jigsaw(static_cast<uint64_t>(copy), 40, kHeight)) {
      const int64_t start = copy * INT32_MAX;
      buffers.push_back(Temporary(buffer.size, start + buffer.lower, start + buffer.upper));
    }
  }
  CHECK(Executable(buffers).info.arena_bytes == kHeight + 7);
}

TEST_CASE("Fitting, proven not to fit and undecided are told apart") {
  const Buffers buffers = Jigsaw(1, 100, 4096);
  CHECK(Executable(buffers, Within(4096)).info.verdict == MW_Verdict_FITS);
  CHECK(Executable(buffers, Within(4095)).info.verdict == MW_Verdict_DOES_NOT_FIT);
  MW_Executable_Compile_Args hurried = Within(4096);
  hurried.work_limit = 1;
  const Executable first(buffers, hurried);
  CHECK(first.info.verdict == MW_Verdict_UNDECIDED);
  CHECK(first.info.lower_bound_bytes == 4096);
  CHECK_FALSE(first.info.optimal);
}

TEST_CASE("Within a work limit the plan is always the same, and more work makes it better") {
  const Buffers buffers = Jigsaw(2, 400, 1U << 20U);
  uint64_t last = UINT64_MAX;
  for (const uint64_t work : {1U, 8'000'000U}) {
    const Executable executable(buffers, {.work_limit = work});
    CHECK(executable.offsets == Executable(buffers, {.work_limit = work}).offsets);
    CHECK(executable.info.work < work + 1'000'000);
    CHECK(executable.info.arena_bytes < last);
    last = executable.info.arena_bytes;
  }
}

TEST_CASE("A program too large for the exact search is bounded by its largest buffers") {
  // The pins leave no hole for the third buffer.
  Buffers buffers;
  constexpr uint64_t kUnit = 1'000'000;
  for (const uint64_t pin : {1U, 3U}) {
    buffers.push_back(
        MW_BUFFER(.size = kUnit, .upper = 9000, .offset = pin * kUnit, .offset_is_set = true));
  }
  buffers.push_back(Temporary(2 * kUnit, 0, 9000));
  for (int64_t time = 0; time < 5000; ++time) buffers.push_back(Temporary(1, time, time + 3));
  const Executable executable(buffers, {.work_limit = 200'000'000});
  CHECK(executable.info.arena_bytes == 6 * kUnit);
  CHECK(executable.info.optimal);
}

TEST_CASE("Lifetimes nested 20,000 deep need no deep stack") {
  constexpr int64_t kDepth = 20'000;
  Buffers buffers;
  for (int64_t level = 0; level < kDepth; ++level) {
    buffers.push_back(Temporary(2, level, 2 * kDepth - level));
    if (level % 2 == 0) buffers.push_back(Temporary(1, level, level + 1));
  }
  CHECK(Executable(buffers).info.arena_bytes == 2 * kDepth);
}

}  // namespace
}  // namespace memweir::test

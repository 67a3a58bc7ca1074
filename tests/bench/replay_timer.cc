// Times warm replays of one trace through each allocator, taking turns so that all meet the same
// noise.
//
// Input: one event a line, as "is_free slot size stream". With --host, real memory is timed too.
// Output: JSON, with each allocator's nanoseconds per allocate and free in each round.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string_view>

#include "tests/bench/contender.h"

namespace memweir::bench {
namespace {

constexpr int kWarmUpPasses = 10;
constexpr int kRounds = 11;
// A short trace is repeated within a turn, or the clock and cold caches would be what is measured.
constexpr size_t kLeastPairsPerTurn = 20'000;

struct Entry {
  const char* name;
  std::unique_ptr<Contender> contender;
  std::vector<double> ns_per_pair;
};

Trace ReadTrace(std::istream& input) {
  Trace trace;
  for (Event event{}; input >> event.is_free >> event.slot >> event.size >> event.stream;) {
    trace.events.push_back(event);
    trace.slots = std::max(trace.slots, size_t{event.slot} + 1);
    trace.streams = std::max(trace.streams, size_t{event.stream} + 1);
  }
  if (!input.eof() || trace.events.size() < 2) throw std::runtime_error("the input is no trace");
  return trace;
}

std::vector<Entry> EnterContenders(const Trace& trace, bool on_host) {
  std::vector<Entry> entries;
  entries.emplace_back("sim", MakeMemweir(trace, "sim"));
  if (on_host) entries.emplace_back("host", MakeMemweir(trace, "host"));
#ifdef MEMWEIR_HAVE_VMA
  entries.emplace_back("vma", MakeVma(trace));
#endif
#ifdef MEMWEIR_MIMALLOC_PATH
  if (on_host) entries.emplace_back("mimalloc", MakeMimalloc(trace));
#endif
  return entries;
}

double TimeTurn(Contender& contender, size_t pairs_per_pass) {
  size_t pairs = 0;
  const auto start = std::chrono::steady_clock::now();
  for (; pairs < kLeastPairsPerTurn; pairs += pairs_per_pass) contender.RunPass();
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(pairs);
}

void PrintTimes(const std::vector<Entry>& entries) {
  std::cout << R"("ns_per_pair": {)";
  for (const Entry& entry : entries) {
    std::cout << (&entry == entries.data() ? "" : ", ") << '"' << entry.name << "\": [";
    for (const double& time : entry.ns_per_pair) {
      std::cout << (&time == entry.ns_per_pair.data() ? "" : ", ") << time;
    }
    std::cout << ']';
  }
  std::cout << '}';
}

void Run(bool on_host) {
  const Trace trace = ReadTrace(std::cin);
  std::vector<Entry> entries = EnterContenders(trace, on_host);
  for (Entry& entry : entries) {
    for (int pass = 0; pass < kWarmUpPasses; ++pass) entry.contender->RunPass();
  }
  for (int round = 0; round < kRounds; ++round) {
    for (Entry& entry : entries) {
      entry.ns_per_pair.push_back(TimeTurn(*entry.contender, trace.events.size() / 2));
    }
  }

  std::cout << '{';
  PrintTimes(entries);
#ifdef MEMWEIR_HAVE_VMA
  const Footprint vma = MeasureVmaFootprint(trace);
  std::cout << R"(, "vma_peak_bytes": )" << vma.peak_bytes << R"(, "vma_blocks": )" << vma.blocks;
#endif
  std::cout << "}\n";
}

}  // namespace
}  // namespace memweir::bench

int main(int argc, char** argv) {
  try {
    memweir::bench::Run(argc > 1 && std::string_view(argv[1]) == "--host");
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "replay_timer: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

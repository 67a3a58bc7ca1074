#include "tests/bench/rounds.h"

#include <chrono>
#include <iostream>

namespace memweir::bench {
namespace {

constexpr int kWarmUpPasses = 10;
constexpr int kRounds = 11;
// A short trace is repeated within a turn, or the clock and cold caches would be what is measured.
constexpr size_t kLeastPairsPerTurn = 20'000;

double TimeTurn(Contender& contender, size_t pairs_per_pass) {
  size_t pairs = 0;
  const auto start = std::chrono::steady_clock::now();
  for (; pairs < kLeastPairsPerTurn; pairs += pairs_per_pass) contender.RunPass();
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(pairs);
}

}  // namespace

void TimeRounds(std::vector<Entry>& entries, size_t pairs_per_pass) {
  for (Entry& entry : entries) {
    for (int pass = 0; pass < kWarmUpPasses; ++pass) entry.contender->RunPass();
  }
  for (int round = 0; round < kRounds; ++round) {
    for (Entry& entry : entries) {
      entry.ns_per_pair.push_back(TimeTurn(*entry.contender, pairs_per_pass));
    }
  }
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

}  // namespace memweir::bench

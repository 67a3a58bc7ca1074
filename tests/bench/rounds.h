// Times contenders in turns, so that all meet the same noise.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/bench/contender.h"

namespace memweir::bench {

struct Entry {
  std::string name;
  std::unique_ptr<Contender> contender;
  std::vector<double> ns_per_pair;
  std::vector<double> slow_call_ns;  // The 99.9th percentile, for a Replayer.
};

// Warms each one up, and then fills in its time in each round.
void TimeRounds(std::vector<Entry>& entries, size_t pairs_per_pass);

// As two members of a JSON object.
void PrintTimes(const std::vector<Entry>& entries);

}  // namespace memweir::bench

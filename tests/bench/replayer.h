// Runs a trace through an allocator, in a loop of its own, so that no event pays for a virtual
// call.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "tests/bench/contender.h"

namespace memweir::bench {

// `Allocator` has Allocate and Free, which take an Event and throw if they fail.
template <class Allocator>
class ReplayerOf final : public Replayer {
 public:
  template <class... Arguments>
  explicit ReplayerOf(const Trace& trace, Arguments&&... arguments)
      : trace_(trace), allocator_(trace, std::forward<Arguments>(arguments)...) {
    for (const Event& event : trace.first) Run(event);
  }
  ReplayerOf(const ReplayerOf&) = delete;
  ReplayerOf& operator=(const ReplayerOf&) = delete;
  ~ReplayerOf() override {
    try {
      for (const Event& event : trace_.first) allocator_.Free(event);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a pass has failed before.
    }
  }

  void RunPass() override {
    for (const Event& event : trace_.events) Run(event);
  }

  void TimeEachCall(std::vector<float>& nanoseconds) override {
    for (const Event& event : trace_.events) {
      const auto start = std::chrono::steady_clock::now();
      Run(event);
      const auto end = std::chrono::steady_clock::now();
      nanoseconds.push_back(std::chrono::duration<float, std::nano>(end - start).count());
    }
  }

 private:
  [[gnu::always_inline]] void Run(const Event& event) {
    if (event.is_free) {
      allocator_.Free(event);
    } else {
      allocator_.Allocate(event);
    }
  }

  const Trace& trace_;
  Allocator allocator_;
};

}  // namespace memweir::bench

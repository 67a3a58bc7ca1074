// The allocators that are timed. Each replays in a loop of its own, so that no event pays for a
// virtual call.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace memweir::bench {

inline constexpr uint64_t kAlignment = 256;

struct Event {
  uint64_t size;
  uint32_t slot;
  uint16_t stream;
  bool is_free;
};

// Every buffer is freed by the end.
struct Trace {
  std::vector<Event> events;
  size_t slots = 0;
  size_t streams = 0;
};

class Contender {
 public:
  virtual ~Contender() = default;
  // Throws if an allocation fails.
  virtual void RunPass() = 0;
};

// What an allocator took from its driver in one pass from cold.
struct Footprint {
  uint64_t peak_bytes = 0;
  uint64_t blocks = 0;
};

// The trace must outlive the contender.
std::unique_ptr<Contender> MakeMemweir(const Trace& trace, const char* device_name);
std::unique_ptr<Contender> MakeMimalloc(const Trace& trace);
std::unique_ptr<Contender> MakeVma(const Trace& trace);

Footprint MeasureVmaFootprint(const Trace& trace);

}  // namespace memweir::bench

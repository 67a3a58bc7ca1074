// The allocators that are timed.
#pragma once

#include <memweir/memweir.h>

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

struct Trace {
  std::vector<Event> first;   // Allocations before the first pass.
  std::vector<Event> events;  // A pass, which leaves the same slots in use as it finds.
  size_t slots = 0;
  size_t streams = 0;
};

class Contender {
 public:
  virtual ~Contender() = default;
  // Throws if an allocation fails.
  virtual void RunPass() = 0;
  // Each of them makes a whole pass's pairs.
  [[nodiscard]] virtual size_t threads() const { return 1; }
};

class Replayer : public Contender {
 public:
  // Runs a pass, and appends each call's time.
  virtual void TimeEachCall(std::vector<float>& nanoseconds) = 0;
};

using SharedDevice = std::shared_ptr<MW_Device>;
// With default settings.
SharedDevice OpenPrivately(const char* name);

// What an allocator took from its driver in one pass from cold.
struct Footprint {
  uint64_t peak_bytes = 0;
  uint64_t blocks = 0;
};

// Whether the caller fills in a new struct for each request, as the targets assume.
enum class Structs : uint8_t { kFresh, kKept };

// The trace must outlive the contender.
std::unique_ptr<Replayer> MakeMemweir(const Trace& trace, SharedDevice device,
                                      Structs structs = Structs::kFresh);
std::unique_ptr<Replayer> MakeMimalloc(const Trace& trace);
std::unique_ptr<Replayer> MakeVma(const Trace& trace);

Footprint MeasureVmaFootprint(const Trace& trace);

}  // namespace memweir::bench

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/accounting/holders.h"
#include "core/base/error.h"

namespace memweir {

enum class OomCause : uint8_t {
  kBudget = 1,
  kFragmentation = 2,
  kInFlight = 3,
  kOtherProcess = 4,
  kExhaustion = 5
};

const char* NameOf(OomCause cause);

// The state in which a request failed. reserved = live + in_flight + cached.
struct OutOfMemory {
  std::string device;
  std::optional<size_t> driver_heap;  // If set, the figures are those of this heap alone.
  Bytes requested = 0;
  Bytes rounded = 0;
  Bytes reserved = 0;
  Bytes live = 0;
  Bytes in_flight = 0;
  Bytes cached = 0;
  Bytes wrapped = 0;
  Bytes overflow = 0;
  Bytes overflow_limit = 0;
  Bytes overflow_needed = 0;  // So much overflow in all would have served it, or 0 if none would.
  Bytes largest_free = 0;
  Bytes headroom = 0;  // In whole granules.
  Bytes granularity = 0;
  Bytes budget = kNoLimit;
  bool budget_is_the_limit = false;
  bool over_budget = false;         // It was lowered, and the cache above it may not be used.
  bool only_until_retired = false;  // A budget on active bytes, which pending frees would meet.
  bool held_by_graphs = false;      // Some of what is in flight.
  Bytes lent = 0;                   // This much of what is in flight waits for other processes.
  Bytes device_total = 0;
  Bytes device_free = 0;
  Bytes outside = 0;
  std::string account;  // Set if an account refused.
  Bytes account_limit = kNoLimit;
  Bytes account_used = 0;
  Bytes set_aside = 0;  // Set if it refused by holding a reservation: all unused ones together.
  std::string driver_refusal;  // Set if the driver refused what the figures allow.
  std::string block_limit;     // This names the limit on the number of blocks, if that refused.
  uint64_t blocks = 0;
  std::vector<HolderTotal> holders;

  // Filled in by Explain.
  OomCause cause = OomCause::kExhaustion;
  std::string advice;
};

// Names the cause and what would help, and words the error.
Error Explain(OutOfMemory state);

}  // namespace memweir

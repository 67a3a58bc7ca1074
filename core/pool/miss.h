#pragma once

#include <optional>

#include "core/pool/pool.h"

namespace memweir {

// One request that the warm path could not serve. In order, it tries:
//   1. all of the cache that it may use, and what other streams have retired;
//   2. idle pages under new addresses, or growth, giving back what is in the way; then both again
//      for each further kind of memory that would do;
//   3. memory in flight: its stream waits on the device, or else the caller parks;
//   4. the request's reclaim callback, then the failure handlers;
// and then throws an error that explains itself.
class Miss : Immovable {
 public:
  // Room is what a reservation needs: admission, but no memory.
  enum class Goal : uint8_t { kBuffer, kRoom };

  Miss(Pool& pool, const Request& request, const Fit& fit, Goal goal);
  ~Miss();

  Grant Run();

 private:
  void TurnTo(size_t candidate);
  bool TryServe();
  bool TryDriversPool();
  [[nodiscard]] Bytes CachedInFlight(const Stream* usable) const;
  bool TryTake();
  [[nodiscard]] bool Placeable() const;
  [[nodiscard]] Bytes MissingRoom() const;
  bool Search();
  bool SearchKind();
  void Refresh();
  bool Supply();
  bool WaitForDriverCalls();
  bool WaitForInFlight();
  bool Park();

  bool AskHandlers(const Error& error);
  [[nodiscard]] Error Diagnose();
  [[nodiscard]] std::optional<PoolSample> Sample() const;

  Pool& pool_;
  PoolState& state_;
  const Request& request_;
  const Fit& fit_;
  Goal goal_;
  Stream* stream_ = nullptr;
  Want want_;
  // Its stream is not asked until all else fails. The cache serves it as it is, and retiring that
  // would split one heap into two lists that do not merge.
  bool spares_own_;
  Admission admission_;
  Grant grant_;
  Status refusal_;  // The driver's, in the last step of the search.
  Status object_refusal_;
  bool contested_ = false;  // Other threads' driver calls may have outdated the last sample.
  int steps_ = 0;
  int contests_ = 0;
  bool parked_ = false;
  std::optional<os::Clock::time_point> park_deadline_;
  std::optional<os::Clock::time_point> driver_deadline_;
  uint32_t retries_ = 0;
};

}  // namespace memweir

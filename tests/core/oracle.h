#pragma once

#include <array>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/bytes.h"

namespace memweir::testing {

// The reference model: which physical bytes lie behind each address, who has them, and what work
// has not finished. It shares no code with the pool. Thread-safe.
class Oracle {
 public:
  static constexpr size_t kStreams = 4;
  static constexpr size_t kNoStream = kStreams;
  // For each stream, the point that some work comes after or is at.
  using Clock = std::array<uint64_t, kStreams>;

  struct Piece {
    uint64_t memory;
    Bytes offset;
    Bytes size;
  };
  struct Claim {
    Address address;
    Bytes size;
    std::vector<Piece> pieces;
    bool live = true;
    std::vector<Clock> work;
  };
  using ClaimId = std::list<Claim>::iterator;

  explicit Oracle(bool stream_ordered) : stream_ordered_(stream_ordered) {}

  // What the driver is told.
  void Map(Address address, uint64_t memory, Bytes size);
  void Unmap(Address address, Bytes size);
  void Move(Address from, Address to, Bytes size);
  void Release(uint64_t memory);
  void OrderAfter(size_t waiter, size_t awaited, uint64_t point);

  // What the user does. Submit returns the work's point.
  ClaimId Grant(Address address, Bytes size, size_t stream);
  uint64_t Submit(size_t stream, ClaimId claim);
  void Advance(size_t stream, uint64_t point);
  void Free(ClaimId claim);

  void Complain(const std::string& complaint);
  // Empty if all was well.
  std::string FirstComplaint();

 private:
  struct Mapping {
    uint64_t memory;
    Bytes size;
  };

  void Note(const std::string& complaint);
  void ForgetFinished();
  void RequireUnused(Address address, Bytes size);

  std::mutex mutex_;
  bool stream_ordered_;
  std::map<Address, Mapping> mappings_;
  std::list<Claim> claims_;
  std::array<Clock, kStreams> clocks_{};
  Clock advanced_{};
  std::string complaint_;
};

}  // namespace memweir::testing

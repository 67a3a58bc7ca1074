#include "tests/core/oracle.h"

#include <algorithm>
#include <functional>

namespace memweir::testing {
namespace {

bool Overlap(uint64_t a, Bytes a_size, uint64_t b, Bytes b_size) {
  return a < b + b_size && b < a + a_size;
}

bool ShareBytes(const std::vector<Oracle::Piece>& ours, const std::vector<Oracle::Piece>& theirs) {
  return std::ranges::any_of(ours, [&](const Oracle::Piece& a) {
    return std::ranges::any_of(theirs, [&](const Oracle::Piece& b) {
      return &a != &b && a.memory == b.memory && Overlap(a.offset, a.size, b.offset, b.size);
    });
  });
}

bool Covers(const Oracle::Clock& later, const Oracle::Clock& work) {
  return std::ranges::equal(later, work, std::greater_equal());
}

}  // namespace

void Oracle::Note(const std::string& complaint) {
  if (complaint_.empty()) complaint_ = complaint;
}

void Oracle::Complain(const std::string& complaint) {
  const std::scoped_lock lock(mutex_);
  Note(complaint);
}

std::string Oracle::FirstComplaint() {
  const std::scoped_lock lock(mutex_);
  return complaint_;
}

void Oracle::ForgetFinished() {
  for (Claim& claim : claims_) {
    std::erase_if(claim.work, [&](const Clock& work) { return Covers(advanced_, work); });
  }
  claims_.remove_if([](const Claim& claim) { return !claim.live && claim.work.empty(); });
}

void Oracle::RequireUnused(Address address, Bytes size) {
  for (const Claim& claim : claims_) {
    if (Overlap(address, size, claim.address, claim.size)) Note("addresses in use were unmapped");
  }
}

void Oracle::Map(Address address, uint64_t memory, Bytes size) {
  const std::scoped_lock lock(mutex_);
  if (!mappings_.emplace(address, Mapping{memory, size}).second)
    Note("an address was mapped twice");
}

void Oracle::Unmap(Address address, Bytes size) {
  const std::scoped_lock lock(mutex_);
  RequireUnused(address, size);
  mappings_.erase(mappings_.lower_bound(address), mappings_.lower_bound(address + size));
}

void Oracle::Move(Address from, Address to, Bytes size) {
  const std::scoped_lock lock(mutex_);
  RequireUnused(from, size);
  for (Bytes done = 0; done < size;) {
    auto page = mappings_.extract(from + done);
    if (page.empty()) {
      Note("unmapped addresses were moved");
      return;
    }
    page.key() = to + done;
    done += page.mapped().size;
    if (!mappings_.insert(std::move(page)).inserted) Note("a page was moved onto another");
  }
}

void Oracle::Release(uint64_t memory) {
  const std::scoped_lock lock(mutex_);
  for (const Claim& claim : claims_) {
    if (std::ranges::count(claim.pieces, memory, &Piece::memory) != 0) {
      Note("memory in use was released");
    }
  }
  for (const auto& [address, mapping] : mappings_) {
    if (mapping.memory == memory) Note("mapped memory was released");
  }
}

void Oracle::OrderAfter(size_t waiter, size_t awaited, uint64_t point) {
  const std::scoped_lock lock(mutex_);
  Clock other = clocks_.at(awaited);
  other.at(awaited) = point;
  Clock& clock = clocks_.at(waiter);
  std::ranges::transform(clock, other, clock.begin(), std::ranges::max);
}

Oracle::ClaimId Oracle::Grant(Address address, Bytes size, size_t stream) {
  const std::scoped_lock lock(mutex_);
  Claim granted{.address = address, .size = size};
  for (Address at = address; at < address + size;) {
    const auto above = mappings_.upper_bound(at);
    const auto mapping = above == mappings_.begin() ? mappings_.end() : std::prev(above);
    if (mapping == mappings_.end() || mapping->first + mapping->second.size <= at) {
      Note("unmapped addresses were given out");
      break;
    }
    const Address end = std::min(address + size, mapping->first + mapping->second.size);
    granted.pieces.push_back({mapping->second.memory, at - mapping->first, end - at});
    at = end;
  }
  if (ShareBytes(granted.pieces, granted.pieces)) Note("a buffer overlaps itself");
  for (const Claim& other : claims_) {
    if (!ShareBytes(granted.pieces, other.pieces)) continue;
    if (other.live) Note("two live buffers share a physical byte");
    for (const Clock& work : other.work) {
      if (!stream_ordered_ || stream == kNoStream || !Covers(clocks_.at(stream), work)) {
        Note("bytes were given out while unfinished work could touch them");
      }
    }
  }
  return claims_.insert(claims_.end(), std::move(granted));
}

uint64_t Oracle::Submit(size_t stream, ClaimId claim) {
  const std::scoped_lock lock(mutex_);
  Clock& clock = clocks_.at(stream);
  ++clock.at(stream);
  claim->work.push_back(clock);
  return clock.at(stream);
}

void Oracle::Advance(size_t stream, uint64_t point) {
  const std::scoped_lock lock(mutex_);
  advanced_.at(stream) = std::max(advanced_.at(stream), point);
  ForgetFinished();
}

void Oracle::Free(ClaimId claim) {
  const std::scoped_lock lock(mutex_);
  claim->live = false;
  ForgetFinished();
}

}  // namespace memweir::testing

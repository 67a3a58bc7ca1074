#include "core/placement/placement.h"

#include <map>
#include <random>

#include "tests/support/catch.h"

namespace memweir {
namespace {

Bytes TotalBytes(const Placement& placement, const FreeList& list) {
  Bytes total = 0;
  placement.ForEach(list, 0, [&](RangeId id) { total += placement[id].size; });
  return total;
}

TEST_CASE("Bins rise with size, are 3% wide at most, and exist for every size") {
  unsigned last = 0;
  Bytes first_in_bin = kQuantum;
  for (Bytes size = kQuantum; size < 2 * kLargestSize;
       size += std::max(kQuantum, AlignDown(size / 100, kQuantum))) {
    const unsigned bin = FreeList::BinOf(size);
    REQUIRE(bin >= last);
    if (bin != last) first_in_bin = size;
    REQUIRE(size - first_in_bin <= first_in_bin / 32);
    last = bin;
  }
  CHECK(FreeList::BinOf(kQuantum) == 0);
  CHECK(FreeList::BinOf((2 * kLargestSize) - kQuantum) + 1 < FreeList::kEnd);
}

TEST_CASE("Placement never overlaps, finds what fits, and merges back") {
  constexpr Address kStart = Address{3} << 40U;
  constexpr Bytes kSpan = Bytes{1} << 40U;
  const uint64_t seed = GENERATE(range(uint64_t{1}, uint64_t{5}));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  Placement placement;
  FreeList list;
  placement.Reserve(1);
  placement.PutBack(placement.AddSpan(kStart, kSpan, {}), list);

  std::map<Address, RangeId> live;
  const auto any_gap_holds = [&](Bytes size, Bytes alignment) {
    Address from = kStart;
    for (const auto& [address, id] : live) {
      if (AlignUp(from, alignment) + size <= address) return true;
      from = placement[id].end();
    }
    return AlignUp(from, alignment) + size <= kStart + kSpan;
  };
  for (int step = 0; step < 4000; ++step) {
    const Bytes size = RoundRequest(1 + (random() % (kSpan >> (3 + (random() % 28)))));
    const Bytes alignment = kQuantum << (random() % 4 == 0 ? random() % 30 : 0);
    const RangeId best = placement.FindThoroughly(list, size, alignment);
    REQUIRE((best != 0) == any_gap_holds(size, alignment));
    const RangeId found = placement.Find(list, size, alignment);
    if (found != 0 && (live.empty() || random() % 100 < 55)) {
      REQUIRE(placement[found].Holds(size, alignment));
      placement.Reserve(2);
      const RangeId id = placement.CarveAligned(found, size, alignment);
      const Range& taken = placement[id];
      const auto above = live.lower_bound(taken.address);
      REQUIRE((taken.size == size && taken.address % alignment == 0));
      REQUIRE(taken.end() <= (above == live.end() ? kStart + kSpan : above->first));
      REQUIRE(taken.address >=
              (above == live.begin() ? kStart : placement[std::prev(above)->second].end()));
      live.emplace(taken.address, id);
    } else if (!live.empty()) {
      const auto chosen = std::next(live.begin(), static_cast<int>(random() % live.size()));
      placement.PutBack(chosen->second, list);
      live.erase(chosen);
    }
    if (const std::string broken = placement.FirstBrokenInvariant(); !broken.empty()) FAIL(broken);
  }
  for (const auto& [address, id] : live) placement.PutBack(id, list);
  CHECK(placement.LargestBytes(list) == kSpan);
  CHECK(TotalBytes(placement, list) == kSpan);
}

TEST_CASE("A small late free does not hold back a large early one") {
  Placement placement;
  FreeList list;
  list.always_merges_up_to = 0;
  placement.Reserve(4);
  placement.PutBack(placement.AddSpan(4096, 8192, {}), list, 1);
  const RangeId small = placement.CarveAligned(placement.Find(list, 256, kQuantum), 256, kQuantum);
  CHECK(placement[placement.PutBack(small, list, 2)].size == 256);
  CHECK(placement[placement.MergeUp(small, list)].size == 8192);
  CHECK(placement[small].links.point == 2);
}

TEST_CASE("Free ranges merge only within a list, and keep the later point") {
  Placement placement;
  FreeList ours;
  FreeList theirs;
  placement.Reserve(8);
  placement.PutBack(placement.AddSpan(4096, 3072, {}), ours);
  std::array<RangeId, 3> thirds{};
  for (RangeId& id : thirds) {
    id = placement.CarveAligned(placement.Find(ours, 1024, kQuantum), 1024, kQuantum);
  }
  placement.PutBack(thirds[0], ours, 7);
  placement.PutBack(thirds[2], theirs, 9);
  const RangeId merged = placement.PutBack(thirds[1], ours, 3);
  CHECK(placement[merged].size == 2048);
  CHECK(placement[merged].links.point == 7);
  CHECK(TotalBytes(placement, theirs) == 1024);
}

}  // namespace
}  // namespace memweir

// Shelves and lanes. A crowd is declared here, so that no test depends on threads really meeting.
#include "core/device/plain_calls.h"

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "core/device/catalog.h"
#include "tests/support/catch.h"

namespace memweir {
namespace {

// Goes the short way and then the general one, as the entry points do.
class Caller : Immovable {
 public:
  explicit Caller(const char* name, const char* setting = "park_timeout_ms=0")
      : device_(OpenDevice({.name = name,
                            .settings = {&setting, 1},
                            .is_private = true,
                            .make_provider = [name](const Settings& settings) {
                              VulkanHandles none;
                              return MakeProvider(name, settings, none);
                            }})) {}
  ~Caller() { DestroyDevice(device_); }

  [[nodiscard]] Access Pool() const { return {device_, Access::kDevice}; }
  [[nodiscard]] Counters counters() const { return Pool()->state().counters; }
  [[nodiscard]] DeviceSlot& slot() const { return device_slots[SlotOf(device_)]; }

  void Gather() const {
    const Access pool = Pool();
    while (!slot().crowd.gathered()) slot().crowd.NoteCall(true, pool->state().counters.num_allocs);
  }

  [[nodiscard]] Grant Allocate(Bytes size, Key stream = 0) const {
    const Grant grant = Shortly([&] { return AllocateAlone(slot(), device_, size, Of(stream)); },
                                [&] { return AllocateInCrowd(device_, size, Of(stream), false); });
    return grant ? grant : Pool()->Allocate({.size = size, .stream = stream});
  }

  void Free(BufferKey key) const {
    if (Shortly([&] { return FreeAlone(slot(), Of(key), 0); },
                [&] { return FreeInCrowd(Of(key), 0); })) {
      return;
    }
    const Access pool = Pool();
    pool->Free(pool->buffers().ByKey(key), {});
  }

  void CheckAllComesBack() const {
    const Access pool = Pool();
    pool->Trim(0, false);
    const Counters& counters = pool->state().counters;
    CHECK(counters.num_allocs == counters.num_frees);
    CHECK(counters.requested.current == 0);
    CHECK(counters.reserved.current == 0);
    CHECK(pool->state().placement.FirstBrokenInvariant() == "");
  }

 private:
  [[nodiscard]] Handle Of(Key key) const { return key != 0 ? HandleBeside(device_, key) : 0; }

  template <class Alone, class InCrowd>
  std::invoke_result_t<Alone> Shortly(const Alone& alone, const InCrowd& in_crowd) const {
    if (!LockAlone(slot())) return in_crowd();
    const std::unique_lock lock(slot().mutex, std::adopt_lock);
    return alone();
  }

  Handle device_;
};

bool FromLane(Grant grant) { return LaneOf(grant.key) < Lanes::kCount; }

Bytes DrawSize(std::mt19937_64& random) {
  const uint64_t bits = random() % 1000 == 0 ? 23 : 8 + (random() % 10);
  return 1 + (random() % (Bytes{1} << bits));
}

// What the figures must be, given calls that take turns.
struct Model {
  struct Live {
    Grant grant;
    Bytes size;
  };

  void Add(Grant grant, Bytes size) {
    const auto above = ends.lower_bound(grant.address);
    if (above != ends.end() && above->first < grant.address + size) ++overlaps;
    if (above != ends.begin() && std::prev(above)->second > grant.address) ++overlaps;
    ends[grant.address] = grant.address + size;
    live.push_back({grant, size});
    counters.CountBegun(size, RoundRequest(size));
  }

  BufferKey Remove(size_t index) {
    std::swap(live[index], live.back());
    const Live gone = live.back();
    live.pop_back();
    ends.erase(gone.grant.address);
    counters.CountEnded(gone.size);
    counters.active.Subtract(RoundRequest(gone.size));
    return gone.grant.key;
  }

  std::vector<Live> live;
  std::map<Address, Address> ends;
  Counters counters;
  int overlaps = 0;
};

auto FiguresOf(const Counters& counters) {
  return std::vector{counters.requested.current, counters.requested.peak(), counters.active.current,
                     counters.active.peak(),     counters.num_allocs,       counters.num_frees,
                     counters.largest_allocation};
}

TEST_CASE("Every figure stays exact as lanes are lent, recalled and dissolved") {
  const Caller caller("sim");
  Model model;
  std::mt19937_64 random(7);
  int without_recall = 0;
  for (int turn = 0; turn < 120; ++turn) {
    if (turn % 20 < 16) caller.Gather();
    // Each new thread has the next lane, and frees what others have allocated.
    std::jthread([&] {
      for (int step = 0; step < 1000; ++step) {
        if (random() % 600 < model.live.size()) {
          caller.Free(model.Remove(random() % model.live.size()));
          continue;
        }
        const uint64_t counted = caller.slot().pool->state().counters.num_allocs;
        const Bytes size = DrawSize(random);
        model.Add(caller.Allocate(size), size);
        without_recall += caller.slot().pool->state().counters.num_allocs == counted;
      }
    }).join();
    CAPTURE(turn);
    REQUIRE(model.overlaps == 0);
    REQUIRE(FiguresOf(caller.counters()) == FiguresOf(model.counters));
    if (turn % 13 == 12) caller.Pool()->Trim(0, false);
    if (turn % 17 == 16) {
      caller.Pool()->ResetPeaks();
      model.counters.ResetPeaks();
    }
  }
  CHECK(without_recall > 5000);
  while (!model.live.empty()) caller.Free(model.Remove(0));
  caller.CheckAllComesBack();
}

TEST_CASE("Threads in lanes never share a byte, while another reads and trims", "[threads]") {
  const Caller caller("host");
  std::array<std::atomic<BufferKey>, 8> handed_over{};
  std::atomic<int> corrupted = 0;
  std::atomic<int> from_lanes = 0;
  const auto churn = [&](uint64_t thread) {
    std::mt19937_64 random(thread);
    std::unique_ptr<StreamSource> none;
    const Key stream = thread % 2 == 0 ? caller.Pool()->CreateStream(none) : 0;
    std::array<Grant, 64> live{};
    const auto mark = [](Grant grant) -> BufferKey& {
      return *reinterpret_cast<BufferKey*>(grant.address);  // NOLINT(performance-no-int-to-ptr)
    };
    for (int step = 0; step < 20'000; ++step) {
      if (step % 2000 == 0) caller.Gather();
      if (thread == 0 && step % 500 == 0) corrupted += caller.counters().cached() > kGiB;
      if (thread == 0 && step % 7000 == 0) caller.Pool()->Trim(0, false);
      Grant& grant = live.at(random() % live.size());
      corrupted += grant && mark(grant) != grant.key;
      BufferKey key = grant.key;
      if (step % 16 == 0) key = handed_over.at(random() % handed_over.size()).exchange(key);
      if (key != 0) caller.Free(key);
      grant = caller.Allocate(8 + (random() % (Bytes{256} << (random() % 9))), stream);
      mark(grant) = grant.key;
      from_lanes += FromLane(grant);
    }
    for (const Grant grant : live) caller.Free(grant.key);
  };
  std::vector<std::future<void>> threads(3);
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::async(std::launch::async, churn, i);
  for (auto& thread : threads) thread.get();
  for (const BufferKey key : handed_over) {
    if (key != 0) caller.Free(key);
  }
  CHECK(corrupted == 0);
  // Under AddressSanitizer host memory is watched, and has no lanes.
  CHECK((from_lanes > 10'000) == caller.Pool()->can_use_lanes());
  CHECK(caller.counters().num_allocs == 60'000);
  caller.CheckAllComesBack();
}

TEST_CASE("A lane refuses a stale handle, and leaves a busy stream's free to the pool") {
  const Caller caller("sim");
  std::unique_ptr<StreamSource> none;
  const Key stream = caller.Pool()->CreateStream(none);
  caller.Gather();
  const Grant first = caller.Allocate(1000);
  REQUIRE(FromLane(first));
  caller.Free(first.key);
  const Grant second = caller.Allocate(1000, stream);
  REQUIRE(second.address == first.address);
  CHECK_THROWS_AS(caller.Free(first.key), Error);

  caller.Pool()->Submit(stream, 0);
  caller.Free(caller.Allocate(5000).key);
  REQUIRE(caller.slot().crowd.lent(LaneOf(second.key)));
  caller.Free(second.key);
  const Grant third = caller.Allocate(1000);
  CHECK(third.address != second.address);
  caller.Free(third.key);
  caller.Pool()->Advance(stream, 0);
  caller.CheckAllComesBack();
}

TEST_CASE("What shelves and lanes keep serves a request for the whole budget") {
  const bool crowded = GENERATE(false, true);
  const Caller caller(crowded ? "sim" : "host", "budget=128MiB");
  if (crowded) caller.Gather();
  std::vector<Grant> small(4000);
  for (Grant& grant : small) grant = caller.Allocate(3000);
  CHECK(FromLane(small.back()) == crowded);
  for (const Grant grant : small) caller.Free(grant.key);
  caller.Free(caller.Allocate(128 * kMiB).key);
  caller.CheckAllComesBack();
}

TEST_CASE("A pool that is short of memory does not grow for a lane") {
  const Caller caller("sim", "budget=8MiB");
  caller.Gather();
  const Grant grant = caller.Allocate(1000);
  CHECK_FALSE(FromLane(grant));
  CHECK_FALSE(caller.slot().crowd.gathered());
  caller.Free(grant.key);
}

TEST_CASE("The pool does not grow for one lane while another has much to spare") {
  const Caller caller("sim");
  const auto fill_and_thin = [&] {
    caller.Gather();
    std::vector<Grant> grants(2048);
    for (Grant& grant : grants) grant = caller.Allocate(kMiB / 16);
    for (size_t i = 0; i < grants.size(); ++i) {
      if (i % 16 != 0) caller.Free(grants[i].key);
    }
  };
  for (int thread = 0; thread < 3; ++thread) std::jthread(fill_and_thin).join();
  CHECK(caller.counters().reserved.peak() <= caller.counters().active.peak() + (40 * kMiB));
}

TEST_CASE("A crowd disperses when large requests keep recalling the lanes") {
  const Caller caller("sim");
  caller.Gather();
  for (int i = 0; i < 100; ++i) {
    caller.Free(caller.Allocate(1000).key);
    caller.Free(caller.Allocate(kMiB).key);
  }
  CHECK_FALSE(caller.slot().crowd.gathered());
}

}  // namespace
}  // namespace memweir

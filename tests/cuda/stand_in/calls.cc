// What every call goes through, and the control functions that concern calls.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/cuda/stand_in/driver.h"
#include "tests/cuda/stand_in/stand_in.h"

namespace stand_in {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

struct Refusal {
  CUresult error;
};

struct Function {
  uint64_t calls = 0;
  uint64_t skip = 0;
  uint64_t failures = 0;
  CUresult error = CUDA_SUCCESS;
};

using Callbacks = std::vector<std::pair<CUhostFn, void*>>;

struct Calls {
  std::mutex mutex;
  std::map<std::string, Function, std::less<>> functions;
  std::string violations;
  Callbacks deferred;
  bool initialized = false;
  std::atomic<const char*> forbidden = nullptr;  // Why no call may be made any more.
};

// Like all the state it is never destroyed, so that a call during exit can be told of.
Calls& TheCalls() {
  static auto* const calls = new Calls;
  return *calls;
}

thread_local std::string_view current_function;

[[noreturn]] void Die(const std::string& why) {
  std::fprintf(stderr, "CUDA stand-in: %s\n", why.c_str());
  _exit(STAND_IN_VIOLATION_STATUS);
}

using Settings = std::map<std::string_view, int64_t>;

int64_t& Find(Settings& settings, std::string_view name) {
  const auto found = settings.find(name);
  if (found == settings.end()) Die("there is no setting " + std::string(name));
  return found->second;
}

Settings* ReadSettings() {
  auto* settings = new Settings{{"version", 13000},
                                {"stub", 0},
                                {"devices", 2},
                                {"capacity", 80 * kGiB},
                                {"outside", 0},
                                {"granularity", 2 << 20},
                                {"largest_reservation", 65536 * kGiB},
                                {"pinned_capacity", 1024 * kGiB},
                                {"peers", 1},
                                {"refused_peers", 0},
                                {"unmappable", 0},
                                {"virtual_memory", 1},
                                {"memory_pools", 1},
                                {"rdma", 1},
                                {"exports", 1},
                                {"exports_forbidden", 0},
                                {"integrated", 0},
                                {"host_register", 1},
                                {"host_pages", 1},
                                {"numa_node", -1},
                                {"create_ns", 0},
                                {"map_ns", 0},
                                {"unmap_ns", 0},
                                {"link_bytes_per_us", 25'000},
                                {"read_only_register", 1},
                                {"host_pointer_for_registered", 1},
                                {"placeholders", 0},
                                {"lazy_copies", 0},
                                {"finish_on_wait", 0},
                                {"finish_on_sleep", 0},
                                {"lag", 0},
                                {"instant_queries", 0},
                                {"hang_ms", 30000}};
  const char* variable = std::getenv("CUDA_STAND_IN");
  for (std::string rest = variable ? variable : ""; !rest.empty();) {
    const std::string item = rest.substr(0, rest.find(','));
    rest.erase(0, item.size() + 1);
    const size_t equals = item.find('=');
    Find(*settings, item.substr(0, equals)) = std::stoll(item.substr(equals + 1));
  }
  return settings;
}

Function& FunctionNamed(std::string_view name) {
  auto& functions = TheCalls().functions;
  const auto found = functions.find(name);
  return found != functions.end() ? found->second : functions[std::string(name)];
}

void CountOrFail() {
  Function& function = FunctionNamed(current_function);
  ++function.calls;
  if (function.skip > 0) {
    --function.skip;
  } else if (function.failures > 0) {
    --function.failures;
    Refuse(function.error);
  }
}

CUresult Locked(std::string_view function, bool await_callbacks, Body body) {
  CUresult result = CUDA_SUCCESS;
  Callbacks callbacks;
  {
    const std::scoped_lock lock(TheCalls().mutex);
    current_function = function.substr(0, function.find('_'));
    try {
      Progress();
      body();
    } catch (const Refusal& refusal) {
      result = refusal.error;
    }
    callbacks.swap(TheCalls().deferred);
  }
  if (callbacks.empty()) return result;
  std::thread internal([callbacks] {
    ThisThread().in_callback = true;
    for (const auto& [destroy, pointer] : callbacks) destroy(pointer);
  });
  await_callbacks ? internal.join() : internal.detach();
  return result;
}

const char* Keep(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

void AtExit() {
  if (TheCalls().forbidden == nullptr) StandInBeginExit();
}

int64_t MappedBytes(Mapping::Origin origin) {
  uint64_t bytes = 0;
  for (const auto& [address, mapping] : State().mappings) {
    if (mapping.origin == origin) bytes += mapping.size;
  }
  return static_cast<int64_t>(bytes);
}

int64_t Gauge(std::string_view name) {
  const Driver& state = State();
  if (name == "pinned_bytes") return MappedBytes(Mapping::kPinned);
  if (name == "registered_bytes") return MappedBytes(Mapping::kRegistered);
  if (name == "streams") return std::ssize(state.streams.live);
  if (name == "events") return std::ssize(state.events.live);
  if (name == "pools") return std::ssize(state.pools.live);
  if (name == "blocked_threads") return state.blocked_threads;
  if (name == "creates") return state.counts.creates;
  if (name == "maps") return state.counts.maps;
  if (name == "unmaps") return state.counts.unmaps;
  if (name == "host_waits") return state.counts.host_waits;
  if (name == "device_waits") return state.counts.device_waits;
  if (name == "virtual_ns") return VirtualNow();
  if (name == "host_page_bytes") return static_cast<int64_t>(state.host_page_bytes);
  uint64_t sum = 0;
  if (name == "device_bytes") {
    for (const Device& device : state.devices) sum += device.used_bytes;
  } else if (name == "address_bytes") {
    for (const auto& [address, range] : state.reservations) sum += range.by_caller ? range.size : 0;
  } else if (name == "unfinished_work") {
    for (const auto& [id, queue] : state.unfinished) sum += queue.size();
  } else {
    return Setting(name);
  }
  return static_cast<int64_t>(sum);
}

}  // namespace

int64_t VirtualNow() {
  const Counts& counts = State().counts;
  return (counts.creates * Setting("create_ns")) + (counts.maps * Setting("map_ns")) +
         (counts.unmaps * Setting("unmap_ns")) + counts.waited_ns;
}

Driver& State() {
  static auto* const state = new Driver;
  return *state;
}

Thread& ThisThread() {
  static std::atomic<uint64_t> threads = 0;
  thread_local Thread thread{.id = ++threads};
  return thread;
}

int64_t& Setting(std::string_view name) {
  static Settings* const settings = ReadSettings();
  return Find(*settings, name);
}

void Initialize() {
  if (std::exchange(TheCalls().initialized, true)) return;
  std::atexit(AtExit);
  pthread_atfork(nullptr, nullptr, [] { TheCalls().forbidden = " was called in a forked child"; });
}

CUresult Enter(const char* function, Kind kind, Body body) {
  if (const char* why = TheCalls().forbidden) Die(std::string(function) + why);
  return Locked(function, kind == Kind::kRunsCallbacks, [&] {
    CountOrFail();
    if (Setting("stub") != 0) Refuse(CUDA_ERROR_STUB_LIBRARY);
    Require(!ThisThread().in_callback, "called by a destructor", CUDA_ERROR_NOT_PERMITTED);
    Require(TheCalls().initialized || kind == Kind::kBeforeInit, "called before cuInit",
            CUDA_ERROR_NOT_INITIALIZED);
    if (kind == Kind::kUnsafe) ForbidUnsafeCall();
    body();
  });
}

void Control(const char* function, Body body) { Locked(function, true, body); }

void Refuse(CUresult error) { throw Refusal{error}; }

void RecordViolation(std::string_view what) {
  TheCalls().violations.append(current_function).append(": ").append(what).append("\n");
}

void Require(bool holds, std::string_view broken, CUresult error) {
  if (holds) return;
  RecordViolation(broken);
  Refuse(error);
}

void Pause() {
  TheCalls().mutex.unlock();
  usleep(200);
  TheCalls().mutex.lock();
}

void Defer(CUhostFn function, void* argument) {
  TheCalls().deferred.emplace_back(function, argument);
}

extern "C" {

int64_t StandInSet(const char* name, int64_t value) {
  Control(__func__, [&] { std::swap(Setting(name), value); });
  return value;
}

int64_t StandInGet(const char* name) {
  int64_t value = 0;
  Control(__func__, [&] { value = Gauge(name); });
  return value;
}

void StandInFail(const char* function, uint64_t skip, uint64_t count, CUresult error) {
  Control(__func__, [&] {
    Function& failing = FunctionNamed(function);
    failing = {failing.calls, skip, count, error};
  });
}

uint64_t StandInCalls(const char* function) {
  uint64_t calls = 0;
  Control(__func__, [&] {
    for (const auto& [name, counted] : TheCalls().functions) {
      if (function == nullptr || name == function) calls += counted.calls;
    }
  });
  return calls;
}

const char* StandInCalledFunctions() {
  std::string names;
  Control(__func__, [&] {
    for (const auto& [name, counted] : TheCalls().functions) {
      if (counted.calls > 0) names.append(names.empty() ? "" : " ").append(name);
    }
  });
  return Keep(names);
}

void StandInResetCalls() {
  Control(__func__, [] {
    for (auto& [name, counted] : TheCalls().functions) counted.calls = 0;
    State().counts = {};
  });
}

const char* StandInTakeViolations() {
  std::string violations;
  Control(__func__, [&] { violations.swap(TheCalls().violations); });
  return Keep(violations);
}

void StandInBeginExit() {
  const std::scoped_lock lock(TheCalls().mutex);
  if (!TheCalls().violations.empty()) Die(TheCalls().violations);
  TheCalls().forbidden = " was called after the exit began";
}

}  // extern "C"
}  // namespace stand_in

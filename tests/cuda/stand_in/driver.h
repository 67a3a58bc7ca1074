// The stand-in's state. One lock, taken by Enter or Control, guards all of it.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stand_in {

inline constexpr int kMaxDevices = 8;

// ------------------------------------------------------------------------------------ Calls --

// Refers to a lambda for the length of a call. It compiles much faster than std::function.
class Body {
 public:
  template <typename Lambda>
  Body(const Lambda& lambda)
      : lambda_(&lambda), run_([](const void* self) { (*static_cast<const Lambda*>(self))(); }) {}
  void operator()() const { run_(lambda_); }

 private:
  const void* lambda_;
  void (*run_)(const void*);
};

enum class Kind : uint8_t {
  kOrdinary,
  kBeforeInit,    // Works without cuInit.
  kUnsafe,        // "Potentially unsafe" while a stream captures.
  kRunsCallbacks  // Returns after the destructors that it caused, which spares tests a wait.
};

// Runs the body of a driver function, or of a control function.
CUresult Enter(const char* function, Kind kind, Body body);
inline CUresult Enter(const char* function, Body body) {
  return Enter(function, Kind::kOrdinary, body);
}
void Control(const char* function, Body body);

// Ends the call with an error that a correct caller may meet.
[[noreturn]] void Refuse(CUresult error);
void RecordViolation(std::string_view what);
// Unless the rule holds, records a violation and ends the call with the error.
void Require(bool holds, std::string_view broken, CUresult error = CUDA_ERROR_INVALID_VALUE);

int64_t& Setting(std::string_view name);
inline uint64_t SizeSetting(std::string_view name) { return static_cast<uint64_t>(Setting(name)); }
void Initialize();
// Gives up the lock for a moment.
void Pause();
// Has a user object's destructor run once the lock is given up.
void Defer(CUhostFn function, void* argument);

inline uint64_t RoundUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

inline bool Overlap(uint64_t a, uint64_t a_size, uint64_t b, uint64_t b_size) {
  return a < b + b_size && b < a + a_size;
}

// The handle that ended last is the next to be given out.
template <typename Handle, typename Object>
class Handles {
 public:
  explicit Handles(uint64_t first) : next_(first) {}

  Handle Add(std::shared_ptr<Object> object) {
    if (ended_.empty()) ended_.push_back(next_ += 64);
    const uint64_t number = ended_.back();
    ended_.pop_back();
    live[number] = std::move(object);
    return __builtin_bit_cast(Handle, number);
  }
  const std::shared_ptr<Object>& operator[](Handle handle) const {
    const auto found = live.find(__builtin_bit_cast(uint64_t, handle));
    Require(found != live.end(), "the handle is dead or was never given out",
            CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }
  void End(Handle handle) {
    (*this)[handle];
    ended_.push_back(__builtin_bit_cast(uint64_t, handle));
    live.erase(ended_.back());
  }

  std::map<uint64_t, std::shared_ptr<Object>> live;

 private:
  uint64_t next_;
  std::vector<uint64_t> ended_;
};

// ------------------------------------------------------------------------------------- Work --

// A vector clock: for each stream's id, the ticket of the last of its work that comes before.
using Clock = std::map<uint64_t, uint64_t>;

void Merge(Clock& into, const Clock& from);
// The same, but drops what has finished.
void Follow(Clock& into, const Clock& from);
bool HasFinished(const Clock& clock);
// All that is unfinished of `earlier` is in `later` too.
bool IsOrdered(const Clock& earlier, const Clock& later);

// A piece of device memory, which is a range of one sparse file; or the host's, at its address.
struct Storage {
  Storage(CUdevice owner, uint64_t bytes, uint64_t charged_bytes);
  Storage(const Storage&) = delete;
  ~Storage();

  CUdevice device;
  uint64_t offset;
  uint64_t size;
  uint64_t charged;
  bool written = false;
  bool on_host = false;
  bool for_rdma = false;
  bool exportable = false;
  int own_file = -1;  // Once it is exported or imported, its bytes lie here instead.
};

struct Extent {
  uint64_t address;
  uint64_t size;
  bool writes;
  std::shared_ptr<Storage> storage;  // Null for host memory.
  uint64_t physical;                 // The offset in the file, or the host address.
};

struct Operation {
  enum Type : uint8_t { kMarker, kKernel, kFill, kToDevice, kToHost, kOnDevice, kWaitValue };
  Type type = kMarker;
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t other = 0;  // A copy's host address, or its source on the device.
  uint32_t value = 0;
  bool between_peers = false;  // The driver routes the copy, so it needs no access of the device's.
};

struct Work {
  Operation operation;
  uint64_t ticket = 0;
  Clock after;
  bool held = false;
  std::vector<Extent> extents;
  std::string staged;  // What a copy from pageable memory has read already.
  std::shared_ptr<void> keeps;
};

struct Capture;

struct Stream {
  uint64_t id = 0;
  CUdevice device = 0;
  bool blocking = true;
  bool legacy = false;
  bool green = false;
  Clock clock;
  std::shared_ptr<Capture> capture;
  Clock captured;  // Like `clock`, with the numbers of the capture's nodes.
};

struct Event {
  CUdevice device = 0;
  Clock clock;
  std::shared_ptr<Capture> capture;  // If it was last recorded in one, `clock` is of its nodes.
  bool green = false;
  bool of_context = false;  // True if cuCtxRecordEvent recorded it last.
};

// Orders a stream that is not capturing with the legacy one, as any use of it does.
void Synchronise(Stream& stream);
// Lets later users of the context and of its legacy stream know of the stream's clock.
void Publish(const Stream& stream);
// Enqueues or captures, and gives the ticket.
uint64_t Submit(Stream& stream, const Operation& operation, std::shared_ptr<void> keeps = nullptr);
std::vector<Extent> ExtentsOf(const Operation& operation, CUdevice device, const Clock& after);
bool Conflict(const std::vector<Extent>& some, const std::vector<Extent>& others);
// Runs all the work that can run.
void Progress();
void Poll(const Clock& clock, bool whole_device = false);
void Await(Clock clock);
// Records a violation if work that is unfinished, and not in `ordered`, uses these addresses.
void CheckIdle(uint64_t address, uint64_t size, const Clock& ordered = {});

// The stream or event, whose context must be sound.
Stream& StreamOf(CUstream handle);
Event& EventOf(CUevent handle);

// ---------------------------------------------------------------------------------- Captures --

struct UserObject {
  UserObject(CUhostFn destructor, void* data) : destroy(destructor), pointer(data) {}
  UserObject(const UserObject&) = delete;
  ~UserObject() { Defer(destroy, pointer); }

  CUhostFn destroy;
  void* pointer;
  unsigned callers_references = 0;
};

struct Node {
  Operation operation;
  uint64_t stream_id;
  std::vector<Extent> extents;
};

struct Graph {
  std::vector<Operation> operations;
  std::vector<std::shared_ptr<void>> keeps;  // User objects, and the memory of allocation nodes.
  Clock launches;
};

struct Capture {
  uint64_t id = 0;
  uint64_t thread = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  CUgraph graph = nullptr;
  std::vector<Stream*> streams;  // The first began it.
  std::vector<Node> nodes;
  bool invalidated = false;
  bool ended = false;
};

// Each of these ends the call and invalidates the captures that forbid it, if any do.
void ForbidUnsafeCall();
void ForbidInCapture(const std::shared_ptr<Capture>& capture,
                     CUresult error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
void ForbidWhileContextCaptures(CUdevice device);
void ForbidImplicitDependency(const Stream& stream);

void AddNode(Stream& stream, const Operation& operation);
void WaitInCapture(Stream& stream, const Event& event, unsigned flags);

// ------------------------------------------------------------------------------------ Memory --

struct Pool;

struct Mapping {
  enum Origin : uint8_t { kMapped, kAllocated, kPool, kGraph, kPinned, kRegistered };
  Origin origin;
  uint64_t size;
  std::shared_ptr<Storage> storage;
  uint64_t offset = 0;
  unsigned readers = 0;  // A bit for each device.
  unsigned writers = 0;
  std::shared_ptr<Pool> pool;
  Clock allocated_after;
};

struct Reservation {
  uint64_t size;
  bool by_caller;
};

uint64_t FreeBytes(CUdevice device);
uint64_t ReserveAddresses(uint64_t size, uint64_t alignment, bool by_caller);
uint64_t AllocateDeviceMemory(CUdevice device, uint64_t size, Mapping::Origin origin);
void FreeDeviceMemory(uint64_t address);
Mapping& MappingAt(uint64_t address);
bool IsPinned(uint64_t address);
void ApplyAccess(const CUmemAccessDesc& access, CUdevice owner, unsigned& readers,
                 unsigned& writers);
// Finds the bytes behind a range, which the device must be allowed to use, unless it is kAnyDevice.
inline constexpr CUdevice kAnyDevice = -1;
void Resolve(uint64_t address, uint64_t size, bool writes, CUdevice device, const Clock& after,
             std::vector<Extent>& extents);
void Read(const Extent& extent, char* data);
void Write(const Extent& extent, const char* data);
void Fill(const Extent& extent, char value);
void RequireVirtualMemory();

void FreeToPool(uint64_t address, const Clock& after);
// What pools do whenever the host synchronises.
void ShedPools();

// ----------------------------------------------------------------------------------- Devices --

// A device with its primary context.
struct Device {
  int retained = 0;
  uint64_t resets = 0;
  CUresult sticky_error = CUDA_SUCCESS;
  uint64_t used_bytes = 0;
  uint64_t peak_graph_bytes = 0;
  Clock all_work;
  Clock blocking_work;
  Clock legacy_work;
  std::map<uint64_t, Stream> default_streams;  // By thread; the legacy stream is under 0.
  Stream green_default_stream;                 // A device has one green context.
  unsigned enabled_peers = 0;  // A bit for each device that may use its blocks of cuMemAlloc.
};

struct Thread {
  uint64_t id;
  std::array<CUcontext, 64> contexts;
  size_t depth;
  CUstreamCaptureMode capture_mode;
  bool in_callback;
};

// StandInGet reports these.
struct Counts {
  int64_t creates = 0;
  int64_t maps = 0;
  int64_t unmaps = 0;
  int64_t host_waits = 0;
  int64_t device_waits = 0;
  // These are in virtual time, in which copies take turns on the link beside the host's calls.
  int64_t waited_ns = 0;
  int64_t link_free_ns = 0;
  std::map<CUstream, int64_t> copied_ns;
};
int64_t VirtualNow();

struct Driver {
  uint64_t host_page_bytes = 0;
  std::array<Device, kMaxDevices> devices;
  Handles<CUstream, Stream> streams{0x1000'0000};
  Handles<CUevent, Event> events{0x2000'0000};
  Handles<CUgraph, Graph> graphs{0x3000'0000};
  Handles<CUgraphExec, Graph> executables{0x4000'0000};
  Handles<CUuserObject, UserObject> user_objects{0x5000'0000};
  Handles<CUmemoryPool, Pool> pools{0x6000'0000};
  Handles<CUmemGenericAllocationHandle, Storage> allocations{0x7000'0000};
  std::map<uint64_t, Reservation> reservations;
  std::map<uint64_t, Mapping> mappings;
  std::map<uint64_t, std::list<Work>> unfinished;  // By stream id; no list is empty.
  std::vector<std::shared_ptr<Capture>> captures;
  uint64_t last_id = 0;
  int64_t blocked_threads = 0;
  Counts counts;
  std::deque<Clock> lagging;  // The kernels that the setting `lag` will finish, oldest first.
  // How often the poller had slept at its last poll. Both new work and a wait forget it.
  std::optional<int64_t> sleeps_at_poll;
};

Driver& State();
Thread& ThisThread();

Device& DeviceAt(CUdevice device);
// The same, if it has no sticky error.
Device& SoundDevice(CUdevice device);
CUdevice CurrentDevice();
bool GreenIsCurrent();
CUcontext ContextOf(CUdevice device, bool green = false);
CUdevice DeviceOf(CUcontext context);

}  // namespace stand_in

// What only C callers meet. The format and the files are tested in Python, which can read them.
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/temporary_file.h"

namespace memweir::test {
namespace {

std::string SnapshotOf(const Device& device) {
  std::string pickle;
  MW_WriteCallback* const append = [](void* text, const void* bytes, size_t size) {
    static_cast<std::string*>(text)->append(static_cast<const char*>(bytes), size);
    return true;
  };
  MW_CALL(Device_Snapshot, .device = device, .write = append, .user_context = &pickle);
  return pickle;
}

bool HasText(const std::string& pickle, const char* text) {
  return pickle.find(text) != std::string::npos;
}

struct StackContext {
  const Device* device;
  std::atomic<int> calls = 0;
  std::atomic<int> releases = 0;
};

void RecordWithStacks(StackContext& context, const char* path = nullptr) {
  MW_StackCallback* const stack = [](void* user, MW_Frame* frames, size_t capacity) {
    auto& own = *static_cast<StackContext*>(user);
    ++own.calls;
    own.device->Cycle(1);
    frames[0] = {.file = "model.cc", .function = "Forward", .line = 7};
    return capacity + 1;  // Too many, and the rest are null.
  };
  MW_ReleaseCallback* const release = [](void* user) {
    ++static_cast<StackContext*>(user)->releases;
  };
  MW_CALL(Device_Record, .device = *context.device, .max_events = 64, .path = path, .stack = stack,
          .user_context = &context, .release = release);
}

TEST_CASE("A stack callback may call back in, and is released when the recording changes") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  StackContext context{&device};
  RecordWithStacks(context);
  device.Cycle(kMiB);
  CHECK(context.calls == 1);
  CHECK(HasText(SnapshotOf(device), "Forward"));

  CheckError(MW_TRY(Device_Record, .device = device, .max_events = MW_NO_LIMIT),
             MW_Error_Code_INVALID_ARGUMENT, "at most");
  CHECK(context.releases == 0);
  MW_CALL(Device_Record, .device = device);
  CHECK(context.releases == 1);
  CHECK(HasText(SnapshotOf(device), "Forward"));
  MW_CALL(Device_Record, .device = device, .stop = true);
  CHECK(!HasText(SnapshotOf(device), "Forward"));
}

TEST_CASE("A snapshot replaces bytes that are not UTF-8, and keeps those that are") {
  const Device device = Device::Private("sim");
  const Buffer buffer =
      device.Allocate(1, {.tag = "\xC3\xA9\xF0\x9F\x98\x80|\xFF|\xC0\x80|\xE2\x82"});
  CHECK(HasText(SnapshotOf(device), "\u00E9\U0001F600|\uFFFD|\uFFFD\uFFFD|\uFFFD\uFFFD"));
}

TEST_CASE("A snapshot that is cancelled leaves the former file") {
  const Device device = Device::Private("sim");
  const TemporaryFile file("former");
  MW_WriteCallback* const refuse = [](void*, const void*, size_t) { return false; };
  CheckError(MW_TRY(Device_Snapshot, .device = device, .path = file.path(), .write = refuse),
             MW_Error_Code_CANCELLED, "refused");
  CHECK(file.Read() == "former");
  CheckError(MW_TRY(Device_Snapshot, .device = device), MW_Error_Code_INVALID_ARGUMENT, "path");
}

TEST_CASE("Recordings start, stop and are written while threads allocate and fail", "[threads]") {
  const TemporaryFile file("");
  const Device device = Device::Private("host", {"budget=64MiB", "check=true", kNeverPark});
  StackContext context{&device};
  std::atomic<int> rounds = 0;
  {
    std::vector<std::jthread> threads;
    for (uint64_t size = 1; size <= 3; ++size) {
      threads.emplace_back([&, size](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++rounds) {
          device.Cycle(size * kKiB, {.tag = "work"});
          (void)device.TryAllocate(kGiB);
        }
      });
    }
    for (int turn = 0; turn < 5; ++turn) {
      RecordWithStacks(context, file.path());
      CHECK(Eventually([&, start = rounds.load()] { return rounds > start + 20; }));
      CHECK(HasText(SnapshotOf(device), "work"));
      MW_CALL(Device_Record, .device = device, .stop = true);
    }
  }
  CHECK(context.releases == 5);
  CHECK(HasText(file.Read(), "oom"));
  CheckAllComesBack(device);
}

}  // namespace
}  // namespace memweir::test

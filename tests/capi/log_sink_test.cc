#include <functional>
#include <map>
#include <string>
#include <utility>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

using Sink = std::function<bool(const MW_LogRecord& record)>;

// The library's release callback deletes the sink, so a sanitizer sees one that is early, repeated
// or missing.
Hook AddSink(const Device& device, Sink sink) {
  const auto call = [](void* context, const MW_LogRecord* record) {
    return (*static_cast<Sink*>(context))(*record);
  };
  const auto release = [](void* context) { delete static_cast<Sink*>(context); };
  return Hook(MW_CALL(Device_AddLogSink, .device = device, .sink = call,
                      .user_context = new Sink(std::move(sink)), .release = release)
                  .hook);
}

TEST_CASE("The log accounts for every byte that is obtained and released") {
  ON_DEVICES_WITH_OUR_CACHE();
  const Device device = Device::Private(name);
  std::map<std::string, uint64_t> bytes;
  std::string failures;
  const Hook hook = AddSink(device, [&](const MW_LogRecord& record) {
    bytes[record.operation] += record.size;
    failures += record.failure;
    return record.struct_size == MW_LogRecord_STRUCT_SIZE;
  });
  const std::string kind = HasPages(name) ? "page" : "block";

  device.Cycle(50 * kMiB);
  const uint64_t reserved = device.Stats().reserved_bytes;
  CHECK(bytes["allocate_block"] + bytes["create_page"] == reserved);
  device.Trim();
  CHECK(bytes["release_" + kind] == reserved);
  CHECK(failures.empty());
  CHECK(device.DriverStats().dropped_log_records == 0);
}

TEST_CASE("A wait between streams is logged") {
  const Device device = Device::Private("sim", {"budget=8MiB"});
  const Stream first = device.CreateStream();
  const Stream second = device.CreateStream();
  int waits = 0;
  const Hook hook = AddSink(device, [&](const MW_LogRecord& record) {
    if (record.operation == std::string("wait_stream")) ++waits;
    return true;
  });
  device.CycleBusy(8 * kMiB, first);
  device.Cycle(8 * kMiB, {.stream = second});
  CHECK(waits == 1);
}

TEST_CASE("A failing sink only counts dropped records, and other sinks still get them") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  uint64_t records = 0;
  const Hook failing = AddSink(device, [](const MW_LogRecord&) { return false; });
  const Hook working = AddSink(device, [&](const MW_LogRecord&) { return ++records > 0; });
  device.Cycle(50 * kMiB);
  CheckAllComesBack(device);
  CHECK(records > 0);
  CHECK(device.DriverStats().dropped_log_records == records);
}

TEST_CASE("A removed sink hears nothing more") {
  const Device device = Device::Private("sim");
  int records = 0;
  const Hook hook = AddSink(device, [&](const MW_LogRecord&) { return ++records > 0; });
  device.Cycle(kMiB);
  MW_CALL(Hook_Remove, .hook = hook);
  const int heard = records;
  CHECK(device.Trim() > 0);
  CHECK(heard > 0);
  CHECK(records == heard);
}

TEST_CASE("A sink may call back in, and the records of its own calls are dropped") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  int depth = 0;
  bool nested = false;
  Buffer from_sink;
  const Hook hook = AddSink(device, [&](const MW_LogRecord&) {
    nested = nested || depth > 0;
    ++depth;
    if (device.Stats().requested_bytes < 100 * kMiB) from_sink = device.Allocate(100 * kMiB);
    --depth;
    return true;
  });
  device.Cycle(kMiB);
  MW_CALL(Hook_Remove, .hook = hook);
  CHECK(from_sink.Info().size == 100 * kMiB);
  CHECK_FALSE(nested);
  CHECK(device.DriverStats().dropped_log_records > 0);
  CheckIdentities(device);
}

}  // namespace
}  // namespace memweir::test

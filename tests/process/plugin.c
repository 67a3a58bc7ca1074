/* A runtime that a host loads and unloads, and that knows nothing of the host's other clients. */
#include "tests/process/client.h"

static void* library;
static const MW_Api* api;
static MW_Device* device;
static MW_Hook* sink;
static int releases;

static bool take_record(void* context, const MW_LogRecord* record) {
  REQUIRE(context == &releases && record != NULL);
  return true;
}

static void count_release(void* context) { ++*(int*)context; }

/* NOLINTBEGIN(misc-use-internal-linkage): the host finds these by name. */

/* Gives a buffer that is filled with the low byte of its size. */
MW_Buffer* plugin_start(const char* path, uint64_t size) {
  library = find_or_load(path);
  api = api_in(library);
  device = CALL(api, Device_Open, .name = "host").device;
  sink = CALL(api, Device_AddLogSink, .device = device, .sink = take_record,
              .user_context = &releases, .release = count_release)
             .hook;
  const MW_Device_Allocate_Args grant = CALL(api, Device_Allocate, .device = device, .size = size);
  for (uint64_t index = 0; index < size; ++index)
    ((unsigned char*)grant.address)[index] = (unsigned char)size;
  return grant.buffer;
}

uint64_t plugin_sees(void) { return requested_on(api, device); }

/* NOLINTEND(misc-use-internal-linkage) */

__attribute__((destructor)) static void stop(void) {
  (void)CALL(api, Hook_Remove, .hook = sink);
  REQUIRE(releases == 1);
  (void)CALL(api, Device_Close, .device = device);
  REQUIRE(dlclose(library) == 0);
}

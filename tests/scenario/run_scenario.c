/* Usage: run_scenario scenario.txt DEVICE */
#include <ctype.h>
#include <inttypes.h>
#include <memweir/memweir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kSlots = 16, kNumbers = 5 };

static const MW_Api* api;
static const char* script;
static MW_Device* device;
static MW_Buffer* buffers[kSlots];
static MW_Stream* streams[kSlots];
static MW_Account* accounts[kSlots];
static MW_OomCause cause;

static void fail(const char* why) {
  (void)fprintf(stderr, "run_scenario: %s\n", why);
  exit(1);
}

/* Notes running out of memory. Any other error ends the program. */
static void check(MW_Error* error) {
  if (error == NULL) return;
  MW_Error_OutOfMemory_Args oom = {MW_Error_OutOfMemory_Args_STRUCT_SIZE, .error = error};
  MW_Error_Message_Args message = {MW_Error_Message_Args_STRUCT_SIZE, .error = error};
  MW_Error_Destroy_Args destroy = {MW_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  api->MW_Error_OutOfMemory(&oom);
  api->MW_Error_Message(&message);
  if (oom.cause == MW_OomCause_NONE) fail(message.message);
  cause = oom.cause;
  api->MW_Error_Destroy(&destroy);
}

/* Declares the argument struct `args`, and makes the call. */
#define CALL(args, function, ...)                                                   \
  function##_Args args = {.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__}; \
  check(api->function(&(args)))

static void step(const char* verb, const uint64_t n[kNumbers]) {
  if (strcmp(verb, "stream") == 0) {
    CALL(args, MW_Stream_Create, .device = device);
    streams[n[0]] = args.stream;
  } else if (strcmp(verb, "account") == 0) {
    CALL(args, MW_Account_Create, .device = device, .name = "account", .limit_bytes = n[1],
         .limit_is_set = true);
    accounts[n[0]] = args.account;
  } else if (strcmp(verb, "allocate") == 0) {
    CALL(args, MW_Device_Allocate, .device = device, .size = n[1], .alignment = n[2],
         .stream = streams[n[3]], .account = accounts[n[4]]);
    buffers[n[0]] = args.buffer;
  } else if (strcmp(verb, "map") == 0) {
    CALL(args, MW_Device_MapFile, .device = device, .path = script, .offset = n[1], .size = n[2],
         .size_is_set = true);
    buffers[n[0]] = args.buffer;
  } else if (strcmp(verb, "crop") == 0) {
    CALL(args, MW_Buffer_Crop, .buffer = buffers[n[1]], .offset = n[2], .size = n[3]);
    buffers[n[0]] = args.crop;
  } else if (strcmp(verb, "retain") == 0) {
    CALL(args, MW_Buffer_Retain, .buffer = buffers[n[0]]);
  } else if (strcmp(verb, "use") == 0) {
    CALL(args, MW_Buffer_RecordUse, .buffer = buffers[n[0]], .stream = streams[n[1]]);
  } else if (strcmp(verb, "free") == 0) {
    CALL(args, MW_Buffer_Free, .buffer = buffers[n[0]], .stream = streams[n[1]]);
  } else if (strcmp(verb, "submit") == 0) {
    CALL(args, MW_Stream_Submit, .stream = streams[n[0]]);
  } else if (strcmp(verb, "advance") == 0) {
    CALL(args, MW_Stream_Advance, .stream = streams[n[0]]);
  } else if (strcmp(verb, "budget") == 0) {
    CALL(args, MW_Device_SetBudget, .device = device, .budget_bytes = n[0]);
  } else if (strcmp(verb, "trim") == 0) {
    CALL(args, MW_Device_Trim, .device = device, .keep_bytes = n[0]);
  } else if (strcmp(verb, "reset") == 0) {
    CALL(args, MW_Device_ResetPeakStats, .device = device);
  } else {
    fail("unknown step");
  }
}

static void print_figures(const char* verb) {
  char json[MW_FAILURE_REPORT_JSON_SIZE];
  CALL(stats, MW_Device_Stats, .device = device);
  CALL(ledger, MW_Device_Accounting, .device = device);
  CALL(report, MW_Device_FailureReport, .device = device, .json = json,
       .json_capacity = sizeof json);
  const uint64_t figures[] = {
      cause,
      stats.device_memory_source == MW_MemorySource_SIMULATED ? stats.device_free_bytes : 0,
      stats.device_total_bytes,
      stats.device_memory_source,
      stats.active_bytes,
      stats.requested_bytes,
      stats.reserved_bytes,
      stats.cached_bytes,
      stats.peak_active_bytes,
      stats.peak_reserved_bytes,
      stats.peak_requested_bytes,
      stats.num_allocs,
      stats.num_frees,
      stats.num_oom,
      stats.num_inflight_park_waits,
      stats.wrapped_bytes,
      stats.wrapped_allocs,
      ledger.outstanding_bytes,
      ledger.released_bytes_low};
  printf("%s", verb);
  for (size_t i = 0; i < sizeof figures / sizeof figures[0]; ++i) printf(" %" PRIu64, figures[i]);
  printf(" %s\n", json);
}

int main(int argc, char** argv) {
  if (argc != 3) fail("give a script and a device");
  api = MW_GetApi();
  script = argv[1];
  const char* settings[] = {"park_timeout_ms=10"};
  CALL(opened, MW_Device_Open, .name = argv[2], .settings = settings, .num_settings = 1,
       .is_private = true);
  device = opened.device;

  FILE* file = fopen(script, "r");
  if (file == NULL) fail("cannot open the script");
  char line[256];
  while (fgets(line, sizeof line, file) != NULL) {
    if (!isalpha((unsigned char)line[0])) continue;
    char* const verb_end = line + strcspn(line, " \n");
    char* rest = verb_end;
    uint64_t numbers[kNumbers];
    for (int i = 0; i < kNumbers; ++i) numbers[i] = strtoull(rest, &rest, 10);
    *verb_end = '\0';
    cause = MW_OomCause_NONE;
    step(line, numbers);
    print_figures(line);
  }
  return fclose(file);
}

/* exiting LIBRARY: ends 100 processes in each way, with live buffers and pending frees. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>

#include "tests/process/client.h"

enum Ending {
  kAtOnce,
  kUnderBusyThreads,
  kFromAnotherThread,
  kInsideACallback,
  kWithALateUser,
  kEndings
};

static const MW_Api* api;
static MW_Device* device;
static MW_Buffer* live;
static sem_t churning;

static uint64_t never_finishes(void* context, uint64_t point, uint64_t timeout_ns) {
  REQUIRE(context == NULL && point != 0 && timeout_ns != UINT64_MAX);
  return 0;
}

static void churn(void) {
  (void)CALL(api, Buffer_Free,
             .buffer = CALL(api, Device_Allocate, .device = device, .size = 9 << 20).buffer);
  (void)CALL(api, Device_Trim, .device = device);
}

static void* churn_for_ever(void* unused) {
  for (;;) {
    churn();
    for (int count = 0; count < 100; ++count) {
      (void)CALL(api, Buffer_Free,
                 .buffer = CALL(api, Device_Allocate, .device = device, .size = 99).buffer);
    }
    if (sem_post(&churning) != 0) return unused;
  }
}

static void* exit_here(void* unused) { exit(unused != NULL); }

static bool exit_in_handler(void* context, const MW_Error* error, uint32_t retries) {
  exit(context != NULL || error == NULL || retries != 0);
}

static void use_late(void) {
  (void)CALL(api, Buffer_Free, .buffer = live);
  churn();
  (void)CALL(api, Device_Close, .device = CALL(api, Device_Open, .name = "sim-blocks").device);
}

static void live_and_end(const char* library, enum Ending ending, int run) {
  /* Before the library loads, so that it runs after all that the library does at exit. */
  if (ending == kWithALateUser) REQUIRE(atexit(use_late) == 0);
  api = api_in(find_or_load(library));
  const char* const names[] = {"host", "sim", "sim-blocks"};
  const char* const settings[] = {"huge_pages=false", "idle_release_ms=1"};
  const size_t first = run % 3 == 0 ? 0 : 1;
  device = CALL(api, Device_Open, .name = names[run % 3], .settings = settings + first,
                .num_settings = 1 + (size_t)(run % 2) - first)
               .device;
  MW_Account* account = CALL(api, Account_Create, .device = device, .name = "model").account;
  MW_Stream* stream = CALL(api, Stream_Create, .device = device, .wait = never_finishes).stream;
  live = CALL(api, Device_Allocate, .device = device, .size = 1 << 20, .account = account).buffer;
  (void)CALL(api, Buffer_Crop, .buffer = live, .size = 1, .exported = true);
  (void)CALL(api, Device_MapFile, .device = device, .path = library);
  MW_Buffer* pending = CALL(api, Device_Allocate, .device = device, .size = 1000).buffer;
  (void)CALL(api, Buffer_RecordUse, .buffer = pending, .stream = stream);
  (void)CALL(api, Stream_Submit, .stream = stream);
  (void)CALL(api, Buffer_Free, .buffer = pending);
  REQUIRE(CALL(api, Device_Counts, .device = device).regions == 2);
  churn();
  if (ending == kAtOnce) exit(EXIT_SUCCESS);

  pthread_t thread;
  REQUIRE(sem_init(&churning, 0, 0) == 0);
  for (int count = 0; count < 2; ++count)
    REQUIRE(pthread_create(&thread, NULL, churn_for_ever, NULL) == 0);
  REQUIRE(sem_wait(&churning) == 0);
  if (ending == kFromAnotherThread) {
    REQUIRE(pthread_create(&thread, NULL, exit_here, NULL) == 0);
    churn_for_ever(NULL);
  } else if (ending == kInsideACallback) {
    (void)CALL(api, Device_AddFailureHandler, .device = device, .handler = exit_in_handler);
    (void)CALL(api, Device_Allocate, .device = device, .size = (uint64_t)1 << 60);
  }
  exit(ending == kUnderBusyThreads || ending == kWithALateUser ? EXIT_SUCCESS : EXIT_FAILURE);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  for (int ending = 0; ending < kEndings; ++ending) {
    for (int run = 0; run < 100; ++run) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(60);
        live_and_end(argv[1], (enum Ending)ending, run);
      }
      int status = -1;
      if (waitpid(child, &status, 0) == child && status == 0) continue;
      fprintf(stderr, "ending %d, run %d: wait status %d\n", ending, run, status);
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}

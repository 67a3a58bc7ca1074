/* Uses host memory rightly up to a line of output, and then makes the mistake that it is told to.
 */
#include <memweir/memweir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define IS_MARKED(memory, size) (__asan_region_is_poisoned(memory, size) != NULL)
#else
#define IS_MARKED(memory, size) ((void)(memory), false)
#endif

#define REQUIRE(condition) ((condition) ? (void)0 : abort())
#define CALL(name, args, ...)                                                         \
  MW_##name##_Args args = {.struct_size = MW_##name##_Args_STRUCT_SIZE, __VA_ARGS__}; \
  REQUIRE(MW_GetApi()->MW_##name(&(args)) == NULL)

static const size_t kMiB = (size_t)1 << 20U;
static MW_Device* device;

static char* Allocate(size_t size, MW_Stream* stream) {
  CALL(Device_Allocate, request, .device = device, .size = size, .stream = stream, .tag = "c");
  return memset((char*)(uintptr_t)request.address, 1, size);
}

static char* Free(char* memory) {
  CALL(Buffer_Free, request, .device = device, .address = (uintptr_t)memory);
  return memory;
}

/* Gives a freed buffer, which its stream's work has used after the free. */
static char* FreeInFlight(void) {
  CALL(Stream_Create, made, .device = device);
  char* memory = Allocate(100, made.stream);
  CALL(Stream_Submit, work, .stream = made.stream);
  Free(memory)[99] = 2;
  CALL(Stream_Destroy, end, .stream = made.stream, .work_finished = true);
  return memory;
}

/* Gives a buffer that is made of the pages of the first and third, which it frees. */
static char* Stitch(char* homes[4]) {
  for (int i = 0; i < 4; ++i) homes[i] = Allocate(8 * kMiB, NULL);
  Free(homes[0]);
  Free(homes[2]);
  return Allocate(12 * kMiB, NULL);
}

/* What the pool gives back must carry no marks for its next owner. */
static void UseCorrectly(void) {
  char* homes[4];
  char* small = FreeInFlight();
  char* stitched = Free(Stitch(homes));
  Free(homes[1]);
  Free(homes[3]);
  CALL(Device_Trim, trim, .device = device);
  REQUIRE(!IS_MARKED(small, 100) && !IS_MARKED(stitched, 12 * kMiB));
  for (int i = 0; i < 4; ++i) REQUIRE(!IS_MARKED(homes[i], 8 * kMiB));

  stitched = Free(Stitch(homes));
  Free(homes[1]);
  Free(homes[3]);
  CALL(Device_Close, end, .device = device);
  REQUIRE(!IS_MARKED(stitched, 12 * kMiB));
  for (int i = 0; i < 4; ++i) REQUIRE(!IS_MARKED(homes[i], 8 * kMiB));
}

static char* WrongPlace(const char* mistake) {
  if (strcmp(mistake, "freed") == 0) return Free(Allocate(100, NULL));
  if (strcmp(mistake, "overflow") == 0) return Allocate(100, NULL) + 100;
  if (strcmp(mistake, "retired") == 0) return FreeInFlight();
  if (strcmp(mistake, "neighbour") == 0) {
    char* lower = Allocate(256, NULL);
    Allocate(256, NULL);
    return lower + 256;
  }
  char* homes[4];
  char* stitched = Free(Stitch(homes));
  REQUIRE(stitched < homes[0] || stitched > homes[3]);
  if (strcmp(mistake, "stitched") == 0) return stitched + (11 * kMiB);
  CALL(Device_Trim, trim, .device = device, .keep_bytes = 31 * kMiB);
  return homes[2] + (3 * kMiB);
}

int main(int count, char** arguments) {
  REQUIRE(count == 2);
  CALL(Device_Open, opened, .name = "host");
  device = opened.device;
  if (strcmp(arguments[1], "correct") == 0) {
    UseCorrectly();
    return EXIT_SUCCESS;
  }
  volatile char* place = WrongPlace(arguments[1]);
  REQUIRE(puts("so far, so good") >= 0 && fflush(stdout) == 0);
  *place = 3;
  return EXIT_SUCCESS;
}

/* Runs a Halide pipeline whose intermediates come from Memweir, and checks every pixel.
 *
 *   blur [path/to/libmemweir.so.1]
 *
 * With MEMWEIR_HOST_BUDGET=2MiB, the pipeline fails and gives back all that it had. */
#include <HalideRuntime.h>
#include <inttypes.h>
#include <stdlib.h>

#include "blur_twice.h"
#include "find_memweir.h"

/* Halide may read 8 bytes to either side of an allocation, which it wants aligned to at most this.
 */
enum { MARGIN = 128 };
enum { WIDTH = 2048, HEIGHT = 1024, BORDER = 4, FRAMES = 3 };

static const MW_Api* api;
static MW_Device* device;

static void* allocate(void* user_context, size_t size) {
  (void)user_context;
  MW_Device_Allocate_Args args = {.struct_size = MW_Device_Allocate_Args_STRUCT_SIZE,
                                  .device = device,
                                  .size = MARGIN + size + MARGIN,
                                  .tag = "halide"};
  if (failed(api, api->MW_Device_Allocate(&args))) return NULL;
  return (void*)(uintptr_t)(args.address + MARGIN);
}

static void release(void* user_context, void* memory) {
  (void)user_context;
  if (memory == NULL) return;
  MW_Buffer_Free_Args args = {.struct_size = MW_Buffer_Free_Args_STRUCT_SIZE,
                              .device = device,
                              .address = (uintptr_t)memory - MARGIN};
  if (failed(api, api->MW_Buffer_Free(&args))) abort();
}

/* Halide's own handler ends the process. */
static void report(void* user_context, const char* message) {
  (void)user_context;
  (void)fprintf(stderr, "Halide: %s\n", message);
}

static uint16_t image[HEIGHT + BORDER][WIDTH + BORDER];
static uint16_t blurred[HEIGHT][WIDTH];

static bool run_pipeline(void) {
  halide_dimension_t image_shape[] = {{.extent = WIDTH + BORDER, .stride = 1},
                                      {.extent = HEIGHT + BORDER, .stride = WIDTH + BORDER}};
  halide_dimension_t blurred_shape[] = {{.extent = WIDTH, .stride = 1},
                                        {.extent = HEIGHT, .stride = WIDTH}};
  const struct halide_type_t pixel = {.code = halide_type_uint, .bits = 16, .lanes = 1};
  halide_buffer_t input = {
      .host = (uint8_t*)image, .type = pixel, .dimensions = 2, .dim = image_shape};
  halide_buffer_t output = {
      .host = (uint8_t*)blurred, .type = pixel, .dimensions = 2, .dim = blurred_shape};
  return blur_twice(&input, &output) == halide_error_code_success;
}

/* The same as one of the pipeline's two blurs, in place. The last two rows and columns stay. */
static void blur_plainly(void) {
  for (int y = 0; y < HEIGHT + BORDER; ++y) {
    for (int x = 0; x < WIDTH + BORDER - 2; ++x) {
      image[y][x] = (uint16_t)((image[y][x] + image[y][x + 1] + image[y][x + 2]) / 3);
    }
  }
  for (int y = 0; y < HEIGHT + BORDER - 2; ++y) {
    for (int x = 0; x < WIDTH + BORDER; ++x) {
      image[y][x] = (uint16_t)((image[y][x] + image[y + 1][x] + image[y + 2][x]) / 3);
    }
  }
}

static bool blur_frame(int frame) {
  for (int y = 0; y < HEIGHT + BORDER; ++y) {
    for (int x = 0; x < WIDTH + BORDER; ++x) image[y][x] = (uint16_t)((x * y + frame) % 4093);
  }
  if (!run_pipeline()) return false;
  blur_plainly();
  blur_plainly();
  for (int y = 0; y < HEIGHT; ++y) {
    if (memcmp(blurred[y], image[y], sizeof blurred[y]) != 0) {
      (void)fprintf(stderr, "row %d of frame %d is wrong\n", y, frame);
      return false;
    }
  }
  return true;
}

int main(int argc, char** argv) {
  api = load_api(argc > 1 ? argv[1] : SONAME);
  if (api == NULL) return EXIT_FAILURE;
  MW_Device_Open_Args opening = {.struct_size = MW_Device_Open_Args_STRUCT_SIZE, .name = "host"};
  if (failed(api, api->MW_Device_Open(&opening))) return EXIT_FAILURE;
  device = opening.device;

  halide_set_custom_malloc(allocate);
  halide_set_custom_free(release);
  halide_set_error_handler(report);
  int frames = 0;
  while (frames < FRAMES && blur_frame(frames)) ++frames;

  MW_Device_Stats_Args stats = {.struct_size = MW_Device_Stats_Args_STRUCT_SIZE, .device = device};
  if (failed(api, api->MW_Device_Stats(&stats))) return EXIT_FAILURE;
  printf("frames=%d num_allocs=%" PRIu64 " peak_requested_bytes=%" PRIu64
         " requested_bytes=%" PRIu64 "\n",
         frames, stats.num_allocs, stats.peak_requested_bytes, stats.requested_bytes);

  MW_Device_Close_Args closing = {.struct_size = MW_Device_Close_Args_STRUCT_SIZE,
                                  .device = device};
  return !failed(api, api->MW_Device_Close(&closing)) && frames == FRAMES ? EXIT_SUCCESS
                                                                          : EXIT_FAILURE;
}

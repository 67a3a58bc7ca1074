/* Finds Memweir at run time, allocates host memory, and reads an out-of-memory error.
 *
 *   cc -std=c99 -I capi/include examples/load_with_dlopen.c -ldl -o load_with_dlopen
 *   ./load_with_dlopen [path/to/libmemweir.so.1] */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "find_memweir.h"

#define MIB (UINT64_C(1) << 20)

static bool print_statistics(const MW_Api* api, MW_Device* device) {
  MW_Device_Stats_Args stats = {.struct_size = MW_Device_Stats_Args_STRUCT_SIZE, .device = device};
  if (failed(api, api->MW_Device_Stats(&stats))) return false;
  printf("requested %" PRIu64 ", reserved %" PRIu64 ", cached %" PRIu64 " bytes\n",
         stats.requested_bytes, stats.reserved_bytes, stats.cached_bytes);
  return true;
}

static bool use_device(const MW_Api* api, MW_Device* device) {
  MW_Device_Allocate_Args weights = {.struct_size = MW_Device_Allocate_Args_STRUCT_SIZE,
                                     .device = device,
                                     .size = 48 * MIB,
                                     .tag = "weights"};
  if (failed(api, api->MW_Device_Allocate(&weights))) return false;
  memset((void*)(uintptr_t)weights.address, 0, weights.size);

  /* A second buffer of that size would pass the budget. The error says so, and names the holder. */
  MW_Device_Allocate_Args too_much = {
      .struct_size = MW_Device_Allocate_Args_STRUCT_SIZE, .device = device, .size = 48 * MIB};
  const bool refused = failed(api, api->MW_Device_Allocate(&too_much));

  const bool printed = print_statistics(api, device);
  MW_Buffer_Free_Args release = {.struct_size = MW_Buffer_Free_Args_STRUCT_SIZE,
                                 .buffer = weights.buffer};
  if (failed(api, api->MW_Buffer_Free(&release)) || !refused) return false;
  return printed;
}

int main(int argc, char** argv) {
  const MW_Api* api = load_api(argc > 1 ? argv[1] : SONAME);
  if (api == NULL) return EXIT_FAILURE;
  printf("Memweir %s\n", api->release);

  const char* const settings[] = {"budget=64MiB"};
  MW_Device_Open_Args opening = {.struct_size = MW_Device_Open_Args_STRUCT_SIZE,
                                 .name = "host",
                                 .settings = settings,
                                 .num_settings = 1};
  if (failed(api, api->MW_Device_Open(&opening))) return EXIT_FAILURE;
  const bool worked = use_device(api, opening.device);

  MW_Device_Close_Args closing = {.struct_size = MW_Device_Close_Args_STRUCT_SIZE,
                                  .device = opening.device};
  return !failed(api, api->MW_Device_Close(&closing)) && worked ? EXIT_SUCCESS : EXIT_FAILURE;
}

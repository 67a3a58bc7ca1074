/* Finds Memweir at run time, allocates host memory, and reads an out-of-memory error.
 *
 *   cc -std=c99 -I capi/include examples/load_with_dlopen.c -ldl -o load_with_dlopen
 *   ./load_with_dlopen [path/to/libmemweir.so.1] */
#include <dlfcn.h>
#include <inttypes.h>
#include <memweir/memweir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SONAME "libmemweir.so.1"
#define MIB (UINT64_C(1) << 20)

/* Returns NULL, after saying why, if there is no library that this program can use. */
static const MW_Api* load_api(const char* path) {
  /* A copy that the process has already comes first, so that all its users share one pool. */
  void* library = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
  if (library == NULL) library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == NULL ? NULL : dlsym(library, "MW_GetApi");
  if (symbol == NULL) {
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread. */
    (void)fprintf(stderr, "cannot load Memweir: %s\n", dlerror());
    return NULL;
  }

  /* ISO C has no cast from an object pointer to a function pointer. */
  const MW_Api* (*get_api)(void) = NULL;
  memcpy((void*)&get_api, (const void*)&symbol, sizeof get_api);
  const MW_Api* api = get_api();
  if (api->version.major_version != MW_API_MAJOR || api->struct_size < MW_Api_STRUCT_SIZE) {
    (void)fprintf(stderr, "Memweir has interface %d.%d, but this program needs %d.%d\n",
                  api->version.major_version, api->version.minor_version, MW_API_MAJOR,
                  MW_API_MINOR);
    return NULL;
  }
  return api;
}

/* Prints the error, if there is one, and destroys it. */
static bool failed(const MW_Api* api, MW_Error* error) {
  if (error == NULL) return false;
  MW_Error_Message_Args text = {.struct_size = MW_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->MW_Error_Message(&text);
  (void)fprintf(stderr, "%s\n", text.message);
  MW_Error_Destroy_Args destroy = {.struct_size = MW_Error_Destroy_Args_STRUCT_SIZE,
                                   .error = error};
  api->MW_Error_Destroy(&destroy);
  return true;
}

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

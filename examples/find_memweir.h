/* Finds Memweir at run time, and reports its errors. For the examples in C. */
#pragma once

#include <dlfcn.h>
#include <memweir/memweir.h>
#include <stdio.h>
#include <string.h>

#define SONAME "libmemweir.so.1"

/* Returns NULL, after saying why, if there is no library that this program can use. */
static inline const MW_Api* load_api(const char* path) {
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
static inline bool failed(const MW_Api* api, MW_Error* error) {
  if (error == NULL) return false;
  MW_Error_Message_Args text = {.struct_size = MW_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->MW_Error_Message(&text);
  (void)fprintf(stderr, "%s\n", text.message);
  MW_Error_Destroy_Args destroy = {.struct_size = MW_Error_Destroy_Args_STRUCT_SIZE,
                                   .error = error};
  api->MW_Error_Destroy(&destroy);
  return true;
}

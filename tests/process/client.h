/* What these programs share. They find the library as the manual says, and link nothing of it. */
#pragma once

#include <dlfcn.h>
#include <memweir/memweir.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

/* Makes a call that must succeed, and gives its struct. */
#define CALL(api, name, ...)                       \
  (*(MW_##name##_Args*)must_call(                  \
      (api), __LINE__, (Function)(api)->MW_##name, \
      &(MW_##name##_Args){.struct_size = MW_##name##_Args_STRUCT_SIZE, __VA_ARGS__}))

typedef void (*Function)(void);

static inline void fail(int line, const char* what) {
  fprintf(stderr, "line %d: %s\n", line, what);
  _exit(EXIT_FAILURE);
}

static inline void* must_call(const MW_Api* api, int line, Function function, void* args) {
  MW_Error_Message_Args text = {.struct_size = MW_Error_Message_Args_STRUCT_SIZE,
                                .error = ((MW_Error * (*)(void*)) function)(args)};
  if (text.error != NULL) fail(line, api->MW_Error_Message(&text) == NULL ? text.message : "");
  return args;
}

static inline Function function_in(void* library, const char* name) {
  if (library == NULL) fail(__LINE__, dlerror());
  union {
    void* object;
    Function function;
  } symbol = {dlsym(library, name)};
  REQUIRE(symbol.object != NULL);
  return symbol.function;
}

static inline const MW_Api* api_in(void* library) {
  return ((const MW_Api* (*)(void))function_in(library, "MW_GetApi"))();
}

static inline void* find_or_load(const char* path) {
  void* loaded = dlopen("libmemweir.so.1", RTLD_NOW | RTLD_NOLOAD);
  return loaded != NULL ? loaded : dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static inline uint64_t requested_on(const MW_Api* api, MW_Device* device) {
  return CALL(api, Device_Stats, .device = device).requested_bytes;
}

/* Opens a buffer that another process has shared, prints the text in it, and signs it.
 *
 *     open_shared TOKEN_IN_HEX
 */
#include <memweir/memweir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void Check(const MW_Api* api, MW_Error* error) {
  if (error == NULL) return;
  MW_Error_Message_Args text = {.struct_size = MW_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->MW_Error_Message(&text);
  fprintf(stderr, "%s\n", text.message);
  exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe): it has one thread. */
}

int main(int argc, char** argv) {
  unsigned char token[MW_MAX_TOKEN_SIZE];
  size_t token_size = 0;
  for (const char* hex = argc == 2 ? argv[1] : ""; strlen(hex) >= 2 && token_size < sizeof token;
       hex += 2) {
    const char pair[] = {hex[0], hex[1], '\0'};
    token[token_size++] = (unsigned char)strtoul(pair, NULL, 16);
  }

  const MW_Api* api = MW_GetApi();
  MW_Device_Open_Args host = {.struct_size = MW_Device_Open_Args_STRUCT_SIZE, .name = "host"};
  Check(api, api->MW_Device_Open(&host));
  MW_Device_OpenShared_Args shared = {.struct_size = MW_Device_OpenShared_Args_STRUCT_SIZE,
                                      .device = host.device,
                                      .token = token,
                                      .token_size = token_size};
  Check(api, api->MW_Device_OpenShared(&shared));

  char* text = (char*)(uintptr_t)shared.address; /* NOLINT(performance-no-int-to-ptr) */
  const char* end = shared.size != 0 ? memchr(text, '\0', shared.size) : NULL;
  if (end != NULL) {
    puts(text);
    const size_t length = (size_t)(end - text);
    snprintf(text + length, shared.size - length, ", C");
  }

  MW_Buffer_Free_Args done = {.struct_size = MW_Buffer_Free_Args_STRUCT_SIZE,
                              .buffer = shared.buffer};
  Check(api, api->MW_Buffer_Free(&done));
  return EXIT_SUCCESS;
}

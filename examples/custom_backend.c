/* Puts Memweir's pool over another API, through the six callbacks of MW_Backend. Here malloc stands
 * in for that API: a block is a heap of it, and a region is a buffer object placed in a heap.
 *
 *   cc -std=c99 -I capi/include examples/custom_backend.c -lmemweir -o custom_backend */
#include <memweir/memweir.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEAP_MULTIPLE = 65536, BUFFER_MULTIPLE = 512, FRAMES = 100 };

/* This program has one thread. With more, the callbacks would need a lock. */
typedef struct Driver {
  int heaps_made;
  int buffers_made;
  int objects_live;
} Driver;

typedef struct DriverBuffer {
  char* bytes;
} DriverBuffer;

static uint64_t round_up(uint64_t size, uint64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

static void conform_block(void* context, uint64_t* size, uint64_t* alignment) {
  (void)context;
  *size = round_up(*size, HEAP_MULTIPLE);
  if (*alignment < BUFFER_MULTIPLE) *alignment = BUFFER_MULTIPLE;
}

/* The block gets no address, so the pool invents one, and alignment is of offsets only. */
static MW_Error_Code allocate_block(void* context, MW_BackendBlock* block) {
  Driver* driver = context;
  block->host_pointer = malloc(block->size);
  if (block->host_pointer == NULL) return MW_Error_Code_RESOURCE_EXHAUSTED;
  block->handle = (uint64_t)++driver->heaps_made;
  ++driver->objects_live;
  return MW_Error_Code_OK;
}

static MW_Error_Code deallocate_block(void* context, const MW_BackendBlock* block) {
  Driver* driver = context;
  free(block->host_pointer);
  --driver->objects_live;
  return MW_Error_Code_OK;
}

static void conform_region(void* context, uint64_t* size, uint64_t* alignment) {
  (void)context;
  *size = round_up(*size, BUFFER_MULTIPLE);
  if (*alignment < BUFFER_MULTIPLE) *alignment = BUFFER_MULTIPLE;
}

static MW_Error_Code allocate_region(void* context, const MW_BackendBlock* block, uint64_t offset,
                                     uint64_t size, uint64_t* handle) {
  Driver* driver = context;
  if (offset + size > block->size) return MW_Error_Code_OUT_OF_RANGE;
  DriverBuffer* buffer = malloc(sizeof *buffer);
  if (buffer == NULL) return MW_Error_Code_RESOURCE_EXHAUSTED;
  buffer->bytes = (char*)block->host_pointer + offset;
  *handle = (uintptr_t)buffer;
  ++driver->buffers_made;
  ++driver->objects_live;
  return MW_Error_Code_OK;
}

static void deallocate_region(void* context, uint64_t handle) {
  Driver* driver = context;
  free((DriverBuffer*)(uintptr_t)handle);
  --driver->objects_live;
}

/* Prints the error, if there is one, and destroys it. */
static bool failed(MW_Error* error) {
  if (error == NULL) return false;
  MW_Error_Message_Args text = {.struct_size = MW_Error_Message_Args_STRUCT_SIZE, .error = error};
  MW_GetApi()->MW_Error_Message(&text);
  (void)fprintf(stderr, "%s\n", text.message);
  MW_Error_Destroy_Args destroy = {.struct_size = MW_Error_Destroy_Args_STRUCT_SIZE,
                                   .error = error};
  MW_GetApi()->MW_Error_Destroy(&destroy);
  return true;
}

/* Writes a buffer through the pool, and reads it through the driver's own object. */
static bool run_frame(MW_Device* device, int frame) {
  const MW_Api* api = MW_GetApi();
  MW_Region region = {.struct_size = MW_Region_STRUCT_SIZE};
  MW_Device_Allocate_Args request = {.struct_size = MW_Device_Allocate_Args_STRUCT_SIZE,
                                     .device = device,
                                     .size = 1000,
                                     .region = &region};
  if (failed(api->MW_Device_Allocate(&request))) return false;

  const DriverBuffer* object = (const DriverBuffer*)(uintptr_t)region.object;
  MW_Buffer_Upload_Args upload = {.struct_size = MW_Buffer_Upload_Args_STRUCT_SIZE,
                                  .buffer = request.buffer,
                                  .data = &frame,
                                  .size = sizeof frame};
  if (failed(api->MW_Buffer_Upload(&upload)) || object == NULL) return false;
  const bool arrived = memcmp(object->bytes, &frame, sizeof frame) == 0;

  MW_Buffer_Free_Args release = {.struct_size = MW_Buffer_Free_Args_STRUCT_SIZE,
                                 .buffer = request.buffer};
  if (failed(api->MW_Buffer_Free(&release))) return false;
  return arrived;
}

int main(void) {
  Driver driver = {0};
  const MW_Backend backend = {.struct_size = MW_Backend_STRUCT_SIZE,
                              .user_context = &driver,
                              .allocate_block = allocate_block,
                              .deallocate_block = deallocate_block,
                              .conform_block = conform_block,
                              .allocate_region = allocate_region,
                              .deallocate_region = deallocate_region,
                              .conform_region = conform_region};
  MW_Device_Open_Args opening = {.struct_size = MW_Device_Open_Args_STRUCT_SIZE,
                                 .name = "my-driver",
                                 .is_private = true,
                                 .backend = &backend};
  if (failed(MW_GetApi()->MW_Device_Open(&opening))) return EXIT_FAILURE;

  int frames = 0;
  while (frames < FRAMES && run_frame(opening.device, frames)) ++frames;

  /* This also frees whatever a failed frame left. */
  MW_Device_Destroy_Args ending = {.struct_size = MW_Device_Destroy_Args_STRUCT_SIZE,
                                   .device = opening.device};
  if (failed(MW_GetApi()->MW_Device_Destroy(&ending))) return EXIT_FAILURE;
  printf("frames %d, heaps made %d, buffer objects made %d, objects left %d\n", frames,
         driver.heaps_made, driver.buffers_made, driver.objects_live);
  return frames == FRAMES && driver.objects_live == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

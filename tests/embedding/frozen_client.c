/* A client of interface 1.0, which must run on every later library. Change it only to check more.
 *
 * Each struct ends at a page that cannot be read, but for its padding, which holds guard bytes.
 * With NEWER_BYTES, it also claims that many bytes of fields that the library does not know. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "find_memweir.h"

#ifndef NEWER_BYTES
#define NEWER_BYTES 0
#endif

enum { GUARD = 0xA5, MOST_STRUCTS = 128, MIB = 1 << 20 };

#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define PLACE(type, ...) ((type*)place(&(type){.struct_size = type##_STRUCT_SIZE, __VA_ARGS__}))
#define TRY(name, ...) api->MW_##name(PLACE(MW_##name##_Args, __VA_ARGS__))
/* Gives the struct, with its outputs. */
#define CALL(name, ...) \
  (require(!failed(api, TRY(name, __VA_ARGS__)), #name, __LINE__), (MW_##name##_Args*)last_placed)

static const MW_Api* api;
static void* last_placed;
static struct {
  const unsigned char* start;
  const unsigned char* end;
} guards[MOST_STRUCTS];
static int num_structs;

static void require(bool holds, const char* what, int line) {
  if (holds) return;
  (void)fprintf(stderr, "line %d: %s\n", line, what);
  exit(EXIT_FAILURE);
}

static void* place(const void* fields) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  unsigned char* memory =
      mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED && mprotect(memory + page, page, PROT_NONE) == 0);
  memset(memory, GUARD, page);

  const size_t size = *(const size_t*)fields;
  const size_t claimed = size + NEWER_BYTES;
  unsigned char* start = memory + (page - claimed) / sizeof(size_t) * sizeof(size_t);
  memcpy(start, fields, size);
  memcpy(start, &claimed, sizeof claimed);
  REQUIRE(num_structs < MOST_STRUCTS);
  guards[num_structs].start = start + size;
  guards[num_structs++].end = memory + page;
  return last_placed = start;
}

static void use_buffers(MW_Device* device) {
  const MW_Properties* properties =
      PLACE(MW_Properties, .visibility = MW_Visibility_HOST_ONLY, .caching = MW_Caching_CACHED);
  REQUIRE(CALL(Device_Conform, .device = device, .size = 300)->conformed_size == 512);
  MW_Region* region = PLACE(MW_Region, .memory_type = 77);
  const MW_Device_Allocate_Args* made = CALL(Device_Allocate, .device = device, .size = 300,
                                             .properties = properties, .region = region);
  REQUIRE(region->memory_type == 0);
  CALL(Buffer_Clear, .buffer = made->buffer);
  CALL(Buffer_Upload, .buffer = made->buffer, .offset = 10, .data = "weir", .size = 4);
  REQUIRE(strcmp((const char*)(uintptr_t)made->address + 10, "weir") == 0);

  MW_Buffer* crop = CALL(Buffer_Crop, .buffer = made->buffer, .offset = 11, .size = 4)->crop;
  const MW_Buffer_Info_Args* info = CALL(Buffer_Info, .buffer = crop);
  REQUIRE(info->owner == made->buffer && info->owner_offset == 11 && info->mappable);
  char text[4] = "";
  CALL(Buffer_Download, .buffer = crop, .data = text, .size = sizeof text);
  REQUIRE(strcmp(CALL(Buffer_Map, .buffer = crop)->pointer, "eir") == 0 && text[0] == 'e');
  CALL(Buffer_Sync, .buffer = crop);
  CALL(Buffer_Unmap, .buffer = crop);
  CALL(Buffer_Free, .buffer = crop);
  CALL(Buffer_Retain, .buffer = made->buffer);
  CALL(Buffer_Free, .device = device, .address = made->address);
  REQUIRE(CALL(Device_Counts, .device = device)->region_bytes == 512);
  REQUIRE(CALL(Device_MemoryStats, .device = device)->bytes_limit == 16 * MIB);
  CALL(Buffer_Free, .buffer = made->buffer);
}

static void count(void* counter) { ++*(int*)counter; }

static void wrap_memory(MW_Device* device, const char* path) {
  MW_Buffer* file =
      CALL(Device_MapFile, .device = device, .path = path, .size = 4, .size_is_set = true)->buffer;
  int releases = 0;
  MW_Buffer* own = CALL(Device_Adopt, .device = device, .address = (uintptr_t)&releases, .size = 1,
                        .release = count, .user_context = &releases)
                       ->buffer;
  REQUIRE(CALL(Device_Stats, .device = device)->wrapped_allocs == 2);
  CALL(Buffer_Free, .buffer = file);
  CALL(Buffer_Free, .buffer = own);
  REQUIRE(releases == 1);
}

static void use_streams(MW_Device* device) {
  MW_Measurement* measurement = CALL(Measurement_Start, .device = device)->measurement;
  MW_Stream* stream = CALL(Stream_Create, .device = device)->stream;
  MW_Buffer* buffer = CALL(Device_Allocate, .device = device, .size = MIB)->buffer;
  CALL(Buffer_RecordUse, .buffer = buffer, .stream = stream);
  REQUIRE(CALL(Stream_Submit, .stream = stream, .point = 5)->submitted == 5);
  CALL(Buffer_Free, .buffer = buffer);
  REQUIRE(CALL(Device_Stats, .device = device)->active_bytes == MIB);
  CALL(Stream_Advance, .stream = stream);
  REQUIRE(CALL(Stream_Query, .stream = stream)->completed == 5);
  CALL(Stream_Destroy, .stream = stream);
  const MW_Measurement_Read_Args* read =
      CALL(Measurement_Read, .measurement = measurement, .end = true);
  REQUIRE(read->peak_requested_bytes == MIB && read->active_bytes == 0 && read->num_frees == 1);
}

static bool decline(void* counter, const MW_Error* error, uint32_t retries) {
  REQUIRE(error != NULL && retries == 0);
  count(counter);
  return false;
}

static void sum_holders(void* sum, const MW_Holder* holder) {
  *(uint64_t*)sum += holder->requested_bytes;
}

static void run_out_of_memory(MW_Device* device) {
  int failures = 0;
  MW_Hook* hook = CALL(Device_AddFailureHandler, .device = device, .handler = decline,
                       .user_context = &failures)
                      ->hook;
  MW_Account* account = CALL(Account_Create, .device = device, .name = "model")->account;
  CALL(Account_SetLimit, .account = account, .limit_bytes = MIB);
  MW_Buffer* buffer =
      CALL(Device_Allocate, .device = device, .size = 1000, .account = account, .tag = "weights")
          ->buffer;
  MW_Error* error = TRY(Device_Allocate, .device = device, .size = MIB, .account = account);
  REQUIRE(CALL(Error_GetCode, .error = error)->code == MW_Error_Code_RESOURCE_EXHAUSTED);
  REQUIRE(CALL(Error_Message, .error = error)->message_size > 0);
  const MW_Error_OutOfMemory_Args* why = CALL(Error_OutOfMemory, .error = error);
  REQUIRE(why->cause == MW_OomCause_BUDGET && why->account_limit_bytes == MIB && failures == 1);
  REQUIRE(why->num_holders == 1 && strcmp(why->holders[0]->tag, "weights") == 0);
  CALL(Error_Destroy, .error = error);
  error = CALL(Device_LastOutOfMemory, .device = device)->error;
  REQUIRE(error != NULL);
  CALL(Error_Destroy, .error = error);
  REQUIRE(CALL(Account_Stats, .account = account)->num_oom == 1);
  REQUIRE(CALL(Device_FailureReport, .device = device)->callback_installed);

  uint64_t held = 0;
  CALL(Device_Holders, .device = device, .visitor = sum_holders, .user_context = &held);
  REQUIRE(held == 1000);
  CALL(Buffer_Free, .buffer = buffer);
  CALL(Account_Close, .account = account);
  CALL(Hook_Remove, .hook = hook);
}

static void load_a_program(MW_Device* device) {
  MW_Executable* executable =
      CALL(Executable_Compile, .buffers = PLACE(MW_ProgramBuffer, .size = 4096, .upper = 1),
           .num_buffers = 1, .buffer_stride = sizeof(MW_ProgramBuffer) + NEWER_BYTES)
          ->executable;
  REQUIRE(CALL(Executable_Info, .executable = executable)->arena_bytes == 4096);
  REQUIRE(CALL(Executable_Allocation, .executable = executable)->size == 4096);
  REQUIRE(CALL(Executable_GetCompiledMemoryStats, .executable = executable)->peak_memory_in_bytes ==
          4096);
  MW_Buffer* arena = NULL;
  CALL(Executable_Load, .executable = executable, .device = device, .allocations = &arena,
       .num_allocations = 1);
  REQUIRE(CALL(Buffer_Info, .buffer = arena)->size == 4096);
  CALL(Buffer_Free, .buffer = arena);
  CALL(Executable_Destroy, .executable = executable);
}

static size_t give_stack(void* unused, MW_Frame* frames, size_t capacity) {
  REQUIRE(unused == NULL && capacity >= 2);
  frames[0] = (MW_Frame){.file = "layer.c", .function = "inner_function", .line = 1};
  frames[1] = (MW_Frame){.file = "model.c", .function = "outer_function", .line = 2};
  return 2;
}

static bool copy_to_stream(void* stream, const void* bytes, size_t size) {
  return fwrite(bytes, 1, size, stream) == size;
}

static void record(MW_Device* device) {
  CALL(Device_Record, .device = device, .max_events = 100, .stack = give_stack);
  CALL(Buffer_Free, .buffer = CALL(Device_Allocate, .device = device, .size = 100)->buffer);
  char* snapshot = NULL;
  size_t size = 0;
  FILE* stream = open_memstream(&snapshot, &size);
  CALL(Device_Snapshot, .device = device, .write = copy_to_stream, .user_context = stream);
  REQUIRE(fclose(stream) == 0 && memmem(snapshot, size, "outer_function", 14) != NULL);
  free(snapshot);
  CALL(Device_Record, .device = device, .stop = true);
}

static MW_Error_Code allocate_block(void* blocks, MW_BackendBlock* block) {
  block->handle = (uint64_t)++*(int*)blocks;
  return MW_Error_Code_OK;
}

static MW_Error_Code deallocate_block(void* blocks, const MW_BackendBlock* block) {
  REQUIRE(block->handle == (uint64_t)(*(int*)blocks)--);
  return MW_Error_Code_OK;
}

static void* allocate_records(void* calls, size_t size) {
  count(calls);
  return malloc(size);
}

static void free_records(void* calls, void* memory) {
  count(calls);
  free(memory);
}

static bool sum_records(void* sum, const MW_LogRecord* record) {
  *(uint64_t*)sum += record->size;
  return true;
}

static void use_a_back_end(void) {
  int blocks = 0;
  int calls = 0;
  const MW_Backend* backend =
      PLACE(MW_Backend, .user_context = &blocks, .allocate_block = allocate_block,
            .deallocate_block = deallocate_block);
  const MW_HostAllocator* records = PLACE(MW_HostAllocator, .user_context = &calls,
                                          .allocate = allocate_records, .deallocate = free_records);
  MW_Device* device = CALL(Device_Open, .name = "own", .is_private = true, .backend = backend,
                           .bookkeeping = records)
                          ->device;
  REQUIRE(CALL(Device_Info, .device = device)->mode == MW_PoolMode_BLOCKS);
  uint64_t logged = 0;
  CALL(Device_AddLogSink, .device = device, .sink = sum_records, .user_context = &logged);
  CALL(Device_Allocate, .device = device, .size = 100);
  REQUIRE(blocks == 1 && calls > 0 && CALL(Device_DriverStats, .device = device)->maps == 1);
  REQUIRE(CALL(Device_Accounting, .device = device)->outstanding_bytes == logged);
  REQUIRE(CALL(Device_Destroy, .device = device)->live_bytes == 100 && blocks == 0);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2 && (api = load_api(argv[1])) != NULL);
  MW_Device* device = CALL(Device_Open, .name = "host", .is_private = true)->device;
  const uint64_t budget = CALL(Size_Parse, .text = "16MiB")->bytes;
  CALL(Device_SetBudget, .device = device, .budget_bytes = budget);
  use_buffers(device);
  wrap_memory(device, argv[1]);
  use_streams(device);
  run_out_of_memory(device);
  load_a_program(device);
  record(device);
  REQUIRE(CALL(Device_Trim, .device = device)->released_bytes > 0);
  CALL(Device_ResetPeakStats, .device = device);
  REQUIRE(CALL(Device_Stats, .device = device)->peak_reserved_bytes == 0);
  CALL(Device_Close, .device = device);
  use_a_back_end();

  for (int at = 0; at < num_structs; ++at) {
    for (const unsigned char* byte = guards[at].start; byte < guards[at].end; ++byte) {
      REQUIRE(*byte == GUARD);
    }
  }
  printf("%d structs, with their guards intact\n", num_structs);
  return EXIT_SUCCESS;
}

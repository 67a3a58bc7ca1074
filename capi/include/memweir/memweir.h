/* Memweir: a device-memory runtime. This is its whole C interface.
 *
 * Loading. libmemweir.so.1 exports MW_GetApi, which returns a constant table of functions. Check
 * that version.major_version is MW_API_MAJOR, and that the table's struct_size covers what you
 * call. Its only other exports, MW_Torch_*, are hooks with PyTorch's own C++ signatures, which the
 * Python package hands to it by name. They are no part of this interface.
 *
 * Growth. Functions, fields and enumerators are only ever appended. A library ignores the fields
 * that are newer than its minor_version, and may give out enumerators that are newer than your
 * header. A _FORCE_32_BITS enumerator is no value: it fixes its type's width under any flags.
 *
 * Calls. Each function takes one argument struct. Zero it, set struct_size to its _STRUCT_SIZE
 * constant, and fill in the inputs. The library touches nothing beyond struct_size. Fields marked
 * "out" are written on success only. Zero in a field marked "optional" means the default.
 *
 * Errors. Each function returns NULL, or an MW_Error that the caller destroys. A call that is
 * refused for its arguments changes nothing.
 *
 * Handles. All objects but errors are opaque 64-bit values in pointer types; never dereference one.
 * They carry a generation: using one that has ended is an error.
 *
 * Threads. Every function may be called from any thread at any time, on the same handles too.
 * Callbacks run on a thread that called in (or on the idle-release thread, if that was asked for)
 * with no lock held. They may call back in, and must not throw or longjmp.
 *
 * Text is UTF-8 and ends with a NUL. The library copies what it keeps. */
#ifndef MEMWEIR_MEMWEIR_H_
#define MEMWEIR_MEMWEIR_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The major version changes with the soname. The minor one rises when something is appended. */
#define MW_API_MAJOR 1
#define MW_API_MINOR 1

/* The end of a field, which unlike sizeof leaves out trailing padding. */
#if defined(__cplusplus) && __cplusplus >= 201103L
#define MW_STRUCT_SIZE(type, last) (offsetof(type, last) + sizeof(type::last))
#else
#define MW_STRUCT_SIZE(type, last) (offsetof(type, last) + sizeof(((type*)0)->last))
#endif
#define MW_DEFINE_STRUCT_SIZE(type, last) enum { type##_STRUCT_SIZE = MW_STRUCT_SIZE(type, last) }

/* As a budget or a limit: there is none. */
#define MW_NO_LIMIT UINT64_MAX

typedef struct MW_Error MW_Error;
typedef struct MW_Device MW_Device;
typedef struct MW_Buffer MW_Buffer;
typedef struct MW_Stream MW_Stream;
typedef struct MW_Account MW_Account;
typedef struct MW_Heap MW_Heap;
typedef struct MW_Hook MW_Hook;
typedef struct MW_Measurement MW_Measurement;
typedef struct MW_Executable MW_Executable;
typedef struct MW_Defragmentation MW_Defragmentation;

/* The head of an optional extension. None is defined yet; unknown ones are ignored. */
typedef struct MW_Extension_Base {
  size_t struct_size;
  int32_t type;
  struct MW_Extension_Base* next;
} MW_Extension_Base;

/* Tells the owner of a user context that the library will not use it again. Called once, and only
 * if the call that handed the context over succeeded. */
typedef void MW_ReleaseCallback(void* user_context);

/* ---------------------------------------------------------------------------------- Errors -- */

/* PJRT's codes. */
typedef enum MW_Error_Code {
  MW_Error_Code_OK = 0,
  MW_Error_Code_CANCELLED = 1,
  MW_Error_Code_UNKNOWN = 2,
  MW_Error_Code_INVALID_ARGUMENT = 3,
  MW_Error_Code_DEADLINE_EXCEEDED = 4,
  MW_Error_Code_NOT_FOUND = 5,
  MW_Error_Code_ALREADY_EXISTS = 6,
  MW_Error_Code_PERMISSION_DENIED = 7,
  MW_Error_Code_RESOURCE_EXHAUSTED = 8,
  MW_Error_Code_FAILED_PRECONDITION = 9,
  MW_Error_Code_ABORTED = 10,
  MW_Error_Code_OUT_OF_RANGE = 11,
  MW_Error_Code_UNIMPLEMENTED = 12,
  MW_Error_Code_INTERNAL = 13,
  MW_Error_Code_UNAVAILABLE = 14,
  MW_Error_Code_DATA_LOSS = 15,
  MW_Error_Code_UNAUTHENTICATED = 16,
  MW_Error_Code_FORCE_32_BITS = 0x7FFFFFFF
} MW_Error_Code;

typedef struct MW_Error_Destroy_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Error* error; /* Destroy it once, when no thread reads it any more. NULL does nothing. */
} MW_Error_Destroy_Args;
MW_DEFINE_STRUCT_SIZE(MW_Error_Destroy_Args, error);

typedef struct MW_Error_Message_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const MW_Error* error;
  const char* message; /* out. Lives as long as the error. Its wording may change. */
  size_t message_size; /* out. Without the NUL. */
} MW_Error_Message_Args;
MW_DEFINE_STRUCT_SIZE(MW_Error_Message_Args, message_size);

typedef struct MW_Error_GetCode_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const MW_Error* error;
  MW_Error_Code code; /* out */
} MW_Error_GetCode_Args;
MW_DEFINE_STRUCT_SIZE(MW_Error_GetCode_Args, code);

typedef enum MW_OomCause {
  MW_OomCause_NONE = 0,          /* The error is not a failed request for device memory. */
  MW_OomCause_BUDGET = 1,        /* An account, a reservation or the device's budget refused. */
  MW_OomCause_FRAGMENTATION = 2, /* Enough is free, in pieces that cannot be joined. */
  MW_OomCause_IN_FLIGHT = 3,     /* Enough has been freed, but its work did not end in time. */
  MW_OomCause_OTHER_PROCESS = 4, /* It would fit but for memory used outside this pool. */
  MW_OomCause_EXHAUSTION = 5,
  MW_OomCause_FORCE_32_BITS = 0x7FFFFFFF
} MW_OomCause;

/* The live buffers that share an account and a tag, but for those that are asleep. The library owns
 * the struct and its text. */
typedef struct MW_Holder {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const char* account; /* The account's path, as "server/cache"; empty for none. */
  const char* tag;     /* Empty for none. */
  uint64_t requested_bytes;
  uint64_t num_buffers;
  uint64_t overflow_bytes; /* Since 1.1. So much of them lies in the host's memory. */
} MW_Holder;
MW_DEFINE_STRUCT_SIZE(MW_Holder, overflow_bytes);

/* The figures behind an out-of-memory error, as they stood when the request failed:
 *   reserved = live + in_flight + cached
 *   device_total = (reserved - wrapped - overflow) + outside + device_free
 * All are out. Pointers live as long as the error. For any other error, all are zero or empty. */
typedef struct MW_Error_OutOfMemory_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const MW_Error* error;
  MW_OomCause cause;
  const char* device_name;
  uint64_t requested_bytes;
  uint64_t reserved_bytes;
  uint64_t live_bytes;      /* Live buffers as rounded, wrapped ones, and failed releases. */
  uint64_t in_flight_bytes; /* Freed, but unfinished work keeps it from this request. */
  uint64_t cached_bytes;
  uint64_t wrapped_bytes;
  uint64_t largest_free_bytes; /* The largest single piece of the cache. */
  uint64_t headroom_bytes;     /* The whole granules that the device and its budget still allow. */
  uint64_t budget_bytes;       /* The device's budget, or MW_NO_LIMIT. */
  uint64_t device_total_bytes;
  uint64_t device_free_bytes;
  uint64_t outside_bytes;          /* Used on the device, but not by this pool. */
  const char* account;             /* The account whose limit or reservation refused, else empty. */
  uint64_t account_limit_bytes;    /* That account's limit, else MW_NO_LIMIT. */
  uint64_t account_used_bytes;     /* What counts against that limit. */
  const char* advice;              /* What would help, in a sentence. */
  const MW_Holder* const* holders; /* The largest few, largest first. */
  size_t num_holders;
  /* Since 1.1. If set, the request failed in this Vulkan heap, and the figures are that heap's. */
  uint32_t driver_heap;
  bool driver_heap_is_set;
  uint64_t overflow_bytes; /* Since 1.1. This part of the reserved bytes is the host's memory. */
  /* Since 1.1. The setting of overflow that would have served this request, or 0 if none would. */
  uint64_t overflow_needed_bytes;
} MW_Error_OutOfMemory_Args;
MW_DEFINE_STRUCT_SIZE(MW_Error_OutOfMemory_Args, overflow_needed_bytes);

/* --------------------------------------------------------------------------------- Library -- */

/* Reads a size as settings are read: "4096", "64 KiB", "1.5GiB", "2GB" (decimal), "512M" (binary).
 */
typedef struct MW_Size_Parse_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const char* text;
  uint64_t bytes; /* out */
} MW_Size_Parse_Args;
MW_DEFINE_STRUCT_SIZE(MW_Size_Parse_Args, bytes);

/* ------------------------------------------------------------------------ Blocks and regions -- */

/* A block is one allocation of the driver. A buffer is a region of one. */

typedef enum MW_Visibility {
  MW_Visibility_DEFAULT = 0,        /* The device's own memory, mappable if all of that is. */
  MW_Visibility_HOST_ONLY = 1,      /* Mappable, and outside the device if there is a choice. */
  MW_Visibility_DEVICE_ONLY = 2,    /* The device's own memory. Never mappable. */
  MW_Visibility_HOST_TO_DEVICE = 3, /* Mappable, for the CPU to write. */
  MW_Visibility_DEVICE_TO_HOST = 4, /* Mappable, for the CPU to read. */
  MW_Visibility_FORCE_32_BITS = 0x7FFFFFFF
} MW_Visibility;

/* Any buffer can serve any use. This only picks the visibility where that is DEFAULT. */
typedef enum MW_Usage {
  MW_Usage_DEFAULT = 0,
  MW_Usage_STATIC_STORAGE = 1,
  MW_Usage_DYNAMIC_STORAGE = 2,  /* HOST_TO_DEVICE */
  MW_Usage_UNIFORM_STORAGE = 3,  /* HOST_TO_DEVICE */
  MW_Usage_TRANSFER_SRC = 4,     /* HOST_ONLY */
  MW_Usage_TRANSFER_DST = 5,     /* DEVICE_TO_HOST */
  MW_Usage_TRANSFER_SRC_DST = 6, /* HOST_ONLY */
  MW_Usage_FORCE_32_BITS = 0x7FFFFFFF
} MW_Usage;

/* For mappable memory. Caching is a preference; coherence, where it is asked for, is required. */
typedef enum MW_Caching {
  MW_Caching_DEFAULT = 0,
  MW_Caching_CACHED = 1,
  MW_Caching_UNCACHED = 2,
  MW_Caching_CACHED_COHERENT = 3,
  MW_Caching_UNCACHED_COHERENT = 4,
  MW_Caching_FORCE_32_BITS = 0x7FFFFFFF
} MW_Caching;

/* Since 1.1. What a Vulkan driver should keep in the device's memory when that runs short. */
typedef enum MW_Priority {
  MW_Priority_DEFAULT = 0, /* 0.5 in the terms of VK_EXT_memory_priority. */
  MW_Priority_LOW = 1,     /* 0 */
  MW_Priority_HIGH = 2,    /* 1 */
  MW_Priority_FORCE_32_BITS = 0x7FFFFFFF
} MW_Priority;

/* What kind of memory a request wants; all are optional. A device with one kind of memory ignores
 * what has no meaning for it. Set struct_size as in an argument struct. */
typedef struct MW_Properties {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Visibility visibility;
  MW_Usage usage;
  MW_Caching caching;
  bool dedicated;      /* A block of its own. Ignored by a pool of pages. */
  bool own_object;     /* Vulkan: a VkBuffer of its own instead of its block's. */
  bool device_address; /* Vulkan: a device address. Fails if the device has none. */
  /* Vulkan: memory for the caller's own buffer or image, to which the caller binds it. Give the
   * size, alignment and memoryTypeBits of its VkMemoryRequirements. It has no VkBuffer of ours. */
  uint32_t memory_type_bits;
  bool optimal_tiling; /* With those: it is such an image, and shares no block with linear ones. */
  uint64_t dedicated_image;  /* With those: the VkImage that wants a dedicated allocation, */
  uint64_t dedicated_buffer; /* or the VkBuffer. Either implies `dedicated`. */
  /* Since 1.1, like the next two. Vulkan, in MW_Device_Allocate only: a VkBufferCreateInfo or a
   * VkImageCreateInfo. We create that object and bind it, give it as the region's `object`, and
   * destroy it once the buffer is freed and its work has finished. The request's size must be 0:
   * the buffer's is what the object requires. memory_type_bits narrows the choice of types. */
  const void* create_info;
  MW_Priority priority; /* Where the device has memory_priority. Priorities share no block. */
  /* Vulkan and a caller's back end: MW_Defragmentation_Begin may propose to move it. A create_info
   * must then have no pNext. */
  bool movable;
} MW_Properties;
MW_DEFINE_STRUCT_SIZE(MW_Properties, movable);

/* Where a buffer lies, in the driver's terms. The caller sets struct_size; the rest is out, and
 * zero where the device has no such thing. The handles are borrowed until the buffer is freed or
 * moved. */
typedef struct MW_Region {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  uint64_t block; /* A VkDeviceMemory, or a back end's handle. Never map it yourself. */
  uint64_t block_offset;
  uint64_t object; /* A VkBuffer, a create_info's VkImage, or a back end's region handle. */
  uint64_t object_offset;
  uint64_t device_address;
  uint32_t memory_type; /* Vulkan's index. */
} MW_Region;
MW_DEFINE_STRUCT_SIZE(MW_Region, memory_type);

/* A block, as a caller's back end sees it. The library owns the struct. */
typedef struct MW_BackendBlock {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  uint64_t size;
  uint64_t alignment;
  /* allocate_block sets these, and the other callbacks get them back. */
  uint64_t handle;
  uint64_t address;   /* optional. Aligned as asked, and to 256. Without it, we invent one. */
  void* host_pointer; /* optional. A coherent mapping, which makes its buffers mappable. */
} MW_BackendBlock;
MW_DEFINE_STRUCT_SIZE(MW_BackendBlock, host_pointer);

/* Puts the pool over any other API, with one kind of memory, which is reused only once its work has
 * finished, or by the same in_order stream. The library copies the struct. Callbacks may run on
 * several threads at once. One that can fail returns OK, RESOURCE_EXHAUSTED for lack of memory, or
 * any other code for a fault. */
typedef struct MW_Backend {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  void* user_context;
  MW_ReleaseCallback* release; /* optional. Runs after the last block is deallocated. */
  uint64_t total_bytes;        /* optional. The pool holds no more; by default it is unknown. */
  MW_Error_Code (*allocate_block)(void* user_context, MW_BackendBlock* block);
  /* Its regions are gone. After a failure the block stays charged, and is not used again. */
  MW_Error_Code (*deallocate_block)(void* user_context, const MW_BackendBlock* block);
  /* optional. May raise a block's size and alignment before it is allocated. */
  void (*conform_block)(void* user_context, uint64_t* size, uint64_t* alignment);
  /* optional, as a pair. Makes an object for each buffer; its handle must not be 0. A freed
   * buffer's object may be kept for a later buffer of the same size. */
  MW_Error_Code (*allocate_region)(void* user_context, const MW_BackendBlock* block,
                                   uint64_t offset, uint64_t size, uint64_t* handle);
  void (*deallocate_region)(void* user_context, uint64_t handle);
  /* optional. May raise a request's size and alignment. It must be idempotent. */
  void (*conform_region)(void* user_context, uint64_t* size, uint64_t* alignment);
} MW_Backend;
MW_DEFINE_STRUCT_SIZE(MW_Backend, conform_region);

/* The Vulkan objects under a device. Pointers are to Vulkan's own types. The caller keeps what it
 * lends alive until the pool is gone: after MW_Device_Destroy, with no other call under way.
 * Closing does not promise that: a busy stream may keep the pool. */
typedef struct MW_Vulkan {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  /* optional. A PFN_vkGetInstanceProcAddr, for all calls; by default the system loader's. */
  void (*get_instance_proc_addr)(void);
  const void* allocation_callbacks; /* optional. VkAllocationCallbacks, for all that we create. */
  /* All three, of Vulkan 1.1 or later; or none, and we create our own and ignore the rest. */
  void* instance;
  void* physical_device;
  void* device;
  /* optional. Needed to read or write memory that is not mappable. We submit to it only in those
   * calls, in MW_Device_MapFile and in MW_Defragmentation_End; nobody else may use the queue
   * meanwhile. */
  void* queue;
  uint32_t queue_family;
  /* What is enabled on the device. */
  bool timeline_semaphore; /* Without it, streams are timelines that the caller advances. */
  bool buffer_device_address;
  bool memory_budget;
  bool external_memory_host;
  bool memory_priority;    /* Since 1.1. The extension and its feature. */
  bool external_memory_fd; /* Since 1.1. Sharing between processes needs it. */
} MW_Vulkan;
MW_DEFINE_STRUCT_SIZE(MW_Vulkan, external_memory_fd);

/* Host memory for the table of a device's buffers, which is the bulk of its bookkeeping. Unlike
 * other callbacks, these run under the device's lock, and must not call back in or fork. */
typedef struct MW_HostAllocator {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  void* user_context;                                 /* Valid until the pool is gone. */
  void* (*allocate)(void* user_context, size_t size); /* Aligned as by malloc, or NULL. */
  void (*deallocate)(void* user_context, void* memory);
} MW_HostAllocator;
MW_DEFINE_STRUCT_SIZE(MW_HostAllocator, deallocate);

/* --------------------------------------------------------------------------------- Devices -- */

typedef struct MW_DeviceEntry {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const char* name;
  const char* description;
  bool available;
  const char* reason; /* Why it is unavailable, else empty. */
} MW_DeviceEntry;
MW_DEFINE_STRUCT_SIZE(MW_DeviceEntry, reason);

/* The entry and its text live until the visitor returns. */
typedef void MW_DeviceVisitor(void* user_context, const MW_DeviceEntry* entry);

/* Lists the devices that this library knows, without opening any. It loads their drivers. */
typedef struct MW_Device_List_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_DeviceVisitor* visitor; /* Called on this thread, before the call returns. */
  void* user_context;
} MW_Device_List_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_List_Args, user_context);

/* Opens a device, and gives the caller one reference to it.
 *
 * A shared device is one pool for the whole process. Each of its settings comes from its first
 * opening, else from MEMWEIR_<DEVICE>_<NAME> (for vulkan:0, MEMWEIR_VULKAN_0_<NAME> and then
 * MEMWEIR_VULKAN_<NAME>), else from MEMWEIR_<NAME>. A later opening that
 * contradicts one fails with FAILED_PRECONDITION. A private device takes only record,
 * record_events and check from the environment.
 *
 *   budget           A size or "none": the limit on reserved bytes, less wrapped and overflow.
 *   capacity         Simulated devices only: a size, 128 GiB by default.
 *   granularity      Simulated devices only: a power of two, 2 MiB by default.
 *   outside          Simulated devices only: a size that a pretend other process uses.
 *   mode             "auto" (pages, and blocks if addresses are short), "pages" or "blocks"; on
 *                    cuda:N also "async", the driver's own pool.
 *   peer_access      cuda:N only: "true" (the default) or "false": whether the GPUs that can reach
 *                    this one may use its pages, or its async pool.
 *   overflow         GPUs only, since 1.1: a size, or "none" (the default). So much of the host's
 *                    memory may stand in for what the device or its budget lacks. It is slow.
 *   warn_overflow    With that: "true" (the default) or "false": whether its first use is reported
 *                    on standard error.
 *   huge_pages       Host only: "true" (the default) or "false".
 *   park_timeout_ms  How long a request may wait for memory in flight, 2000 by default.
 *   idle_release_ms  Above 0, a thread makes an idle_only trim at this interval.
 *   track_failures   "true" (the default) or "false": whether the failure report is kept.
 *   min_block_size, max_block_size, max_block_count
 *                    Limits on blocks, which imply mode=blocks. 0, the default, is no limit.
 *   nearest_multiple Sizes are rounded up to a multiple of this, as well as of 256.
 *   record           A path, or "none" (the default): records as MW_Device_Record does. Ranks and
 *                    other processes that are given the same path each add a word to its name.
 *   record_events    With that: its max_events.
 *   check            "true" or "false" (the default): reports leaks on standard error. Where the
 *                    CPU can reach the memory, also overflows and writes after a free; a buffer's
 *                    active bytes then include a guard. */
typedef struct MW_Device_Open_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  /* "host", "cuda:N", "cuda-pinned", "vulkan:N", "sim" or "sim-blocks"; any with a backend. */
  const char* name;
  const char* const* settings; /* optional. Each is "name=value". */
  size_t num_settings;
  bool is_private;   /* optional. A pool of the caller's own instead of the shared one. */
  MW_Device* device; /* out. The same handle for every opening of a shared device. */

  /* All three are optional, for a private device only, and copied. `vulkan` goes with the name
   * "vulkan:N", where N is only a label for the caller's device. */
  const MW_Vulkan* vulkan;
  const MW_Backend* backend;
  const MW_HostAllocator* bookkeeping;
} MW_Device_Open_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Open_Args, bookkeeping);

/* Drops one reference. After the last, the handle has ended, but the device's buffers, streams and
 * accounts stay usable, and its memory goes back when the last of those ends. On CUDA it may wait,
 * for park_timeout_ms at most, for work on freed memory; a pool that work or a capture still holds
 * then ends in a later MW_Device_Open. */
typedef struct MW_Device_Close_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
} MW_Device_Close_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Close_Args, device);

/* Ends a private device now, with all its buffers, streams, accounts and hooks, whose handles
 * become stale. It first waits, for park_timeout_ms at most, for all submitted work. It changes
 * nothing if that times out (DEADLINE_EXCEEDED), or while a view is exported, another process holds
 * a buffer, a CUDA graph is being captured, or another thread is inside a call that uses the driver
 * or waits (FAILED_PRECONDITION).
 */
typedef struct MW_Device_Destroy_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t live_buffers; /* out. Those that the caller had not freed. */
  uint64_t live_bytes;   /* out. As requested. */
} MW_Device_Destroy_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Destroy_Args, live_bytes);

typedef enum MW_PoolMode {
  MW_PoolMode_PAGES = 1, /* Virtual memory: idle pages are reused under new addresses. */
  MW_PoolMode_BLOCKS = 2,
  MW_PoolMode_ASYNC = 3, /* The driver keeps the cache, and the budget limits active bytes. */
  MW_PoolMode_FORCE_32_BITS = 0x7FFFFFFF
} MW_PoolMode;

/* All are out. Text lives until the caller's reference to the device is closed. */
typedef struct MW_Device_Info_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  const char* name;
  MW_PoolMode mode;
  const char* fallback_reason; /* Why the pool went from pages to blocks, else empty. */
  bool host_accessible;        /* A buffer's address is a pointer that the CPU can use. */
  uint64_t granularity_bytes;  /* The least physical memory that the pool obtains at once. */
  uint64_t budget_bytes;       /* Or MW_NO_LIMIT. */
  uint64_t min_block_size;     /* These four as they were set, or 0. */
  uint64_t max_block_size;
  uint64_t max_block_count;
  uint64_t nearest_multiple;
  /* Each is NULL if the device has none, and lives as long as the text. */
  const MW_Vulkan* vulkan; /* Our own objects too, to make pipelines and submit work with. */
  const MW_Backend* backend;
  const MW_HostAllocator* bookkeeping;
} MW_Device_Info_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Info_Args, bookkeeping);

/* Since 1.1. The limits that a device would be opened with if no setting were given. It opens
 * nothing. All but the first two are out, and mean what they do in MW_Device_Info. */
typedef struct MW_Device_DefaultConfig_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const char* name;
  bool is_private; /* optional. A private device takes none of these from the environment. */
  uint64_t budget_bytes;
  uint64_t min_block_size;
  uint64_t max_block_size;
  uint64_t max_block_count;
  uint64_t nearest_multiple;
} MW_Device_DefaultConfig_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_DefaultConfig_Args, nearest_multiple);

/* The size and alignment that a request would get. Conforming them again changes nothing. */
typedef struct MW_Device_Conform_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t size;
  uint64_t alignment;              /* optional */
  const MW_Properties* properties; /* optional */
  uint64_t conformed_size;         /* out. Its share of the active bytes. */
  uint64_t conformed_alignment;    /* out */
  uint64_t offset;           /* optional, since 1.1. Where in a block the region would start. */
  uint64_t conformed_offset; /* out, since 1.1. Rounded up to the conformed alignment. */
  /* optional, since 1.1. Fail, with MW_Device_Allocate's code, if the region would end beyond the
   * device's memory, its budget or its largest block. What is in use now plays no part. */
  bool strict;
} MW_Device_Conform_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Conform_Args, strict);

/* Cache above the new budget is given back. Live buffers are never taken away: while they exceed
 * the budget, requests are refused and each free gives back what it can. */
typedef struct MW_Device_SetBudget_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t budget_bytes; /* Or MW_NO_LIMIT. Zero allows nothing. */
  /* Since 1.1, and read only if driver_heap_is_set: the budget is a further one, for this Vulkan
   * heap alone. Above it the pool does not grow there, but still uses the blocks that it has. */
  uint32_t driver_heap;
  bool driver_heap_is_set; /* optional */
} MW_Device_SetBudget_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_SetBudget_Args, driver_heap_is_set);

/* Collects: destroys the objects of cached regions, merges free space, and gives cached memory back
 * to the driver. With keep_bytes at MW_NO_LIMIT it does only the first two. It does not wait for
 * unfinished work (but see "CUDA streams"), and never touches a live buffer. During a CUDA graph
 * capture it gives nothing back. */
typedef struct MW_Device_Trim_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t keep_bytes; /* optional. Stop once reserved less wrapped is at or below this. */
  bool idle_only; /* optional. Keep about as much as was active at once since the last such trim. */
  uint64_t released_bytes; /* out */
} MW_Device_Trim_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Trim_Args, released_bytes);

/* --------------------------------------------------------------------------------- Buffers -- */

/* A request's own last resort, such as a garbage collection. Called at most once, on the calling
 * thread, before any failure handler; the request is then tried again. */
typedef void MW_ReclaimCallback(void* user_context);

/* Called on a parked request's thread, about every 10 ms. True makes it fail with CANCELLED. */
typedef bool MW_CancelPoll(void* user_context);

/* Since 1.1. How one request parks, which is to wait on the host for memory that is in flight. */
typedef struct MW_Parking {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  /* Read only if timeout_is_set, in place of the device's park_timeout_ms. Zero never parks. When
   * the time is up the request goes on to its reclaim callback and the failure handlers. */
  uint64_t timeout_ns;
  bool timeout_is_set;   /* optional */
  MW_CancelPoll* cancel; /* optional. A cancelled request does not count as out of memory. */
  void* user_context;
} MW_Parking;
MW_DEFINE_STRUCT_SIZE(MW_Parking, user_context);

/* Fails with RESOURCE_EXHAUSTED for lack of memory: see MW_Error_OutOfMemory. It may block, for the
 * device's park_timeout_ms by default, on memory that is in flight. The bytes are not cleared.
 * A size that the device could hold, but not in one block, fails with OUT_OF_RANGE. */
typedef struct MW_Device_Allocate_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t size;      /* Zero gives a buffer with its own handle and address 0. */
  uint64_t alignment; /* optional. A power of two. Every buffer is aligned to at least 256. */
  MW_Buffer* buffer;  /* out. The caller frees it, on any thread. */
  uint64_t address;   /* out. Valid until a free or a move. On Vulkan it only names the buffer. */
  /* optional. The stream whose work may use the buffer at once; other users must order themselves
   * after that stream. NULL gives memory that no work touches, usable by anyone now. */
  MW_Stream* stream;
  MW_Account* account;         /* optional. Charged until the bytes leave active. */
  const char* tag;             /* optional. Names the holder in totals and errors. */
  MW_ReclaimCallback* reclaim; /* optional */
  void* reclaim_context;
  /* optional. Never block, run a callback (but an MW_StackCallback) or call the driver (but to
   * identify a CUDA stream): where the cache cannot serve the request at once, succeed with a NULL
   * buffer and count nothing. A heap that is short of memory may also miss once in a while, so that
   * the caller's next, ordinary request lets it exchange pages. */
  bool cached_only;
  const MW_Properties* properties; /* optional */
  MW_Region* region;               /* optional. Filled in as by MW_Buffer_Info. */
  uint64_t native_stream;          /* optional. In place of `stream`: see "CUDA streams". */
  /* optional. Captures on one stream with the same number here share their memory, so their graphs
   * must not run at the same time. */
  uint64_t capture_group;
  MW_Heap* heap;             /* optional, since 1.1. By default the device's default heap. */
  const MW_Parking* parking; /* optional, since 1.1 */
  /* optional, since 1.1. Reserves addresses for MW_Buffer_Resize to grow into, which needs a pool
   * of pages. Such a buffer has an address even while it is empty, and never overflows. */
  uint64_t max_size;
} MW_Device_Allocate_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Allocate_Args, max_size);

/* Since 1.1. Changes the size of a buffer that has a max_size. Its address and its bytes stay, and
 * new bytes are not cleared. Growth is admitted, and may fail, like an allocation; the buffer is
 * then as it was. Pages beyond a smaller size go back once the work submitted so far on the
 * buffer's streams has finished. Shrinking fails with FAILED_PRECONDITION while the buffer is
 * mapped or a crop reaches beyond the new size; so does a second resize while one is under way. */
typedef struct MW_Buffer_Resize_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  uint64_t size;               /* Above max_size, the call fails with OUT_OF_RANGE. */
  MW_ReclaimCallback* reclaim; /* optional */
  void* reclaim_context;
  const MW_Parking* parking; /* optional */
} MW_Buffer_Resize_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Resize_Args, parking);

/* Drops a reference to a buffer or a crop, named by its handle or else by device and address; with
 * neither, does nothing. The buffer ends with its last reference and its last crop.
 * It never waits for work. The bytes are not given to anyone else before the work submitted so far
 * has finished on the buffer's own stream, on `stream`, and on each stream of MW_Buffer_RecordUse.
 * A second free by address cannot be told from a first once the address has been given out again.
 */
typedef struct MW_Buffer_Free_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  MW_Device* device;   /* Read only if buffer is NULL. */
  uint64_t address;    /* Read only if buffer is NULL. As MW_Device_Allocate gave it. */
  MW_Stream* stream;   /* optional. The freeing stream; by default the buffer's own. */
  uint64_t point;      /* optional. The freeing stream is done with the buffer at this point. */
  bool after_all_work; /* optional. Wait for all work submitted so far on the whole device. */
  bool reclaim; /* optional. Once it ends, destroy its own object instead of caching that too. */
  uint64_t native_stream; /* optional. In place of `stream`: see "CUDA streams". */
} MW_Buffer_Free_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Free_Args, native_stream);

/* Adds a reference, which takes one more MW_Buffer_Free. A buffer starts with one. */
typedef struct MW_Buffer_Retain_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
} MW_Buffer_Retain_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Retain_Args, buffer);

/* Makes a view of part of a buffer, or of a crop. It is used and freed like a buffer, by handle. It
 * counts in no figure, and keeps its owner alive by a reference that no free of the owner uses up.
 */
typedef struct MW_Buffer_Crop_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  uint64_t offset; /* From the start of `buffer`. Past its end, the call fails with OUT_OF_RANGE. */
  uint64_t size;
  bool exported;   /* optional. Code that knows nothing of us has it: see MW_Device_Destroy. */
  MW_Buffer* crop; /* out. The caller frees it. */
  bool to_end;     /* optional, since 1.1. It has all the rest of `buffer`, and size must be 0. */
} MW_Buffer_Crop_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Crop_Args, to_end);

/* Gives the CPU a pointer. Mappings are counted, and any buffers of a block may be mapped at once.
 * On memory that is not coherent, the first mapping among an owner and its crops invalidates. The
 * end of a buffer or crop flushes and ends its mappings. */
typedef struct MW_Buffer_Map_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer; /* If it is not mappable, the call fails with FAILED_PRECONDITION. */
  void* pointer;     /* out. Valid until the matching unmap. NULL for an empty buffer. */
} MW_Buffer_Map_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Map_Args, pointer);

/* Flushes, and ends one mapping. Without one, it fails with FAILED_PRECONDITION. */
typedef struct MW_Buffer_Unmap_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
} MW_Buffer_Unmap_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Unmap_Args, buffer);

/* For a buffer that stays mapped: flushes the CPU's writes, or else invalidates, so that the CPU
 * sees the device's. Coherent memory needs neither. A crop's range is widened to multiples of 256.
 */
typedef struct MW_Buffer_Sync_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  bool invalidate;
} MW_Buffer_Sync_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Sync_Args, invalidate);

/* Copies from host memory into a buffer, and returns when that is done. The caller sees to it that
 * no work of its own uses those bytes; on CUDA, the call first waits for what the buffer's stream
 * had to do when it got them. Memory that is not mappable is staged through 4 MiB at most: a buffer
 * of the pool, or on CUDA pinned memory. A device without storage fails with FAILED_PRECONDITION.
 */
typedef struct MW_Buffer_Upload_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  uint64_t offset;
  const void* data;
  uint64_t size;
} MW_Buffer_Upload_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Upload_Args, size);

/* The reverse of MW_Buffer_Upload. */
typedef struct MW_Buffer_Download_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  uint64_t offset;
  void* data;
  uint64_t size;
} MW_Buffer_Download_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Download_Args, size);

/* Sets a buffer's or a crop's bytes to zero, on the same terms as an upload. On "host", the pages
 * of a large one go back to the system instead, and become resident again only when touched. */
typedef struct MW_Buffer_Clear_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
} MW_Buffer_Clear_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Clear_Args, buffer);

/* Declares that a further stream uses the buffer, so that its free waits for that stream too. */
typedef struct MW_Buffer_RecordUse_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  MW_Device* device; /* With address, as in MW_Buffer_Free_Args. */
  uint64_t address;
  MW_Stream* stream;
  uint64_t native_stream; /* In place of `stream`: see "CUDA streams". */
  /* optional. Its later work also waits, on the device, for the work so far on the buffer's own
   * stream. Where there is such work and no way to wait, the call fails with FAILED_PRECONDITION.
   */
  bool wait;
} MW_Buffer_RecordUse_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_RecordUse_Args, wait);

typedef struct MW_Buffer_Info_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;       /* Or NULL, with `device` and `address`: `owner` is then its handle. */
  uint64_t address;        /* out. Read too, if buffer is NULL. */
  uint64_t size;           /* out. As requested. */
  uint64_t active_bytes;   /* out. As rounded: its share of the active bytes. 0 for a crop. */
  bool host_accessible;    /* out. The address is a pointer that the CPU can use. */
  bool read_only;          /* out. It must not be written. */
  bool wrapped;            /* out. Adopted in place, not taken from the pool. */
  bool mappable;           /* out */
  MW_Buffer* owner;        /* out. A crop's root, else the buffer itself. It adds no reference. */
  uint64_t owner_offset;   /* out */
  MW_Region* region;       /* optional. The caller's struct, which is filled in. */
  MW_Device* device;       /* optional. Read only if buffer is NULL. */
  uint64_t max_size;       /* out, since 1.1. It is 0 unless the buffer can be resized. */
  uint64_t overflow_bytes; /* out, since 1.1. So much of its owner lies in the host's memory. */
  bool asleep;             /* out, since 1.1 */
} MW_Buffer_Info_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Info_Args, asleep);

/* Maps a file, or a range of it, in place. It counts as wrapped, and against no budget. Free it by
 * handle. The file must not be shortened while it is mapped. An empty range is an empty buffer.
 * Where the driver will not take the mapping, on Vulkan if the offset is no multiple of 256, and on
 * a GPU with memory of its own, the bytes are uploaded into an ordinary buffer instead, which
 * is not wrapped. */
typedef struct MW_Device_MapFile_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  const char* path;
  uint64_t offset;     /* optional. Needs no alignment. */
  uint64_t size;       /* Read only if size_is_set; by default, the rest of the file. */
  bool size_is_set;    /* optional */
  bool copy_on_write;  /* optional. Writable, without changing the file; else read-only. */
  MW_Account* account; /* optional. Shows in its figures, but not against its limit. */
  const char* tag;     /* optional */
  MW_Buffer* buffer;   /* out. The caller frees it. */
  uint64_t address;    /* out */
} MW_Device_MapFile_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_MapFile_Args, address);

/* Counts the caller's own memory as wrapped, like a mapped file. Free it by handle. On Vulkan and
 * cuda-pinned it is host memory, and the call fails with FAILED_PRECONDITION if the driver will not
 * import it. */
typedef struct MW_Device_Adopt_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t address; /* The caller keeps it valid until `release` runs. */
  uint64_t size;
  bool read_only; /* optional */
  /* optional. Runs once the buffer is freed and its work has finished, within a call to this
   * device, on any thread. If this call fails, it never runs and the memory is still the caller's.
   */
  MW_ReleaseCallback* release;
  void* user_context;
  MW_Account* account; /* optional. Shows in its figures, but not against its limit. */
  const char* tag;     /* optional */
  MW_Buffer* buffer;   /* out. The caller frees it. */
} MW_Device_Adopt_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Adopt_Args, buffer);

/* --------------------------------------------------------------------------------- Streams -- */

/* CUDA streams. On cuda:N and cuda-pinned a stream takes work without MW_Stream_Submit, and the
 * pool finds out by itself how far that has come. It is a CUstream of a primary context, of any
 * GPU, or one of these two; never 0, whose meaning depends on how the caller was compiled. */
#define MW_CUDA_STREAM_LEGACY 1
#define MW_CUDA_STREAM_PER_THREAD 2 /* That of whichever thread makes a call. */
/* Wrap it with MW_Stream_Create if you know when it ends. If not, pass it as `native_stream`: it is
 * then known by its identity, and its handle is used within that call only. Proof that such a
 * stream, or "all work", has finished is an event on the whole context, which would invalidate a
 * capture. The pool holds back for every capture that it can see: on a blocking stream, on a
 * wrapped one, on one that it is given meanwhile, or announced by MW_Device_AnnounceCapture.
 * Drivers before 12.5 have no such event: there a trim, or a request that parks, synchronises the
 * context instead, with no time limit.
 *
 * A buffer that is allocated, freed or used on a capturing stream belongs to that graph too (for a
 * free that passes no handle, once the pool has been given that stream in the capture). Once
 * freed, it serves only the same capture until the graph and its executables are destroyed. */

/* Blocks until the stream's work has reached `point`, or for `timeout_ns` at most, and returns the
 * point that it has reached. A timeout of zero is a poll. Several threads may call it at once. */
typedef uint64_t MW_StreamWaitCallback(void* user_context, uint64_t point, uint64_t timeout_ns);

/* Makes a timeline: a count of the work that was submitted, and of the work that has finished.
 * Both start at 0 and only rise. */
typedef struct MW_Stream_Create_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  /* optional. Lets the pool ask about progress when it needs memory; without it, the pool knows
   * only what MW_Stream_Advance tells it. */
  MW_StreamWaitCallback* wait;
  void* user_context;
  MW_ReleaseCallback* release; /* optional. Runs once the stream is destroyed and has finished. */
  MW_Stream* stream;           /* out. The caller destroys it. */
  /* optional. Vulkan: the caller's timeline semaphore, whose values are the points, and which it
   * keeps until `release` runs. CUDA: the caller's stream, which it keeps until MW_Stream_Destroy
   * returns. With neither this nor `wait`, we make one (on CUDA, non-blocking): see
   * MW_Stream_Query. The pool reads it by itself. MW_Stream_Advance is believed, and does not
   * signal it. */
  uint64_t native;
  /* optional, since 1.1. Vulkan and a caller's back end: the caller promises that work which uses a
   * new buffer of this stream runs after the stream's earlier work, as a barrier sees to. The
   * stream then reuses its own frees at once, but for requests with a mappable visibility. A
   * mapping or an upload of such bytes waits for that work, and after park_timeout_ms fails with
   * DEADLINE_EXCEEDED. Other devices ignore it. */
  bool in_order;
} MW_Stream_Create_Args;
MW_DEFINE_STRUCT_SIZE(MW_Stream_Create_Args, in_order);

/* Never waits. Unfinished work goes on, as on a GPU: until it has finished, the handle is still
 * good for MW_Stream_Advance, MW_Stream_Query and a destroy with work_finished, and nothing else.
 */
typedef struct MW_Stream_Destroy_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Stream* stream;
  bool work_finished; /* optional. Advance the stream past all its work first. */
} MW_Stream_Destroy_Args;
MW_DEFINE_STRUCT_SIZE(MW_Stream_Destroy_Args, work_finished);

/* Says that work was put on a timeline. Call it before freeing the buffers that the work uses. */
typedef struct MW_Stream_Submit_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Stream* stream;
  uint64_t point;     /* optional. Where the work ends; by default one after the last. */
  uint64_t submitted; /* out. The highest point so far. */
} MW_Stream_Submit_Args;
MW_DEFINE_STRUCT_SIZE(MW_Stream_Submit_Args, submitted);

/* Says that a timeline's work has finished up to a point. An earlier point changes nothing. */
typedef struct MW_Stream_Advance_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Stream* stream;
  uint64_t point; /* optional. By default, all that was submitted. */
} MW_Stream_Advance_Args;
MW_DEFINE_STRUCT_SIZE(MW_Stream_Advance_Args, point);

typedef struct MW_Stream_Query_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Stream* stream;
  uint64_t submitted; /* out */
  /* out. On a simulated device the pool may make a stream wait for another, as on a GPU. Work
   * submitted after that has not finished, however far it is advanced, until the other's has. */
  uint64_t completed;
  uint64_t native; /* out. Its VkSemaphore or CUstream, or 0. Ours lasts as long as the stream. */
} MW_Stream_Query_Args;
MW_DEFINE_STRUCT_SIZE(MW_Stream_Query_Args, native);

/* Says that a CUDA graph capture is about to begin, or has ended; calls are counted for the whole
 * process. Callers who pass `native_stream` should: see "CUDA streams". A beginning waits for other
 * threads' calls that would invalidate it. Devices other than CUDA's ignore it. */
typedef struct MW_Device_AnnounceCapture_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  bool ended; /* optional */
} MW_Device_AnnounceCapture_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_AnnounceCapture_Args, ended);

/* -------------------------------------------------------------------------------- Accounts -- */

/* Makes a named budget inside a device's pool. It limits the active bytes, less wrapped ones, of
 * its own buffers and of the accounts below it. The cache belongs to no account. */
typedef struct MW_Account_Create_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_Account* parent;   /* optional. It cannot be closed before this one. */
  const char* name;     /* Not empty, without '/', and unique under its parent. */
  uint64_t limit_bytes; /* Read only if limit_is_set; by default there is no limit. */
  bool limit_is_set;    /* optional */
  /* optional. Room set aside now, in the parents and on the device, and refused to the rest of this
   * pool until the account is closed. If there is none, the call fails as out of memory. It is not
   * memory: other processes can take it, and room that was used and freed may be fragmented. On
   * Vulkan it lies in the default heap and in the budget, and leaves the other heaps alone. */
  uint64_t reserve_bytes;
  MW_Account* account;         /* out. The caller closes it. */
  MW_ReclaimCallback* reclaim; /* optional. For the reserve, as in MW_Device_Allocate. */
  void* reclaim_context;
  const MW_Parking* parking; /* optional, since 1.1. For the reserve. */
} MW_Account_Create_Args;
MW_DEFINE_STRUCT_SIZE(MW_Account_Create_Args, parking);

/* Fails with FAILED_PRECONDITION while the account has live buffers or open accounts below it. */
typedef struct MW_Account_Close_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Account* account;
} MW_Account_Close_Args;
MW_DEFINE_STRUCT_SIZE(MW_Account_Close_Args, account);

typedef struct MW_Account_SetLimit_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Account* account;
  uint64_t limit_bytes; /* Or MW_NO_LIMIT. It may be below what is in use, but not its reserve. */
} MW_Account_SetLimit_Args;
MW_DEFINE_STRUCT_SIZE(MW_Account_SetLimit_Args, limit_bytes);

/* All are out, and include the accounts below. They mean what the device's figures mean. */
typedef struct MW_Account_Stats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Account* account;
  const char* path;     /* As "server/cache". Lives until the account is closed. */
  uint64_t limit_bytes; /* Or MW_NO_LIMIT. */
  uint64_t reserve_bytes;
  uint64_t active_bytes;
  uint64_t requested_bytes;
  uint64_t wrapped_bytes;
  uint64_t peak_active_bytes; /* Reset with the device's peaks. */
  uint64_t num_allocs;
  uint64_t num_frees;
  uint64_t num_oom;
} MW_Account_Stats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Account_Stats_Args, num_oom);

/* The holder and its text live until the visitor returns. */
typedef void MW_HolderVisitor(void* user_context, const MW_Holder* holder);

/* Visits one consistent snapshot of the holders, largest first. They sum to requested_bytes. */
typedef struct MW_Device_Holders_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_HolderVisitor* visitor; /* Called on this thread, before the call returns. */
  void* user_context;
} MW_Device_Holders_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Holders_Args, user_context);

/* ----------------------------------------------------------------------------------- Heaps -- */

/* Since 1.1. A heap holds memory of its own: its buffers share no page or block with another
 * heap's. All heaps share the device's budget, accounts and figures, and give back their idle pages
 * and blocks when another needs the room. Each device has a heap named "default". In CUDA's async
 * mode it can have no other, and this call fails with FAILED_PRECONDITION. */
typedef struct MW_Heap_Create_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  const char* name; /* Not empty, and unique among the device's open heaps. */
  MW_Heap* heap;    /* out. The caller closes it. */
  /* optional. Its buffers may be shared with other processes: see MW_Buffer_Share. A forked child
   * cannot allocate from it. On Vulkan it has no own_object, create_info or memory_type_bits. */
  bool shareable;
} MW_Heap_Create_Args;
MW_DEFINE_STRUCT_SIZE(MW_Heap_Create_Args, shareable);

/* Gives the heap's memory back. What work still uses goes with a later trim, or when any heap next
 * grows. Fails with FAILED_PRECONDITION while the heap has live buffers, and for the default heap.
 */
typedef struct MW_Heap_Close_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Heap* heap;
} MW_Heap_Close_Args;
MW_DEFINE_STRUCT_SIZE(MW_Heap_Close_Args, heap);

/* All but `heap` are out. They mean what the device's figures mean, but leave out wrapped memory,
 * which belongs to no heap. No stream is asked, as with counters_only in MW_Device_Stats. */
typedef struct MW_Heap_Stats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Heap* heap;
  const char* name; /* Lives until the heap is closed. */
  uint64_t active_bytes;
  uint64_t requested_bytes;
  uint64_t reserved_bytes;
  uint64_t cached_bytes;
  uint64_t peak_active_bytes; /* These three are reset with the device's peaks. */
  uint64_t peak_reserved_bytes;
  uint64_t peak_requested_bytes;
  uint64_t num_allocs;
  uint64_t num_frees;
  uint64_t num_oom;
  uint64_t overflow_bytes; /* These two are as in MW_Device_Residency. */
  uint64_t asleep_bytes;
  bool asleep;
  bool shareable;
} MW_Heap_Stats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Heap_Stats_Args, shareable);

/* Waits for the work on a heap, saves its live bytes, and gives back all its pages. Its buffers
 * keep their handles and addresses, and may be freed. They stay charged to their accounts, but
 * leave the device's figures and its budget. Allocating, resizing and copying fail until the heap
 * wakes.
 *
 * Nobody may write to the heap during this call or MW_Heap_Wake, and no GPU work may touch it in
 * between. On "host" its addresses stay usable, and lead to a file with no name in TMPDIR or
 * /var/tmp. If the bytes cannot be saved, the call fails with UNAVAILABLE and the heap is awake.
 * It fails with FAILED_PRECONDITION for the default heap, without a pool of pages, during a
 * graph capture, and while the heap has a shared buffer. For a heap that is asleep it does nothing.
 */
typedef struct MW_Heap_Sleep_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Heap* heap;
  bool discard; /* optional. Save nothing: the bytes are then undefined. */
  /* optional. Limits the wait, by default to park_timeout_ms, or on CUDA to a minute if that is
   * more. When the time is up, the call fails with DEADLINE_EXCEEDED. */
  const MW_Parking* parking;
} MW_Heap_Sleep_Args;
MW_DEFINE_STRUCT_SIZE(MW_Heap_Sleep_Args, parking);

/* Brings a heap's pages and saved bytes back to the same addresses, so that captured graphs can be
 * launched again. If they do not fit, it fails like an allocation, and the heap stays asleep. For a
 * heap that is awake it does nothing. */
typedef struct MW_Heap_Wake_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Heap* heap;
  MW_ReclaimCallback* reclaim; /* optional */
  void* reclaim_context;
  const MW_Parking* parking; /* optional */
} MW_Heap_Wake_Args;
MW_DEFINE_STRUCT_SIZE(MW_Heap_Wake_Args, parking);

/* Says what of a device's memory lies elsewhere. Overflow that has become idle goes back first,
 * unless counters_only is set. */
typedef struct MW_Device_Residency_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  bool counters_only; /* optional. As in MW_Device_Stats. */
  /* out. The host's memory that stands in for the device's. It is part of the reserved bytes, and
   * not charged to the budget. */
  uint64_t overflow_bytes;
  uint64_t peak_overflow_bytes;  /* out. It is reset with the device's peaks. */
  uint64_t overflow_limit_bytes; /* out. The setting, or 0. */
  uint64_t asleep_bytes;   /* out. What would be active if every heap were awake, but is not. */
  uint64_t imported_bytes; /* out. Other processes' buffers. They are part of the wrapped bytes. */
} MW_Device_Residency_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Residency_Args, imported_bytes);

/* The figures and their name live until the visitor returns. The handle in them is the opener's. */
typedef void MW_HeapVisitor(void* user_context, const MW_Heap_Stats_Args* stats);

/* Visits one consistent snapshot of the open heaps, the default one first. */
typedef struct MW_Device_Heaps_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_HeapVisitor* visitor; /* Called on this thread, before the call returns. */
  void* user_context;
} MW_Device_Heaps_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Heaps_Args, user_context);

/* --------------------------------------------------------------------------------- Sharing -- */

/* Since 1.1, like all of this section. No token is longer than this. */
#define MW_MAX_TOKEN_SIZE 64

/* Makes a token with which other processes of the same user open a buffer or a crop, with no copy.
 * Whoever has it can read and write the buffer, and reach the rest of its heap. It ends when the
 * buffer is freed. The memory then stays active until every process has freed it or ended.
 *
 * The buffer must lie in a shareable heap, which "host" and "cuda:N" have in pages, and "vulkan:N"
 * with external_memory_fd. Otherwise the call fails with FAILED_PRECONDITION. It does not wait for
 * work. The process's first token starts one thread, which listens on a Unix socket. */
typedef struct MW_Buffer_Share_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer;
  void* token;           /* The caller's memory, which is filled in. */
  size_t token_capacity; /* MW_MAX_TOKEN_SIZE is enough. */
  /* optional. The token is for one opening, and keeps the memory until then even if the buffer is
   * freed. Without this, every call for one buffer gives the same token. */
  bool keep_until_opened;
  /* optional. On "cuda:N" the heap need not be shareable. A receiver can then see whatever else
   * lies in the buffer's pages. */
  bool any_heap;
  bool unordered;    /* optional. The opening need not wait for work: the caller orders that. */
  size_t token_size; /* out */
} MW_Buffer_Share_Args;
MW_DEFINE_STRUCT_SIZE(MW_Buffer_Share_Args, token_size);

/* Gives a buffer on the bytes that a token names. It counts as wrapped, and against no budget. Free
 * it by handle. It stays valid if its owner frees it or ends. The call returns once the work has
 * finished that the buffer's streams had been given before MW_Buffer_Share; on CUDA, all of the
 * owner's work on that GPU. There, each free of it is after_all_work.
 *
 * It fails with INVALID_ARGUMENT for a token that was cut or altered, NOT_FOUND for a stale one,
 * PERMISSION_DENIED for another user's, and FAILED_PRECONDITION for another device's. */
typedef struct MW_Device_OpenShared_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  const void* token;
  size_t token_size;
  MW_Account* account; /* optional. Shows in its figures, but not against its limit. */
  const char* tag;     /* optional */
  /* optional. Limits the wait for the owner and its work: by default to ten seconds, on CUDA to a
   * minute, or to park_timeout_ms if that is more. The call then fails with DEADLINE_EXCEEDED. */
  const MW_Parking* parking;
  MW_Buffer* buffer; /* out. The caller frees it. */
  uint64_t address;  /* out */
  uint64_t size;     /* out */
} MW_Device_OpenShared_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_OpenShared_Args, size);

/* ------------------------------------------------------------------------- Defragmentation -- */

/* Since 1.1, like all of this section. */
typedef enum MW_MoveAction {
  /* We copy, once the work on the buffer's streams has finished, for which we wait park_timeout_ms
   * at most. An image, memory for the caller's own object, and memory that neither a queue nor a
   * mapping reaches cannot be copied by us, and stay. */
  MW_MoveAction_COPY = 0,
  MW_MoveAction_COPIED = 1, /* The caller has copied it, or has put that work on a stream. */
  MW_MoveAction_DECLINE = 2,
  MW_MoveAction_FORCE_32_BITS = 0x7FFFFFFF
} MW_MoveAction;

/* A proposed move. The library fills in all of it, struct_size too. Places are as in MW_Region. A
 * buffer with an object of its own gets a new one, which is bound at the destination already. */
typedef struct MW_Move {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Buffer* buffer; /* It adds no reference. */
  uint64_t size;
  uint64_t source_block;
  uint64_t source_block_offset;
  uint64_t source_object;
  uint64_t source_object_offset;
  uint64_t destination_block;
  uint64_t destination_block_offset;
  uint64_t destination_object;
  uint64_t destination_object_offset;
  MW_MoveAction action; /* It starts as COPY. The caller may change it. */
  bool moved;           /* out of MW_Defragmentation_End */
} MW_Move;
MW_DEFINE_STRUCT_SIZE(MW_Move, moved);

/* Gives back empty blocks, and proposes moves that would empty more. Repeat passes until one has no
 * moves. Only movable buffers are proposed, and none that is mapped, has an exported crop, or has
 * failed to move since the last pass with no moves. Until the end of the pass, each destination
 * counts as active bytes and in no other figure, and no work may write to a proposed buffer.
 * A device has one pass at a time: a second fails with FAILED_PRECONDITION. */
typedef struct MW_Defragmentation_Begin_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_Move* moves; /* The caller's array, which is filled in. */
  size_t max_moves;
  size_t move_stride; /* The distance between two of them: sizeof(MW_Move). */
  uint64_t max_bytes; /* optional. The most that the pass moves; by default there is no limit. */
  MW_Defragmentation* pass; /* out. The caller ends it, even if it has no moves. */
  size_t num_moves;         /* out */
} MW_Defragmentation_Begin_Args;
MW_DEFINE_STRUCT_SIZE(MW_Defragmentation_Begin_Args, num_moves);

/* Makes the moves. A moved buffer and its crops keep their handles, and have a new address and
 * region. Its old place and object end after the work submitted so far on its streams. A buffer
 * stays if it was freed, mapped, uploaded to or exported meanwhile. If the call fails, the pass is
 * still open: end it again, if need be with every move declined. */
typedef struct MW_Defragmentation_End_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Defragmentation* pass;
  MW_Move* moves; /* As MW_Defragmentation_Begin gave them, in that order. */
  size_t num_moves;
  size_t move_stride;
  /* optional. The caller's copies have been submitted to it, and may be unfinished. */
  MW_Stream* stream;
  uint64_t moved_bytes; /* out. As rounded. */
  /* out. Of the whole pass. A block that work still uses goes with a later pass or a trim. */
  uint64_t released_bytes;
} MW_Defragmentation_End_Args;
MW_DEFINE_STRUCT_SIZE(MW_Defragmentation_End_Args, released_bytes);

/* ------------------------------------------------------------------------------ Statistics -- */

typedef enum MW_MemorySource {
  MW_MemorySource_UNKNOWN = 0,
  MW_MemorySource_DRIVER = 1,
  MW_MemorySource_BUDGET = 2,
  MW_MemorySource_HEAP_ESTIMATE = 3,
  MW_MemorySource_SYSTEM = 4,
  MW_MemorySource_CGROUP = 5,
  MW_MemorySource_SIMULATED = 6,
  MW_MemorySource_FORCE_32_BITS = 0x7FFFFFFF
} MW_MemorySource;

/* One consistent snapshot; all are out. requested <= active <= reserved = active + cached. */
typedef struct MW_Device_Stats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t device_free_bytes; /* Physical memory, whoever uses it. */
  uint64_t device_total_bytes;
  MW_MemorySource device_memory_source;
  uint64_t active_bytes;    /* Live as rounded, wrapped, freed but in use, or failed to release. */
  uint64_t requested_bytes; /* What the live buffers asked for. */
  uint64_t reserved_bytes;  /* Physical bytes held, plus wrapped bytes. */
  uint64_t cached_bytes;
  uint64_t peak_active_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t peak_requested_bytes;
  uint64_t num_allocs;
  uint64_t num_frees;
  uint64_t num_oom;
  uint64_t num_inflight_park_waits;
  uint64_t wrapped_bytes;
  uint64_t wrapped_allocs;
  /* optional input, since 1.1. Ask neither the driver, the system nor any stream, which makes the
   * call as cheap as an allocation. The three device_ fields are then zero, and frees whose work
   * has finished unnoticed still count as active. */
  bool counters_only;
} MW_Device_Stats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Stats_Args, counters_only);

/* Since 1.1. The pool's share of one VkMemoryHeap, without wrapped memory. The figures mean what
 * the device's do. The library owns the struct. */
typedef struct MW_DriverHeap {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  uint32_t index;
  bool device_local;
  bool is_default; /* Requests without properties go here, and reservations hold room here. */
  uint64_t total_bytes;
  uint64_t free_bytes;
  MW_MemorySource source;
  uint64_t budget_bytes; /* Its own, from MW_Device_SetBudget; or MW_NO_LIMIT. */
  uint64_t active_bytes;
  uint64_t reserved_bytes;
  uint64_t cached_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t largest_free_bytes;
  uint64_t blocks;
} MW_DriverHeap;
MW_DEFINE_STRUCT_SIZE(MW_DriverHeap, blocks);

/* The figures live until the visitor returns. */
typedef void MW_DriverHeapVisitor(void* user_context, const MW_DriverHeap* heap);

/* Since 1.1. Visits one consistent snapshot of a Vulkan device's heaps, by index. Other devices
 * have none. Its time grows with the number of gaps between buffers. */
typedef struct MW_Device_DriverHeaps_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_DriverHeapVisitor* visitor; /* Called on this thread, before the call returns. */
  void* user_context;
} MW_Device_DriverHeaps_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_DriverHeaps_Args, user_context);

/* Sets each peak, the heaps' and accounts' too, to its current value. */
typedef struct MW_Device_ResetPeakStats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
} MW_Device_ResetPeakStats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_ResetPeakStats_Args, device);

/* Starts to follow the device's peaks apart from its own: neither disturbs the other, and any
 * number of measurements may overlap. They see every thread's requests, and cost those nothing. */
typedef struct MW_Measurement_Start_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_Measurement* measurement; /* out. Lasts until a read ends it or the device is gone. */
} MW_Measurement_Start_Args;
MW_DEFINE_STRUCT_SIZE(MW_Measurement_Start_Args, measurement);

/* One consistent snapshot: the device's figures at the start, at their highest since, and now. */
typedef struct MW_Measurement_Read_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Measurement* measurement;
  bool end;                       /* optional. The handle ends with this call. */
  uint64_t start_requested_bytes; /* out, like all that follow */
  uint64_t peak_requested_bytes;
  uint64_t requested_bytes;
  uint64_t start_active_bytes;
  uint64_t peak_active_bytes;
  uint64_t active_bytes;
  uint64_t start_reserved_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t reserved_bytes;
  uint64_t num_allocs; /* These three count from the start. */
  uint64_t num_frees;
  uint64_t num_oom;
} MW_Measurement_Read_Args;
MW_DEFINE_STRUCT_SIZE(MW_Measurement_Read_Args, num_oom);

/* The layout of PJRT_Device_MemoryStats_Args; all are out. As in PJRT, a caller's struct may end
 * anywhere after bytes_in_use. */
typedef struct MW_Device_MemoryStats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  int64_t bytes_in_use; /* Active bytes. */
  int64_t peak_bytes_in_use;
  bool peak_bytes_in_use_is_set;
  int64_t num_allocs;
  bool num_allocs_is_set;
  int64_t largest_alloc_size; /* As rounded, since the peaks were reset. */
  bool largest_alloc_size_is_set;
  int64_t bytes_limit; /* The budget or the device's total, whichever is less. */
  bool bytes_limit_is_set;
  int64_t bytes_reserved; /* Unset: this is not the pool's reserved bytes, pool_bytes is. */
  bool bytes_reserved_is_set;
  int64_t peak_bytes_reserved; /* Unset. */
  bool peak_bytes_reserved_is_set;
  int64_t bytes_reservable_limit; /* Unset. */
  bool bytes_reservable_limit_is_set;
  int64_t largest_free_block_bytes;
  bool largest_free_block_bytes_is_set;
  int64_t pool_bytes; /* Reserved bytes. */
  bool pool_bytes_is_set;
  int64_t peak_pool_bytes;
  bool peak_pool_bytes_is_set;
  int64_t peak_allocated_bytes; /* The peak of in use plus up-front reservations: unset. */
  bool peak_allocated_bytes_is_set;
} MW_Device_MemoryStats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_MemoryStats_Args, peak_allocated_bytes_is_set);

/* The ledger of physical memory, as one atomic snapshot; all are out. */
typedef struct MW_Device_Accounting_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t outstanding_bytes;  /* Acquired from the driver, and not proven released. */
  uint64_t released_bytes_low; /* All proven releases so far, as a 128-bit sum. */
  uint64_t released_bytes_high;
} MW_Device_Accounting_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Accounting_Args, released_bytes_high);

/* All are out, and leave out wrapped memory. In a pool of pages, each page counts as a block. */
typedef struct MW_Device_Counts_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t blocks;
  uint64_t block_bytes;
  uint64_t regions;      /* Buffers that are live or in flight, but not empty ones or crops. */
  uint64_t region_bytes; /* As rounded. */
} MW_Device_Counts_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Counts_Args, region_bytes);

/* What the pool has asked of the driver since the device was opened; all are out. Unlike
 * MW_Device_Counts it asks no stream how far it has come, so reading it changes no figure. */
typedef struct MW_Device_DriverStats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  uint64_t memory_calls;        /* Calls that create, map, move, unmap or release memory. */
  uint64_t maps;                /* Pages mapped or moved, plus blocks allocated. */
  uint64_t stream_waits;        /* Times that one stream was made to wait for another. */
  uint64_t dropped_log_records; /* Records that a log sink did not take. */
} MW_Device_DriverStats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_DriverStats_Args, dropped_log_records);

/* -------------------------------------------------------------------------------- Failures -- */

/* Requests that the device itself, and not a budget, could not serve; each counts once. */
typedef struct MW_Device_FailureReport_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  int64_t device_ordinal;            /* out, like all up to json */
  bool callback_installed;           /* The failure tracker is attached. */
  bool callback_install_unavailable; /* Asked for, but the device was already open without it. */
  uint64_t allocation_failure_count;
  uint64_t total_failed_allocation_bytes; /* Saturates. */
  uint64_t largest_failed_allocation_bytes;
  uint64_t trim_retry_count; /* Retries that failure handlers asked for. */
  uint64_t pool_usage_observation_count;
  uint64_t last_failed_allocation_bytes;
  uint64_t last_pool_reserved_current_bytes;
  uint64_t last_pool_used_current_bytes;
  /* optional. The caller's buffer, which receives the same snapshot as one JSON object with a NUL.
   * If it is too small the call fails with OUT_OF_RANGE; MW_FAILURE_REPORT_JSON_SIZE is enough. */
  char* json;
  size_t json_capacity;
} MW_Device_FailureReport_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_FailureReport_Args, json_capacity);
#define MW_FAILURE_REPORT_JSON_SIZE 1024

typedef struct MW_Device_LastOutOfMemory_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_Error* error; /* out. The latest of any thread, or NULL if none. The caller destroys it. */
} MW_Device_LastOutOfMemory_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_LastOutOfMemory_Args, error);

/* Runs on the thread whose request is about to fail; several threads may be in it at once. It may
 * free memory and return true to have the request tried again. `retries` is how often that has
 * happened for this request. The error is borrowed: do not destroy it or keep it. A request made
 * inside a handler runs no handlers. */
typedef bool MW_FailureHandler(void* user_context, const MW_Error* error, uint32_t retries);

/* Handlers run in the order they were added, until one asks for a retry. After this many retries
 * they are not asked again and the request fails. */
#define MW_MAX_FAILURE_RETRIES 8

typedef struct MW_Device_AddFailureHandler_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_FailureHandler* handler;
  void* user_context;
  MW_ReleaseCallback* release; /* optional. See MW_Hook_Remove_Args. */
  MW_Hook* hook;               /* out. Lasts until it is removed or the device is gone. */
} MW_Device_AddFailureHandler_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_AddFailureHandler_Args, hook);

/* One call of the pool to the driver. It lives until the sink returns. */
typedef struct MW_LogRecord {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  /* "allocate_block", "release_block", "reserve_addresses", "release_addresses", "create_page",
   * "release_page", "map", "move", "unmap" or "wait_stream". More may be added. */
  const char* operation;
  uint64_t address; /* 0 where the operation has none. */
  uint64_t size;
  const char* failure; /* Why it failed, else empty. */
} MW_LogRecord;
MW_DEFINE_STRUCT_SIZE(MW_LogRecord, failure);

/* Runs on the thread that made the call; several may be in it at once. Returning false counts a
 * dropped record and nothing more. Records of calls made inside a sink are dropped. */
typedef bool MW_LogSink(void* user_context, const MW_LogRecord* record);

typedef struct MW_Device_AddLogSink_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  MW_LogSink* sink;
  void* user_context;
  MW_ReleaseCallback* release; /* optional. See MW_Hook_Remove_Args. */
  MW_Hook* hook;               /* out. Lasts until it is removed or the device is gone. */
} MW_Device_AddLogSink_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_AddLogSink_Args, hook);

/* Never waits, so a failure or driver call already under way on another thread may still reach the
 * hook. Keep its context valid until its `release` runs, which is after the last such call. */
typedef struct MW_Hook_Remove_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Hook* hook;
} MW_Hook_Remove_Args;
MW_DEFINE_STRUCT_SIZE(MW_Hook_Remove_Args, hook);

/* ------------------------------------------------------------------------------- Recording -- */

/* This struct never grows. */
typedef struct MW_Frame {
  const char* file;     /* optional */
  const char* function; /* optional */
  uint64_t line;        /* optional */
} MW_Frame;

/* Runs on a thread that asks for a buffer, before the request. It fills in at most `capacity`
 * frames of that thread's call stack, innermost first, and returns how many. Their text must last
 * until the request returns. A request made inside it gets no stack. */
typedef size_t MW_StackCallback(void* user_context, MW_Frame* frames, size_t capacity);

/* Starts to keep the latest allocations, frees, driver allocations and failures, for a snapshot.
 * On a device that is recording, it changes the fields that are set and always the last three; the
 * events stay unless max_events changes. */
typedef struct MW_Device_Record_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  /* optional. Instead: write the file if there is one, stop, and drop the events. The fields below
   * are not read. If the file cannot be written, the call fails and the recording goes on. */
  bool stop;
  uint64_t max_events; /* optional. 250,000 by default, and 100,000,000 at most; 48 bytes each. */
  /* optional. A snapshot is written here when a request runs out of memory, when the recording or
   * the pool ends, and at exit. Devices with the same path share the file. A failure to write it
   * then is reported on standard error, and changes no call's result. */
  const char* path;
  MW_StackCallback* stack; /* optional */
  void* user_context;
  MW_ReleaseCallback* release; /* optional. Runs once this is called again, or the pool is gone. */
} MW_Device_Record_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Record_Args, release);

/* Takes the next bytes, which live until it returns. False makes the call fail with CANCELLED. */
typedef bool MW_WriteCallback(void* user_context, const void* bytes, size_t size);

/* The device's memory and buffers at one moment, with its events if it is recording: a pickle in
 * the schema of PyTorch's memory snapshots, with a format version. Give `path`, `write` or both. */
typedef struct MW_Device_Snapshot_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Device* device;
  const char* path;        /* optional. The file is replaced at once, or not at all. */
  MW_WriteCallback* write; /* optional. Called on this thread, before the call returns. */
  void* user_context;
} MW_Device_Snapshot_Args;
MW_DEFINE_STRUCT_SIZE(MW_Device_Snapshot_Args, user_context);

/* ----------------------------------------------------------------------------- Executables -- */

/* A program is a list of buffers that are known in advance. Compiling it gives each an allocation
 * and an offset in it. Loading turns the allocations into buffers of a device. */

#define MW_MAX_PROGRAM_BUFFERS 8388608

typedef enum MW_BufferKind {
  MW_BufferKind_TEMPORARY = 0, /* Lies in its space's arena, or in an output not yet written. */
  MW_BufferKind_ARGUMENT = 1,  /* Each of the others has an allocation of its own. */
  MW_BufferKind_OUTPUT = 2,
  MW_BufferKind_CONSTANT = 3, /* Counts as generated code. The caller fills it. */
  MW_BufferKind_FORCE_32_BITS = 0x7FFFFFFF
} MW_BufferKind;

typedef enum MW_MemorySpace {
  MW_MemorySpace_DEVICE = 0,
  MW_MemorySpace_HOST = 1,
  MW_MemorySpace_FORCE_32_BITS = 0x7FFFFFFF
} MW_MemorySpace;

/* During [lower, upper) a temporary needs only `size` of its bytes, from `offset` on; by default
 * none. This struct never grows. */
typedef struct MW_Gap {
  int64_t lower;
  int64_t upper;
  uint64_t offset; /* optional */
  uint64_t size;   /* optional */
} MW_Gap;

/* Set struct_size as in an argument struct. */
typedef struct MW_ProgramBuffer {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const char* name; /* optional. Unique. Errors name the buffer by it, else by its index. */
  MW_BufferKind kind;
  MW_MemorySpace space;
  uint64_t size;
  uint64_t alignment; /* optional. Any number. The offset is a multiple; the size is not rounded. */
  /* A temporary lives during [lower, upper), in any unit of time. For the rest, two zeros mean the
   * whole program. An output is first written at `lower` and stays; its `upper` may be 0. An
   * argument stays throughout unless an output takes it over: then it is last read before `upper`.
   */
  int64_t lower;
  int64_t upper;
  const MW_Gap* gaps; /* optional. Temporaries only. Inside the lifetime, and not overlapping. */
  size_t num_gaps;
  uint64_t offset;    /* Read only if offset_is_set. Pins a temporary there in its arena. */
  bool offset_is_set; /* optional */
  /* optional. This output takes over the allocation of the argument at index `donor`, which has the
   * same size and space. Where their lifetimes overlap, the program must work in place. */
  bool donor_is_set;
  size_t donor;
} MW_ProgramBuffer;
MW_DEFINE_STRUCT_SIZE(MW_ProgramBuffer, donor);

typedef enum MW_CompileAction {
  MW_CompileAction_CONTINUE = 0,
  MW_CompileAction_FINISH = 1, /* As if the time were up. */
  MW_CompileAction_CANCEL = 2, /* The call fails with CANCELLED. */
  MW_CompileAction_FORCE_32_BITS = 0x7FFFFFFF
} MW_CompileAction;

/* Called on the compiling thread, at the start and then about every 10 ms of searching. */
typedef MW_CompileAction MW_CompilePoll(void* user_context);

/* Plans on the calling thread, and keeps the best plan that it has when it proves one optimal, fits
 * the capacity or reaches a limit. No limit stops it before it has a first plan. With neither limit
 * it uses a work limit of a few seconds. Unless time ends it, the same input gives the same plan.
 */
typedef struct MW_Executable_Compile_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  const MW_ProgramBuffer* buffers;
  size_t num_buffers;      /* Above MW_MAX_PROGRAM_BUFFERS, the call fails with OUT_OF_RANGE. */
  size_t buffer_stride;    /* The distance between two of them: sizeof(MW_ProgramBuffer). */
  uint64_t code_size;      /* optional. The bytes of SPIR-V, cubin or the like. */
  uint64_t host_code_size; /* optional */
  /* Read only if capacity_is_set. The size that the device's arena should not pass. Missing it is
   * no error: see MW_Executable_Info. */
  uint64_t capacity_bytes;
  bool capacity_is_set;   /* optional */
  uint64_t time_limit_ns; /* optional. Or MW_NO_LIMIT. */
  uint64_t work_limit;    /* optional. In steps of a few nanoseconds each, or MW_NO_LIMIT. */
  MW_CompilePoll* poll;   /* optional */
  void* user_context;
  MW_Executable* executable; /* out. It never changes, and has no device. The caller destroys it. */
} MW_Executable_Compile_Args;
MW_DEFINE_STRUCT_SIZE(MW_Executable_Compile_Args, executable);

/* Buffers that were loaded for it are not affected. */
typedef struct MW_Executable_Destroy_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Executable* executable;
} MW_Executable_Destroy_Args;
MW_DEFINE_STRUCT_SIZE(MW_Executable_Destroy_Args, executable);

typedef enum MW_Verdict {
  MW_Verdict_FITS = 0,         /* Also where no capacity was given. */
  MW_Verdict_DOES_NOT_FIT = 1, /* Proven. */
  MW_Verdict_UNDECIDED = 2,    /* No plan that fits was found within the limits. */
  MW_Verdict_FORCE_32_BITS = 0x7FFFFFFF
} MW_Verdict;

typedef struct MW_Executable_Info_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Executable* executable;
  size_t num_buffers; /* out, like all up to work */
  size_t num_allocations;
  uint64_t arena_bytes;       /* The device's. */
  uint64_t lower_bound_bytes; /* Proven: no plan has a smaller arena. */
  uint64_t host_arena_bytes;
  uint64_t host_lower_bound_bytes;
  bool optimal; /* Both arenas are at their bounds. */
  MW_Verdict verdict;
  uint64_t work; /* Steps taken, as work_limit counts them. */
  /* optional. The caller's arrays, which receive each buffer's allocation and its offset in it. If
   * their capacity is below num_buffers, the call fails with OUT_OF_RANGE. */
  uint64_t* buffer_allocations;
  uint64_t* buffer_offsets;
  size_t buffer_capacity;
} MW_Executable_Info_Args;
MW_DEFINE_STRUCT_SIZE(MW_Executable_Info_Args, buffer_capacity);

typedef struct MW_Executable_Allocation_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Executable* executable;
  size_t index;         /* From num_allocations on, the call fails with OUT_OF_RANGE. */
  MW_BufferKind kind;   /* out. TEMPORARY for an arena, which a space has only if it is used. */
  MW_MemorySpace space; /* out */
  uint64_t size;        /* out */
  uint64_t alignment;   /* out. A power of two. */
  bool donated;         /* out. An argument's, which an output takes over. */
} MW_Executable_Allocation_Args;
MW_DEFINE_STRUCT_SIZE(MW_Executable_Allocation_Args, donated);

/* The layout of PJRT_Executable_GetCompiledMemoryStats_Args; all are out. A caller's struct may end
 * after host_temp_size_in_bytes. The device needs code + argument + output - alias + temp. */
typedef struct MW_Executable_GetCompiledMemoryStats_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Executable* executable;
  int64_t generated_code_size_in_bytes; /* Code and constants. */
  int64_t argument_size_in_bytes;
  int64_t output_size_in_bytes;
  int64_t alias_size_in_bytes; /* Outputs that take over an argument, and so count in both. */
  int64_t temp_size_in_bytes;  /* The arena. */
  int64_t host_generated_code_size_in_bytes;
  int64_t host_argument_size_in_bytes;
  int64_t host_output_size_in_bytes;
  int64_t host_alias_size_in_bytes;
  int64_t host_temp_size_in_bytes;
  int64_t peak_memory_in_bytes; /* The largest sum of live device buffers, of all four kinds. */
} MW_Executable_GetCompiledMemoryStats_Args;
MW_DEFINE_STRUCT_SIZE(MW_Executable_GetCompiledMemoryStats_Args, peak_memory_in_bytes);

/* Completes a table with one buffer for each allocation. An entry that the caller has filled in is
 * bound: it is only checked (device, size, alignment, writable unless it is only read, apart from
 * the others if it is written), and gains no reference. Binding a donated argument donates it. Each
 * NULL entry receives a new buffer, which the caller frees; if one fails, the others are freed.
 *
 * A program's buffer is then a range of its allocation: see MW_Buffer_Crop. To run again and keep
 * the outputs, set their entries to NULL and load again. */
typedef struct MW_Executable_Load_Args {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Executable* executable;
  MW_Device* device;
  /* optional. Needed for allocations in the host space, which it serves as HOST_ONLY memory. It may
   * be `device` itself. */
  MW_Device* host_device;
  MW_Buffer** allocations; /* The table. A dry run may leave it NULL, for nothing bound. */
  size_t num_allocations;  /* As MW_Executable_Info gives it. */
  /* optional. As in MW_Device_Allocate, for what comes from `device`. */
  MW_Stream* stream;
  MW_Account* account;
  const MW_Properties* properties; /* optional. For the device space. */
  const char* tag;                 /* optional */
  MW_ReclaimCallback* reclaim;     /* optional */
  void* reclaim_context;
  /* optional. Only ask whether it would fit now, without waiting for work: allocate nothing, count
   * nothing and run no handler. The answer comes from the pool's figures and holds no room. */
  bool dry_run;
  bool fits;                  /* out. Always true after a real load. */
  uint64_t needed_bytes;      /* out. The NULL entries of the device space, as rounded. */
  uint64_t host_needed_bytes; /* out */
  uint64_t native_stream;     /* optional. In place of `stream`, as in MW_Device_Allocate. */
  const MW_Parking* parking;  /* optional, since 1.1. The time limit is for each allocation. */
} MW_Executable_Load_Args;
MW_DEFINE_STRUCT_SIZE(MW_Executable_Load_Args, parking);

/* ------------------------------------------------------------------------------- The table -- */

/* This struct never grows. */
typedef struct MW_Api_Version {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  int major_version;
  int minor_version;
} MW_Api_Version;
MW_DEFINE_STRUCT_SIZE(MW_Api_Version, minor_version);

#define MW_API_FUNCTION(name) MW_Error* (*name)(name##_Args * args)

/* A function is there if struct_size is at least MW_STRUCT_SIZE(MW_Api, its name). */
typedef struct MW_Api {
  size_t struct_size;
  MW_Extension_Base* extension_start;
  MW_Api_Version version;
  const char* release; /* The library's own version, as "0.1.0". */

  MW_API_FUNCTION(MW_Error_Destroy);
  MW_API_FUNCTION(MW_Error_Message);
  MW_API_FUNCTION(MW_Error_GetCode);
  MW_API_FUNCTION(MW_Error_OutOfMemory);

  MW_API_FUNCTION(MW_Size_Parse);

  MW_API_FUNCTION(MW_Device_List);
  MW_API_FUNCTION(MW_Device_Open);
  MW_API_FUNCTION(MW_Device_Close);
  MW_API_FUNCTION(MW_Device_Destroy);
  MW_API_FUNCTION(MW_Device_Info);
  MW_API_FUNCTION(MW_Device_Conform);
  MW_API_FUNCTION(MW_Device_SetBudget);
  MW_API_FUNCTION(MW_Device_Trim);
  MW_API_FUNCTION(MW_Device_Allocate);
  MW_API_FUNCTION(MW_Device_MapFile);
  MW_API_FUNCTION(MW_Device_Adopt);
  MW_API_FUNCTION(MW_Device_AnnounceCapture);
  MW_API_FUNCTION(MW_Device_Holders);
  MW_API_FUNCTION(MW_Device_Stats);
  MW_API_FUNCTION(MW_Device_ResetPeakStats);
  MW_API_FUNCTION(MW_Device_MemoryStats);
  MW_API_FUNCTION(MW_Device_Accounting);
  MW_API_FUNCTION(MW_Device_Counts);
  MW_API_FUNCTION(MW_Device_DriverStats);
  MW_API_FUNCTION(MW_Device_FailureReport);
  MW_API_FUNCTION(MW_Device_LastOutOfMemory);
  MW_API_FUNCTION(MW_Device_AddFailureHandler);
  MW_API_FUNCTION(MW_Device_AddLogSink);
  MW_API_FUNCTION(MW_Device_Record);
  MW_API_FUNCTION(MW_Device_Snapshot);

  MW_API_FUNCTION(MW_Buffer_Free);
  MW_API_FUNCTION(MW_Buffer_Retain);
  MW_API_FUNCTION(MW_Buffer_Crop);
  MW_API_FUNCTION(MW_Buffer_Map);
  MW_API_FUNCTION(MW_Buffer_Unmap);
  MW_API_FUNCTION(MW_Buffer_Sync);
  MW_API_FUNCTION(MW_Buffer_Upload);
  MW_API_FUNCTION(MW_Buffer_Download);
  MW_API_FUNCTION(MW_Buffer_Clear);
  MW_API_FUNCTION(MW_Buffer_RecordUse);
  MW_API_FUNCTION(MW_Buffer_Info);

  MW_API_FUNCTION(MW_Stream_Create);
  MW_API_FUNCTION(MW_Stream_Destroy);
  MW_API_FUNCTION(MW_Stream_Submit);
  MW_API_FUNCTION(MW_Stream_Advance);
  MW_API_FUNCTION(MW_Stream_Query);

  MW_API_FUNCTION(MW_Account_Create);
  MW_API_FUNCTION(MW_Account_Close);
  MW_API_FUNCTION(MW_Account_SetLimit);
  MW_API_FUNCTION(MW_Account_Stats);

  MW_API_FUNCTION(MW_Measurement_Start);
  MW_API_FUNCTION(MW_Measurement_Read);

  MW_API_FUNCTION(MW_Hook_Remove);

  MW_API_FUNCTION(MW_Executable_Compile);
  MW_API_FUNCTION(MW_Executable_Destroy);
  MW_API_FUNCTION(MW_Executable_Info);
  MW_API_FUNCTION(MW_Executable_Allocation);
  MW_API_FUNCTION(MW_Executable_GetCompiledMemoryStats);
  MW_API_FUNCTION(MW_Executable_Load);

  /* Since 1.1. */
  MW_API_FUNCTION(MW_Heap_Create);
  MW_API_FUNCTION(MW_Heap_Close);
  MW_API_FUNCTION(MW_Heap_Stats);
  MW_API_FUNCTION(MW_Device_Heaps);
  MW_API_FUNCTION(MW_Device_DefaultConfig);
  MW_API_FUNCTION(MW_Device_DriverHeaps);
  MW_API_FUNCTION(MW_Defragmentation_Begin);
  MW_API_FUNCTION(MW_Defragmentation_End);
  MW_API_FUNCTION(MW_Heap_Sleep);
  MW_API_FUNCTION(MW_Heap_Wake);
  MW_API_FUNCTION(MW_Buffer_Resize);
  MW_API_FUNCTION(MW_Device_Residency);
  MW_API_FUNCTION(MW_Buffer_Share);
  MW_API_FUNCTION(MW_Device_OpenShared);
} MW_Api;
MW_DEFINE_STRUCT_SIZE(MW_Api, MW_Device_OpenShared);

#undef MW_API_FUNCTION
#undef MW_DEFINE_STRUCT_SIZE

/* The table is never NULL and lives as long as the process: the library is never unloaded. */
const MW_Api* MW_GetApi(void);

#ifdef __cplusplus
}
#endif

#endif /* MEMWEIR_MEMWEIR_H_ */

/* Controls the stand-in libcuda.so.1, which plays NVIDIA's driver where there is no GPU.
 *
 * Whatever breaks a rule of cuda.h, or is a race on a GPU, is recorded as a violation. A process
 * that ends with violations that nobody took, or calls the driver in a forked child or once its
 * exit has begun, prints them and ends with STAND_IN_VIOLATION_STATUS.
 *
 * These functions count as no driver call. Text lasts until the thread's next call of one. */
#pragma once

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STAND_IN_VIOLATION_STATUS 70

/* Changes a setting, and gives its old value. CUDA_STAND_IN="name=number,..." sets them at the
 * start, which a library that remembers the driver's answers needs.
 *
 *   version 13000          As cuDriverGetVersion gives it.
 *   stub 0                 The toolkit's stub, which answers everything with error 34.
 *   devices 2              Up to 8.
 *   capacity 80 GiB        Of each device, in bytes, like the next four.
 *   outside 0              What another process uses of each device.
 *   granularity 2 MiB
 *   largest_reservation    Of addresses; by default 64 TiB.
 *   pinned_capacity        By default 1 TiB.
 *   peers 1, virtual_memory 1, memory_pools 1, rdma 1, integrated 0, host_register 1,
 *   read_only_register 1, host_pointer_for_registered 1, host_pages 1, numa_node -1, exports 1
 *                          What the devices say that they can do.
 *   refused_peers 0        A bit for each device that gets TOO_MANY_PEERS for another's memory.
 *   unmappable 0           As on some WSL2 machines, cuMemSetAccess gives UNKNOWN: with 1 for pages
 *                          that were made for RDMA, and with 2 for all.
 *   exports_forbidden 0    cuMemCreate gives NOT_PERMITTED for an exportable page.
 *   placeholders 0         cuGetProcAddress also finds what the stand-in lacks, as a function that
 *                          gives NOT_SUPPORTED. Some libraries insist on a whole driver.
 *   lazy_copies 0          A copy or memset runs only once the host has waited for it or polled it.
 *   finish_on_wait 0       A host that waits for lagging work finishes it, instead of blocking.
 *   finish_on_sleep 0      A host that polls unfinished work, sleeps and polls again, with no new
 *                          work in between, is taken to wait for it. It is for one thread.
 *   lag 0                  Work of StandInLaunch finishes so many launches later. With 0 it stays.
 *   instant_queries 0      For timing: cuGetProcAddress gives a cuStreamIsCapturing and a
 *                          cuStreamGetId that check nothing, and answer "no" and the handle.
 *   create_ns 0, map_ns 0, unmap_ns 0, link_bytes_per_us 25000
 *                          What each page and each copied byte costs in virtual time.
 *   hang_ms 30000          A host that is blocked for so long is a violation. */
int64_t StandInSet(const char* name, int64_t value);

/* Reads a setting, or one of these sums over all devices: device_bytes, pinned_bytes,
 * host_page_bytes, registered_bytes, address_bytes (of cuMemAddressReserve), streams, events,
 * pools, unfinished_work and blocked_threads. Or reads one of these counts since StandInResetCalls:
 *
 *   creates, maps, unmaps  Physical pages of any size. A block of cuMemAlloc counts as one page.
 *   host_waits             Times that the host waited for unfinished work.
 *   device_waits           Times that it waited for a whole context, or for a context's event.
 *   virtual_ns             The host's time in those calls, and in cuStreamSynchronize for copies.
 */
int64_t StandInGet(const char* name);

/* Puts work on a stream, as a kernel launch does: it writes the range, which may be empty, and lags
 * until it is finished below. Gives its ticket, or 0 if it was captured or refused. */
uint64_t StandInLaunch(CUstream stream, CUdeviceptr address, size_t size);
/* Lets that work end, and all before it on its stream, even if the stream has been destroyed. Work
 * that waits for another stream still ends only after that one's. */
void StandInFinish(uint64_t ticket);
void StandInFinishStream(CUstream stream);
void StandInFinishAll(void);

/* After `skip` more calls of a function, its next `count` calls fail with `error` and do nothing.
 * A function goes by its base name, as "cuMemAlloc". A count of 0 ends the failures. */
void StandInFail(const char* function, uint64_t skip, uint64_t count, CUresult error);
/* As after a kernel fault, calls on the device's context give `error`. CUDA_SUCCESS mends it. */
void StandInSetStickyError(CUdevice device, CUresult error);

/* The calls of a function since StandInResetCalls; with NULL, of all. */
uint64_t StandInCalls(const char* function);
/* The names of the functions called since then, in alphabetical order with spaces between. */
const char* StandInCalledFunctions(void);
void StandInResetCalls(void);

/* Gives the violations so far, one a line, and forgets them. */
const char* StandInTakeViolations(void);
/* From now on a driver call ends the process. An exit handler of the stand-in does this too, but
 * only after the handlers and destructors that were registered after cuInit. */
void StandInBeginExit(void);

#ifdef __cplusplus
}
#endif

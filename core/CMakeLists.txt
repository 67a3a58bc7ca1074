add_library(memweir_core STATIC
  accounting/accounts.cc
  accounting/budget_provider.cc
  accounting/failure_tracker.cc
  accounting/holders.cc
  accounting/logging_provider.cc
  accounting/measurements.cc
  accounting/out_of_memory.cc
  backends/host/host_exporter.cc
  backends/host/host_footprint.cc
  backends/host/host_provider.cc
  backends/sim/sim_provider.cc
  backing/async_backing.cc
  backing/backing.cc
  backing/block_backing.cc
  backing/cache.cc
  backing/pages/aliasing_stitcher.cc
  backing/pages/eviction.cc
  backing/pages/growables.cc
  backing/pages/moving_stitcher.cc
  backing/pages/overflow.cc
  backing/pages/page_policy.cc
  backing/pages/page_store.cc
  backing/pages/paged_backing.cc
  backing/pages/sleep.cc
  backing/pages/stitch_plan.cc
  backing/pages/stitcher.cc
  backing/usable_cache.cc
  base/bytes.cc
  base/error.cc
  buffer/address_index.cc
  buffer/buffer_table.cc
  device/catalog.cc
  device/device.cc
  device/device_frees.cc
  device/device_regions.cc
  device/device_streams.cc
  device/diagnostics.cc
  device/recording_file.cc
  device/registry.cc
  device/settings.cc
  heap/deferred_frees.cc
  heap/diagnosis.cc
  heap/driver_heap_usage.cc
  heap/forecast.cc
  heap/heap.cc
  heap/heaps.cc
  heap/object_cache.cc
  heap/rounding.cc
  heap/sleeping.cc
  heap/slow_path.cc
  os/descriptor.cc
  os/device_lock.cc
  os/file.cc
  os/mutex.cc
  os/output.cc
  os/process.cc
  os/shared_file.cc
  os/socket.cc
  os/swap_file.cc
  os/system_memory.cc
  os/table_memory.cc
  os/thread_storage.cc
  os/virtual_memory.cc
  placement/compaction.cc
  placement/placement.cc
  plan/checker.cc
  plan/executable.cc
  plan/loader.cc
  plan/program.cc
  plan/solve/exact_search.cc
  plan/solve/first_fit.cc
  plan/solve/heuristics.cc
  plan/solve/pair_search.cc
  plan/solve/problem.cc
  plan/solve/prover.cc
  plan/solve/sharing.cc
  plan/solve/skyline.cc
  plan/solve/solver.cc
  plan/sorting.cc
  plan/temporaries.cc
  provider/ledger.cc
  region/adopt.cc
  region/contents.cc
  region/defragmenter.cc
  region/lender.cc
  region/movable_buffers.cc
  region/references.cc
  region/resizer.cc
  share/borrower.cc
  share/connection.cc
  share/opening.cc
  share/server.cc
  share/token.cc
  stream/native_streams.cc
  stream/streams.cc
  trace/format.cc
  trace/pickler.cc
  trace/segments.cc
  trace/stacks.cc
  watch/checker.cc
  watch/peak_holders.cc
  watch/recorder.cc
  watch/watch.cc)
target_compile_definitions(memweir_core PRIVATE MEMWEIR_RELEASE="${PROJECT_VERSION}")
target_include_directories(memweir_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(memweir_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Only the headers: the loader is found at run time.
find_path(MEMWEIR_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
if(MEMWEIR_VULKAN_INCLUDE_DIR)
  target_include_directories(memweir_core SYSTEM PRIVATE ${MEMWEIR_VULKAN_INCLUDE_DIR})
  target_sources(memweir_core PRIVATE
    backends/vulkan/blocks.cc
    backends/vulkan/context.cc
    backends/vulkan/device_facts.cc
    backends/vulkan/exporter.cc
    backends/vulkan/memory_types.cc
    backends/vulkan/objects.cc
    backends/vulkan/queue.cc
    backends/vulkan/regions.cc
    backends/vulkan/vulkan_provider.cc)
else()
  message(STATUS "The Vulkan headers were not found, so the Vulkan devices are left out")
  target_sources(memweir_core PRIVATE backends/vulkan/absent.cc)
endif()

if(TARGET memweir_cuda_headers)
  target_link_libraries(memweir_core PRIVATE memweir_cuda_headers)
  target_sources(memweir_core PRIVATE
    backends/cuda/async_provider.cc
    backends/cuda/captures.cc
    backends/cuda/context.cc
    backends/cuda/copier.cc
    backends/cuda/driver.cc
    backends/cuda/event_line.cc
    backends/cuda/exporter.cc
    backends/cuda/gpu_provider.cc
    backends/cuda/host_pages.cc
    backends/cuda/mapping.cc
    backends/cuda/page_support.cc
    backends/cuda/peers.cc
    backends/cuda/pinned_provider.cc
    backends/cuda/streams.cc)
else()
  target_sources(memweir_core PRIVATE backends/cuda/absent.cc)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/Unity.cmake)
memweir_compile_by_folder(memweir_core)

# GCC packs neighbouring fields into vectors, whose loads then wait for the narrower stores before.
target_compile_options(memweir_core PUBLIC $<$<CXX_COMPILER_ID:GNU>:-fno-tree-slp-vectorize>)

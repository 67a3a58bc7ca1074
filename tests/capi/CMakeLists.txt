# These tests see only the public header and the shared library.

add_library(memweir_test_support STATIC
  ../support/api.cc
  ../support/backend.cc
  ../support/checks.cc
  ../support/objects.cc)
target_link_libraries(memweir_test_support PUBLIC memweir memweir_catch)
if(TARGET memweir_cuda_headers)
  # The library finds the stand-in by its soname, since it is loaded already.
  target_sources(memweir_test_support PRIVATE ../support/gpu.cc)
  target_link_libraries(memweir_test_support PUBLIC cuda_stand_in)
else()
  target_sources(memweir_test_support PRIVATE ../support/no_gpu.cc)
endif()
if(CMAKE_CROSSCOMPILING)
  target_compile_definitions(memweir_test_support PRIVATE MEMWEIR_TEST_NO_VULKAN)
endif()
memweir_compile_in_batches(memweir_test_support)
# The time goes into compiling these files, not into running them.
target_compile_options(memweir_test_support PUBLIC -O0)
target_compile_definitions(memweir_test_support
  PUBLIC MEMWEIR_EXPECTED_RELEASE="${PROJECT_VERSION}")

memweir_add_test(capi_test
  SOURCES
    account_test.cc
    allocation_test.cc
    argument_struct_test.cc
    backend_test.cc
    block_limits_test.cc
    bookkeeping_test.cc
    budget_test.cc
    concurrency_test.cc
    conform_test.cc
    crop_test.cc
    defragmentation_test.cc
    destroy_test.cc
    device_test.cc
    failure_handler_test.cc
    failure_report_test.cc
    fit_test.cc
    growable_test.cc
    handle_test.cc
    heap_test.cc
    in_order_test.cc
    log_sink_test.cc
    mapping_test.cc
    measurement_test.cc
    out_of_memory_test.cc
    overflow_test.cc
    parking_test.cc
    recording_test.cc
    region_test.cc
    settings_test.cc
    sharing_test.cc
    sleep_test.cc
    statistics_test.cc
    stream_test.cc
    trim_test.cc
    wrapped_memory_test.cc
  LIBRARIES memweir_test_support)

# A sanitizer's runtime brings its own heap, threads, resident memory and libraries.
if(NOT MEMWEIR_SANITIZE)
  memweir_add_test(capi_process_test
    SOURCES
      ../support/heap_counter.cc
      address_limit_test.cc
      fork_test.cc
      process_test.cc
      warm_path_test.cc
    LIBRARIES memweir_test_support)
  set_source_files_properties(../support/heap_counter.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

  add_test(NAME library_exports_and_needs
    COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:memweir> -DNM=${CMAKE_NM}
            -DREADELF=${CMAKE_READELF} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_library.cmake)
endif()

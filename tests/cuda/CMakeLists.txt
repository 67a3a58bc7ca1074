# These tests see only the public header, the shared library and the stand-in driver.

add_subdirectory(stand_in)

add_library(memweir_cuda_rig STATIC rig.cc workload.cc)
target_link_libraries(memweir_cuda_rig PUBLIC memweir_test_support)
memweir_compile_in_batches(memweir_cuda_rig)

memweir_add_test(cuda_test
  SOURCES
    capture_test.cc
    fault_test.cc
    memory_test.cc
    residency_test.cc
    sharing_test.cc
    stand_in_test.cc
    stream_test.cc
    system_test.cc
    workload_test.cc
  LIBRARIES memweir_cuda_rig)

# A sanitizer's own allocator can be left locked by a fork.
if(NOT MEMWEIR_SANITIZE)
  memweir_add_test(cuda_process_test SOURCES process_test.cc LIBRARIES memweir_cuda_rig)
endif()

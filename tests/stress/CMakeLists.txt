# A client that knows what each call must give. It sees only the public header and the library.

# Also a project of its own, for `./dev soak` and `./dev fuzz`, which need none of the other tests.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.22)
  project(memweir_stress LANGUAGES C CXX)
  cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
  add_subdirectory(${PROJECT_SOURCE_DIR} memweir)
  include(${PROJECT_SOURCE_DIR}/cmake/Options.cmake)
  if(MEMWEIR_FUZZ)
    target_compile_options(memweir_core PRIVATE -fsanitize=fuzzer-no-link)
    target_compile_options(memweir PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endif()

add_library(memweir_stress OBJECT
  caller.cc
  client.cc
  client_buffers.cc
  client_moves.cc
  client_objects.cc
  client_residency.cc
  client_sharing.cc
  faulty_backend.cc
  heap.cc
  lifetime.cc
  oracle.cc
  random_program.cc
  subject.cc)
target_include_directories(memweir_stress PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(memweir_stress PUBLIC memweir Threads::Threads)
memweir_compile_in_batches(memweir_stress)

add_subdirectory(../fuzz fuzz)

if(NOT MEMWEIR_FUZZ)
  add_executable(soak soak.cc ../support/api.cc)
  target_link_libraries(soak PRIVATE memweir_stress)
endif()

if(MEMWEIR_BUILD_TESTS)
  # In a short run the time goes into compiling.
  target_compile_options(memweir_stress PUBLIC -O0)
  if(MEMWEIR_SANITIZE)
    add_test(NAME short_soak COMMAND soak 100000)
  else()
    add_test(NAME short_soak COMMAND soak 500000)
  endif()
  memweir_add_test(stress_test
    SOURCES heap_failure_test.cc thread_turnover_test.cc
    LIBRARIES memweir_stress memweir_test_support)
  if(MEMWEIR_SANITIZE)
    target_link_libraries(stress_test PRIVATE driver_noise)
  endif()
endif()

add_library(cuda_stand_in SHARED
  calls.cc
  devices.cc
  graphs.cc
  memory.cc
  pools.cc
  sharing.cc
  streams.cc
  work.cc)
target_include_directories(cuda_stand_in PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_stand_in PUBLIC memweir_cuda_headers PRIVATE Threads::Threads)
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  CXX_VISIBILITY_PRESET default
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A driver is not instrumented either. Tests spend more time compiling it than running it, but a
# rehearsal replays long traces.
target_compile_options(cuda_stand_in PRIVATE
  $<IF:$<BOOL:${MEMWEIR_REHEARSAL}>,-O1,-O0> -fno-sanitize=all)
target_link_options(cuda_stand_in PRIVATE -fno-sanitize=all -Wl,-z,nodelete -Wl,-Bsymbolic
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# clang-tidy needs to see each file where it lies.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set_target_properties(cuda_stand_in PROPERTIES UNITY_BUILD ON)
endif()

cmake_minimum_required(VERSION 3.22)
project(memweir VERSION 0.2.0 LANGUAGES C CXX)

include(cmake/Options.cmake)
include(cmake/CudaHeaders.cmake)

add_subdirectory(core)
add_subdirectory(capi)

# Inside another project these are off, unless it sets them.
if(MEMWEIR_INSTALL)
  include(cmake/Install.cmake)
endif()
if(MEMWEIR_BUILD_PYTHON)
  add_subdirectory(bindings/python)
endif()
if(MEMWEIR_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(MEMWEIR_BUILD_BENCHMARKS)
  add_subdirectory(tests/bench)
endif()

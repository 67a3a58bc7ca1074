# Also a project of its own, for a machine that has a GPU but not what the other tests need.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.22)
  project(memweir_gpu_check LANGUAGES C CXX)
  cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
  include(${PROJECT_SOURCE_DIR}/cmake/Options.cmake)
  include(${PROJECT_SOURCE_DIR}/cmake/CudaHeaders.cmake)
  if(MEMWEIR_REHEARSAL)
    add_subdirectory(${PROJECT_SOURCE_DIR}/tests/cuda/stand_in stand_in)
  endif()
endif()

add_executable(driver_costs driver_costs.cc)
target_link_libraries(driver_costs PRIVATE memweir_cuda_headers ${CMAKE_DL_LIBS})
# The time is the driver's.
target_compile_options(driver_costs PRIVATE -O0)

add_library(memweir_headers INTERFACE)
add_library(memweir::headers ALIAS memweir_headers)
set_target_properties(memweir_headers PROPERTIES EXPORT_NAME headers)
target_include_directories(memweir_headers
  INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

add_library(memweir SHARED
  account.cc
  adoption.cc
  api.cc
  buffer.cc
  callers_backend.cc
  defragmentation.cc
  device.cc
  error.cc
  executable.cc
  failure.cc
  heap.cc
  recording.cc
  region.cc
  sharing.cc
  statistics.cc
  stream.cc)
add_library(memweir::memweir ALIAS memweir)
target_link_libraries(memweir PUBLIC memweir_headers PRIVATE memweir_core)
target_compile_definitions(memweir PRIVATE MEMWEIR_RELEASE="${PROJECT_VERSION}")
add_subdirectory(frameworks)
# What is inlined into the fast path must not depend on the size of its neighbours.
memweir_compile_by_folder(memweir ALONE api.cc buffer.cc)

# Never unloaded: fork handlers, the idle-release thread and callers' tables all point into it.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(memweir PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(memweir PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports})

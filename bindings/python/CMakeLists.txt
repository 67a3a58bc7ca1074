find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 2.12 CONFIG REQUIRED HINTS "${pybind11_hint}")

# Not linked to libmemweir: the extension looks for a copy that is already loaded before its own.
pybind11_add_module(memweir_python NO_EXTRAS
  native/allocate.cc
  native/arrays.cc
  native/blocks.cc
  native/buffer.cc
  native/buffer_type.cc
  native/callbacks.cc
  native/convert.cc
  native/dlpack.cc
  native/exported_memory.cc
  native/handles.cc
  native/interpreter.cc
  native/library.cc
  native/module.cc
  native/numpy_handler.cc
  native/properties.cc
  native/recording.cc
  native/replay.cc
  native/replay_binding.cc
  native/replay_pattern.cc
  native/replay_streams.cc
  native/sharing.cc
  native/statistics.cc
  native/termination.cc
  native/transfer.cc
  native/vulkan_handles.cc)
add_subdirectory(native/plan)
target_link_libraries(memweir_python PRIVATE memweir_headers Python::NumPy ${CMAKE_DL_LIBS})
# Built with the headers of NumPy 2, the extension serves every release from 1.23 on.
target_compile_definitions(memweir_python PRIVATE MEMWEIR_PACKAGE_VERSION="${PROJECT_VERSION}"
  NPY_TARGET_VERSION=NPY_1_23_API_VERSION NPY_NO_DEPRECATED_API=NPY_1_23_API_VERSION)
set_target_properties(memweir_python PROPERTIES OUTPUT_NAME _native)

if(SKBUILD)
  # pybind11's headers are most of the compile time, so an installation reads them only once.
  set_target_properties(memweir_python PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

  install(TARGETS memweir_python LIBRARY DESTINATION memweir)
  install(FILES memweir.pth DESTINATION .)
  # A wheel cannot hold symbolic links: ship the library once, under its soname.
  install(PROGRAMS $<TARGET_FILE:memweir> DESTINATION memweir/lib
          RENAME $<TARGET_SONAME_FILE_NAME:memweir>)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/capi/include/" DESTINATION memweir/include)
  # These are compiled on the user's machine, against its PyTorch.
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/bindings/torch" DESTINATION memweir/src/bindings
          FILES_MATCHING PATTERN "*.cc" PATTERN "*.h")
  install(FILES "${PROJECT_SOURCE_DIR}/capi/frameworks/calls.h"
                "${PROJECT_SOURCE_DIR}/capi/frameworks/limits.h"
          DESTINATION memweir/src/capi/frameworks)
endif()

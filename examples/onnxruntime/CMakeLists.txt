# A project of its own. CMAKE_PREFIX_PATH names an installed Memweir, and ONNX Runtime.
cmake_minimum_required(VERSION 3.22)
project(onnxruntime_on_memweir LANGUAGES C CXX)

find_package(memweir REQUIRED)
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(encoder encoder.c pool_allocator.cc)
target_compile_features(encoder PRIVATE cxx_std_20)
target_include_directories(encoder PRIVATE ..)
target_include_directories(encoder SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(encoder PRIVATE memweir::headers ${ONNXRUNTIME_LIBRARY} ${CMAKE_DL_LIBS})
# conda-forge's build needs the newer C++ runtime that lies beside it.
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH onnxruntime_library_dir)
target_link_directories(encoder PRIVATE ${onnxruntime_library_dir})

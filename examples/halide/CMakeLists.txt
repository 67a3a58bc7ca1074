# A project of its own. CMAKE_PREFIX_PATH names an installed Memweir, and Halide's folder.
cmake_minimum_required(VERSION 3.22)
project(halide_on_memweir LANGUAGES C CXX)

find_package(memweir REQUIRED)
find_package(Threads REQUIRED)
# Not find_package(Halide), which needs a newer CMake than Debian 12 has.
find_path(HALIDE_INCLUDE_DIR Halide.h REQUIRED)
find_library(HALIDE_LIBRARY Halide PATH_SUFFIXES lib64 REQUIRED)

add_executable(compile_pipeline compile_pipeline.cc)
target_compile_features(compile_pipeline PRIVATE cxx_std_17)
target_include_directories(compile_pipeline SYSTEM PRIVATE ${HALIDE_INCLUDE_DIR})
target_link_libraries(compile_pipeline PRIVATE ${HALIDE_LIBRARY})
add_custom_command(OUTPUT blur_twice.o blur_twice.h
                   COMMAND compile_pipeline DEPENDS compile_pipeline)

add_executable(blur blur.c blur_twice.o blur_twice.h)
target_include_directories(blur PRIVATE ..)
target_include_directories(blur SYSTEM PRIVATE ${HALIDE_INCLUDE_DIR} ${PROJECT_BINARY_DIR})
target_link_libraries(blur PRIVATE memweir::headers Threads::Threads ${CMAKE_DL_LIBS})

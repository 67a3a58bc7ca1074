# A project of its own that uses Memweir: an installed one, found through CMAKE_PREFIX_PATH, or
# with -DMEMWEIR_SOURCE=FOLDER one that is built as a part of it.
cmake_minimum_required(VERSION 3.22)
project(uses_memweir LANGUAGES C)

if(MEMWEIR_SOURCE)
  add_subdirectory(${MEMWEIR_SOURCE} memweir)
else()
  find_package(memweir REQUIRED)
endif()

add_executable(linked ../custom_backend.c)
target_link_libraries(linked PRIVATE memweir::memweir)

# This one starts without the library, and looks for it when it runs.
add_executable(loading ../load_with_dlopen.c)
target_link_libraries(loading PRIVATE memweir::headers ${CMAKE_DL_LIBS})

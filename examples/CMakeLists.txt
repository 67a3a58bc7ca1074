# Built with the header alone: it finds the library when it runs.
add_executable(load_with_dlopen load_with_dlopen.c)
set_target_properties(load_with_dlopen PROPERTIES C_EXTENSIONS OFF)
target_link_libraries(load_with_dlopen PRIVATE memweir_headers ${CMAKE_DL_LIBS})
add_dependencies(load_with_dlopen memweir)

add_test(NAME example_loads_by_path COMMAND load_with_dlopen $<TARGET_FILE:memweir>)
add_test(NAME example_loads_by_soname COMMAND load_with_dlopen)
set_tests_properties(example_loads_by_soname PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:memweir>)

# A sanitizer's runtime must be the first library that is loaded.
if(NOT MEMWEIR_SANITIZE)
  add_test(NAME example_prefers_a_loaded_copy COMMAND load_with_dlopen no/such/libmemweir.so)
  set_tests_properties(example_prefers_a_loaded_copy PROPERTIES
    ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:memweir>)
endif()

add_executable(custom_backend custom_backend.c)
set_target_properties(custom_backend PROPERTIES C_EXTENSIONS OFF)
target_link_libraries(custom_backend PRIVATE memweir)
add_test(NAME example_custom_backend COMMAND custom_backend)

# The JVM's tests run it, as one of three languages that pass a buffer on.
add_executable(open_shared open_shared.c)
set_target_properties(open_shared PROPERTIES C_EXTENSIONS OFF)
target_link_libraries(open_shared PRIVATE memweir)

if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(vulkan)
endif()

# PyTorch's hooks, driven without PyTorch on the stand-in driver. The Python files here use the real
# frameworks, and run under pytest.
if(NOT TARGET cuda_stand_in)
  return()
endif()

memweir_add_test(torch_hooks_test
  SOURCES torch_hooks_test.cc
  LIBRARIES memweir_test_support cuda_stand_in ${CMAKE_DL_LIBS})

if(NOT MEMWEIR_SANITIZE)
  add_executable(torch_process_end torch_process_end.cc)
  target_compile_options(torch_process_end PRIVATE -O0)
  target_link_libraries(torch_process_end PRIVATE cuda_stand_in ${CMAKE_DL_LIBS})
  add_dependencies(torch_process_end memweir)
  add_test(NAME torch_hooks_at_exit_and_fork COMMAND torch_process_end $<TARGET_FILE:memweir>)

  add_subdirectory(../gpu_check gpu_check)
  add_test(NAME driver_costs_on_the_stand_in COMMAND driver_costs)
  set_tests_properties(driver_costs_on_the_stand_in PROPERTIES
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:cuda_stand_in>)
endif()

find_package(Vulkan REQUIRED)
find_program(GLSLANG_VALIDATOR glslangValidator REQUIRED)

set(shader ${CMAKE_CURRENT_BINARY_DIR}/scale_and_add.spv)
add_custom_command(OUTPUT ${shader}
  COMMAND ${GLSLANG_VALIDATOR} --quiet -V -o ${shader} ${CMAKE_CURRENT_SOURCE_DIR}/scale_and_add.comp
  DEPENDS scale_and_add.comp)

add_executable(frames_in_flight compute_queue.cc frames_in_flight.cc ${shader})
target_link_libraries(frames_in_flight PRIVATE memweir Vulkan::Vulkan)
add_test(NAME example_runs_frames_in_flight COMMAND frames_in_flight ${shader})

find_package(Vulkan REQUIRED)
find_program(GLSLANG_VALIDATOR glslangValidator REQUIRED)

set(shaders "")
foreach(name IN ITEMS add multiply_matrices scale_and_add)
  set(shader ${CMAKE_CURRENT_BINARY_DIR}/${name}.spv)
  add_custom_command(OUTPUT ${shader}
    COMMAND ${GLSLANG_VALIDATOR} --quiet -V -o ${shader} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.comp
    DEPENDS ${name}.comp)
  list(APPEND shaders ${shader})
endforeach()

add_library(compute_queue STATIC compute_queue.cc ${shaders})
target_link_libraries(compute_queue PUBLIC memweir Vulkan::Vulkan)

add_executable(frames_in_flight frames_in_flight.cc)
target_link_libraries(frames_in_flight PRIVATE compute_queue)
add_test(NAME example_runs_frames_in_flight
  COMMAND frames_in_flight ${CMAKE_CURRENT_BINARY_DIR}/scale_and_add.spv)

add_executable(planned_steps planned_steps.cc)
target_link_libraries(planned_steps PRIVATE compute_queue)
add_test(NAME example_runs_planned_steps COMMAND planned_steps ${CMAKE_CURRENT_BINARY_DIR})

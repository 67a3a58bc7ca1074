set(fuzzers calls programs settings system_files)

# Without Clang there is no libFuzzer to link, but clang-tidy still reads them.
if(NOT MEMWEIR_FUZZ)
  list(TRANSFORM fuzzers APPEND .cc)
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
  target_link_libraries(fuzzers PRIVATE memweir_stress)
  return()
endif()

add_library(memweir_fuzzing OBJECT ../support/api.cc)
target_include_directories(memweir_fuzzing PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(memweir_fuzzing PUBLIC memweir)
target_link_options(memweir_fuzzing INTERFACE -fsanitize=fuzzer)

foreach(name IN LISTS fuzzers)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE memweir_fuzzing)
endforeach()
target_link_libraries(fuzz_calls PRIVATE memweir_stress)
target_link_libraries(fuzz_programs PRIVATE memweir_stress)
target_link_libraries(fuzz_system_files PRIVATE memweir_core)

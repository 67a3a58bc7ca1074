set(MEMWEIR_TEST_TAG "" CACHE STRING "Build and run only the test cases with this tag, as: threads")

find_package(Catch2 REQUIRED)

add_library(memweir_catch INTERFACE)
target_include_directories(memweir_catch INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(memweir_catch INTERFACE MEMWEIR_CATCH_VERSION=${Catch2_VERSION_MAJOR})
target_link_libraries(memweir_catch INTERFACE Threads::Threads)
if(Catch2_VERSION_MAJOR GREATER_EQUAL 3)
  target_link_libraries(memweir_catch INTERFACE Catch2::Catch2WithMain)
else()
  add_library(memweir_catch_main STATIC support/catch_main.cc)
  target_link_libraries(memweir_catch_main PUBLIC Catch2::Catch2)
  # The runner is not under test, and optimising or instrumenting it takes longer than the tests.
  target_compile_options(memweir_catch_main PRIVATE -O0 -g0 -fno-sanitize=all)
  target_link_libraries(memweir_catch INTERFACE memweir_catch_main)
endif()

# memweir_add_test(<name> SOURCES <file>... [LIBRARIES <target>...])
#
# Adds a Catch2 program and registers it with CTest. Two tags have a meaning: [threads] marks a test
# case for ThreadSanitizer, and [plain] one that no sanitizer's runtime may be under.
function(memweir_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  set(sources ${arg_SOURCES})
  set(filter "")
  set(has_cases TRUE)

  if(MEMWEIR_TEST_TAG)
    # Compiling costs more than running, so files with no case to run are left out of the build.
    set(filter "[${MEMWEIR_TEST_TAG}]")
    set(has_cases FALSE)
    foreach(source IN LISTS arg_SOURCES)
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
      file(READ ${source} text)
      if(text MATCHES "\\[${MEMWEIR_TEST_TAG}\\]")
        set(has_cases TRUE)
      elseif(text MATCHES "TEST_CASE")
        list(REMOVE_ITEM sources ${source})
      endif()
    endforeach()
  endif()
  if(MEMWEIR_SANITIZE)
    string(APPEND filter "~[plain]")
  endif()

  if(has_cases)
    add_executable(${name} ${sources})
    add_test(NAME ${name} COMMAND ${name} ${filter})
    set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  else()
    add_executable(${name} EXCLUDE_FROM_ALL ${arg_SOURCES})
  endif()
  target_link_libraries(${name} PRIVATE memweir_catch ${arg_LIBRARIES})
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/catch.h)
endfunction()

add_subdirectory(core)
add_subdirectory(capi)

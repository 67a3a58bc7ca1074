# Reading headers and instantiating the same templates is most of what a file costs to compile, so
# files are compiled together. Names in unnamed namespaces must then differ within a folder.
include_guard()

# memweir_compile_by_folder(<target> [ALONE <file>...])
#
# One unit for each top folder of the target's sources, and for each back end.
function(memweir_compile_by_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ALONE")
  # clang-tidy needs each file by itself, which also finds a missing include.
  if(CMAKE_EXPORT_COMPILE_COMMANDS)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    if(NOT IS_ABSOLUTE ${source} AND NOT source IN_LIST arg_ALONE)
      string(REGEX MATCH "^(backends/)?[^/]+/" folder ${source})
      string(MAKE_C_IDENTIFIER "in_${folder}" group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# memweir_compile_in_batches(<target>)
#
# For test programs, where smaller units keep every core busy and an edit cheap.
function(memweir_compile_in_batches target)
  if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)
  endif()
endfunction()

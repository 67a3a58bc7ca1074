# Checks what the shared library exports and needs. Takes LIBRARY, NM and READELF.

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
# Symbols of type A name the versions of a version script.
string(REGEX REPLACE "[0-9a-f]+ A [^\n]*\n" "" symbols "${symbols}")
string(REGEX REPLACE "[0-9a-f]+ T MW_Torch_[A-Za-z]+(@[^\n]*)?\n" "" symbols "${symbols}")
if(NOT symbols MATCHES "^[0-9a-f]+ T MW_GetApi(@[^\n]*)?\n$")
  message(SEND_ERROR "Only MW_GetApi and PyTorch's hooks may be exported, but these are:\n${symbols}")
endif()

execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${READELF} --dynamic ${LIBRARY}
                OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(NOT dynamic MATCHES "soname: \\[libmemweir\\.so\\.1\\]")
  message(SEND_ERROR "The soname is not libmemweir.so.1:\n${dynamic}")
endif()
if(NOT dynamic MATCHES "NODELETE")
  message(SEND_ERROR "The library can be unloaded, though its table must outlive dlclose")
endif()

string(REGEX MATCHALL "Shared library: [^\n]+" needed "${dynamic}")
if(NOT needed)
  message(SEND_ERROR "No needed library was found, not even the C runtime:\n${dynamic}")
endif()
list(FILTER needed EXCLUDE REGEX
     ": .(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|c\\+\\+|c\\+\\+abi))\\.so")
if(needed)
  message(SEND_ERROR "Only the C and C++ runtimes may be needed, but so are: ${needed}")
endif()

# A toolchain file for binaries that run on any manylinux_2_28 system. MEMWEIR_TOOLCHAIN is the
# folder that scripts/toolchain.sh has filled, and MEMWEIR_PROCESSOR is x86_64 or aarch64.

set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES MEMWEIR_TOOLCHAIN MEMWEIR_PROCESSOR)
if(NOT MEMWEIR_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${MEMWEIR_PROCESSOR})
endif()

set(CMAKE_C_COMPILER ${MEMWEIR_TOOLCHAIN}/bin/${MEMWEIR_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${MEMWEIR_TOOLCHAIN}/bin/${MEMWEIR_PROCESSOR}-conda-linux-gnu-g++)

# These are named, so that no back end can be left out for want of its headers.
set(MEMWEIR_CUDA_INCLUDE_DIR ${MEMWEIR_TOOLCHAIN}/cuda/nvidia/cu13/include CACHE PATH "")
set(MEMWEIR_VULKAN_INCLUDE_DIR ${MEMWEIR_TOOLCHAIN}/include CACHE PATH "")

# The linker finds the old C++ runtime first. What it copies from the new one is not exported.
set(old_runtime "-L${MEMWEIR_TOOLCHAIN}/old/${MEMWEIR_PROCESSOR}")
set(CMAKE_MODULE_LINKER_FLAGS_INIT
    "${old_runtime} -Wl,--exclude-libs,libstdc++.a,--gc-sections,--strip-debug")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${CMAKE_MODULE_LINKER_FLAGS_INIT} -Wl,--no-undefined")

# A C program links only if the linker can find what the library needs.
file(GLOB new_runtime ${MEMWEIR_TOOLCHAIN}/lib/gcc/${MEMWEIR_PROCESSOR}-conda-linux-gnu/*)
set(CMAKE_EXE_LINKER_FLAGS_INIT "${old_runtime} -Wl,-rpath-link,${new_runtime}")

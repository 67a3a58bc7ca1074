# Defines memweir_cuda_headers if cuda.h is found: in an installed toolkit, else in the wheel
# nvidia-cuda-runtime of the Python in use. Nothing is linked: the driver is found at run time.

# With these, a toolkit has all that the back end calls.
function(memweir_check_cuda_headers result directory)
  file(STRINGS ${directory}/cuda.h line REGEX "^#define CUDA_VERSION [0-9]+")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 12000 OR NOT EXISTS ${directory}/cudaTypedefs.h)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(memweir_find_cuda_headers)
  find_path(MEMWEIR_CUDA_INCLUDE_DIR cuda.h
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include
    ${ARGN})
endfunction()

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
  set(memweir_cuda_validator VALIDATOR memweir_check_cuda_headers)
endif()
memweir_find_cuda_headers(${memweir_cuda_validator})

if(NOT MEMWEIR_CUDA_INCLUDE_DIR)
  find_program(MEMWEIR_WHEEL_PYTHON NAMES ${Python_EXECUTABLE} python3)
  if(MEMWEIR_WHEEL_PYTHON)
    execute_process(
      COMMAND ${MEMWEIR_WHEEL_PYTHON} -c "import nvidia; print(';'.join(nvidia.__path__))"
      OUTPUT_VARIABLE memweir_wheel_roots OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  find_path(MEMWEIR_CUDA_INCLUDE_DIR cuda.h PATHS ${memweir_wheel_roots}
    PATH_SUFFIXES cu13/include cuda_runtime/include NO_DEFAULT_PATH)
endif()

if(MEMWEIR_CUDA_INCLUDE_DIR)
  add_library(memweir_cuda_headers INTERFACE)
  target_include_directories(memweir_cuda_headers SYSTEM INTERFACE ${MEMWEIR_CUDA_INCLUDE_DIR})
else()
  message(WARNING "cuda.h was not found, so the CUDA devices are left out. Install the CUDA "
                  "Toolkit 12 or later, or run: pip install nvidia-cuda-runtime")
endif()

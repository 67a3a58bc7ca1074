// memweir.Buffer. It is a plain CPython type: a pybind11 class takes longer to make than the pool
// takes to allocate, and cannot count the views of its memory.
#pragma once

#include "convert.h"

namespace memweir::python {

struct BufferOrigin {
  MW_Device* device;
  MW_Buffer* handle;
  bool wrapped;
  py::handle stream;   // Its owner, or null.
  py::handle account;  // Its owner, or null.
  uint64_t size;
};

// Takes over the buffer, and frees it if no object can be made.
py::object WrapBuffer(const BufferOrigin& origin);

void BindBuffer(py::module_& module);

}  // namespace memweir::python

// memweir.Buffer. It is a plain CPython type: a pybind11 class takes longer to make than the pool
// takes to allocate, and cannot count the views of its memory.
#pragma once

#include "buffer.h"

namespace memweir::python {

struct BufferObject {
  PyObject head;
  Buffer buffer;
};

inline Buffer& BufferIn(py::handle self) {
  return reinterpret_cast<BufferObject*>(self.ptr())->buffer;
}

// Takes over the buffer, and frees it if no object can be made.
py::object WrapBuffer(const BufferOrigin& origin);

void BindBuffer(py::module_& module);

}  // namespace memweir::python

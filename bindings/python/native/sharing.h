// Tokens, with which other processes open a buffer.
#pragma once

#include "buffer.h"

namespace memweir::python {

py::bytes ShareBuffer(const Buffer& buffer, bool keep_until_opened);
void BindSharing(py::module_& module);

}  // namespace memweir::python

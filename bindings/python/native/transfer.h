// Copies between a buffer and Python's memory.
#pragma once

#include "buffer.h"

namespace memweir::python {

// `source` and `target` are contiguous objects with the buffer protocol.
void Upload(const Buffer& buffer, py::handle source, uint64_t offset);
void DownloadInto(const Buffer& buffer, py::handle target, uint64_t offset);

// To the end of the buffer if `size` is None.
py::object Download(const Buffer& buffer, uint64_t offset, py::handle size);

}  // namespace memweir::python

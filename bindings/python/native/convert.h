// Numbers, text and errors, between Python's form and the C interface's.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>

#include "library.h"

namespace memweir::python {

namespace py = pybind11;

// `name` is what an error calls the value.
uint64_t ToCount(py::handle value, const char* name);
uint32_t ToCount32(py::handle value, const char* name);
bool ToFlag(py::handle value, const char* name);
uint64_t ToBytes(py::handle size, const char* name);  // An integer, or text such as "1GiB".
uint64_t ToLimit(py::handle size, const char* name);  // The same, or None for no limit.

// The result lives as long as `text`.
const char* ToText(py::handle text, const char* name);
const char* ToOptionalText(py::handle text, const char* name);
const char* ToPath(const std::string& path);

// Never fails on bytes that are not UTF-8, as a message that quotes a path may have.
py::str FromText(const char* text);
py::object FromOptionalText(const char* text);  // None if empty.
py::object FromLimit(uint64_t bytes);           // None for no limit.
py::dict FromHolder(const MW_Holder& holder);

// The fields of OutOfMemoryDetails, or None for any other error.
py::object OutOfMemoryFields(const MW_Error* error);

// `factory(code, message, out_of_memory_fields)` makes the exceptions that Python sees.
void SetErrorFactory(py::handle factory);

// The memweir.Error for an error of the library.
py::object ToException(const LibraryError& error);

// Sets Python's error from an exception of ours, and rethrows any other.
void TranslateError(std::exception_ptr thrown);

// Sets Python's error from the exception being handled.
void RaiseCurrentException() noexcept;

// For the functions that CPython calls without pybind11 in between. `body` returns a py::object.
template <typename Body>
PyObject* ResultOrNull(const Body& body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    RaiseCurrentException();
    return nullptr;
  }
}

}  // namespace memweir::python

// Copies a field of a C struct into a dict, under its own name.
#define MEMWEIR_COPY_FIELD(fields, source, name) (fields)[#name] = (source).name

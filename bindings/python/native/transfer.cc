#include "transfer.h"

#include "interpreter.h"

namespace memweir::python {
namespace {

// Holds an object's memory in place while the GIL is dropped.
class HeldMemory {
 public:
  explicit HeldMemory(py::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &memory_, PyBUF_STRIDED_RO) != 0) {
      throw py::error_already_set();
    }
    if (PyBuffer_IsContiguous(&memory_, 'C') == 0) {
      PyBuffer_Release(&memory_);
      throw BindingError(MW_Error_Code_INVALID_ARGUMENT,
                         "cannot copy memory that is not contiguous in C order");
    }
  }
  HeldMemory(const HeldMemory&) = delete;
  HeldMemory& operator=(const HeldMemory&) = delete;
  ~HeldMemory() { PyBuffer_Release(&memory_); }

  [[nodiscard]] void* Data() const { return memory_.buf; }
  [[nodiscard]] uint64_t Size() const { return static_cast<uint64_t>(memory_.len); }
  [[nodiscard]] bool ReadOnly() const { return memory_.readonly != 0; }

 private:
  Py_buffer memory_{};
};

}  // namespace

void Upload(const Buffer& buffer, py::handle source, uint64_t offset) {
  const HeldMemory memory(source);
  MEMWEIR_CALL_WITHOUT_GIL(MW_Buffer_Upload, .buffer = buffer.Get(), .offset = offset,
                           .data = memory.Data(), .size = memory.Size());
}

void DownloadInto(const Buffer& buffer, py::handle target, uint64_t offset) {
  const HeldMemory memory(target);
  if (memory.ReadOnly()) {
    throw BindingError(MW_Error_Code_INVALID_ARGUMENT, "cannot download into read-only memory");
  }
  MEMWEIR_CALL_WITHOUT_GIL(MW_Buffer_Download, .buffer = buffer.Get(), .offset = offset,
                           .data = memory.Data(), .size = memory.Size());
}

py::object Download(const Buffer& buffer, uint64_t offset, py::handle size) {
  MW_Buffer* handle = buffer.Get();
  const uint64_t length = buffer.RangeSize(offset, size);
  auto bytes = py::reinterpret_steal<py::object>(
      PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(length)));
  if (!bytes) {
    throw py::error_already_set();
  }
  MEMWEIR_CALL_WITHOUT_GIL(MW_Buffer_Download, .buffer = handle, .offset = offset,
                           .data = PyBytes_AsString(bytes.ptr()), .size = length);
  return bytes;
}

}  // namespace memweir::python

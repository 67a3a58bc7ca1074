// A hold on a buffer's memory for code that knows nothing of us.
#pragma once

#include <Python.h>

#include <atomic>

#include "library.h"

namespace memweir::python {

// Keeps the bytes, and their mapping if they can have one. It may be made without the GIL, and may
// end on any thread, with or without it, also after the interpreter has shut down.
class ExportedMemory {
 public:
  explicit ExportedMemory(MW_Buffer* buffer);
  ExportedMemory(const ExportedMemory&) = delete;
  ExportedMemory& operator=(const ExportedMemory&) = delete;
  ~ExportedMemory();

  [[nodiscard]] MW_Buffer* Crop() const { return crop_; }
  [[nodiscard]] uint64_t Address() const { return info_.address; }
  [[nodiscard]] uint64_t Size() const { return info_.size; }
  [[nodiscard]] bool ReadOnly() const { return info_.read_only; }
  [[nodiscard]] bool Mappable() const { return info_.host_accessible || info_.mappable; }
  [[nodiscard]] void* HostPointer() const { return host_pointer_; }

  // Takes over a reference, and drops it after the memory. That alone makes the end take the GIL.
  void KeepAlive(PyObject* owned) { kept_ = owned; }

  // For a consumer whose stream we never learn.
  void OutlastAllWork() { after_all_work_ = true; }

 private:
  void Free() const noexcept;

  MW_Buffer_Info_Args info_;
  MW_Buffer* crop_;
  void* host_pointer_ = nullptr;
  PyObject* kept_ = nullptr;
  std::atomic<bool> after_all_work_ = false;
};

}  // namespace memweir::python

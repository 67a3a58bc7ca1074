// Owners of the library's handles, which the classes in Python wrap.
//
// They take no part in garbage collection. So even in a cycle they end by reference count, and in
// order: a buffer before its streams, account and heap, an account before its parent.
#pragma once

#include <memory>
#include <string>

#include "convert.h"

namespace memweir::python {

class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() = default;
};

class DeviceHandle : Handle {
 public:
  DeviceHandle(py::handle name, const py::list& settings, bool is_private, py::handle vulkan);
  [[nodiscard]] MW_Device* Get() const;
  // Puts off the closing, and forbids destroying, until the result is dropped with the GIL held.
  [[nodiscard]] std::shared_ptr<MW_Device> Share() const;
  [[nodiscard]] bool IsCuda() const { return is_cuda_; }
  void Close();
  py::tuple Destroy();

 private:
  std::shared_ptr<MW_Device> device_;  // Null once closed or destroyed.
  bool is_cuda_ = false;
};

class StreamHandle : Handle {
 public:
  StreamHandle(const DeviceHandle& device, const py::object& wait, py::handle native,
               const py::object& release, bool in_order);
  ~StreamHandle();
  [[nodiscard]] MW_Stream* Get() const { return stream_; }
  [[nodiscard]] MW_Device* Device() const { return device_; }
  void Close();

 private:
  MW_Device* device_;
  bool can_be_asked_;  // It has a wait callback or a semaphore.
  bool closed_ = false;
  MW_Stream* stream_ = nullptr;
};

class AccountHandle : Handle {
 public:
  AccountHandle(const DeviceHandle& device, py::object parent, py::handle name, py::handle limit,
                py::handle reserve);
  ~AccountHandle();
  [[nodiscard]] MW_Account* Get() const;
  [[nodiscard]] MW_Device* Device() const { return device_; }
  void Close();

 private:
  MW_Device* device_;
  py::object parent_;
  MW_Account* account_ = nullptr;  // Null once closed.
};

class HeapHandle : Handle {
 public:
  HeapHandle(const DeviceHandle& device, py::handle name, bool shareable);
  ~HeapHandle();
  [[nodiscard]] MW_Heap* Get() const;
  void Close();

 private:
  MW_Heap* heap_;  // Null once closed.
};

// For calls whose results point into the pool, which another thread's destroy would take away.
void RequireNoDestroyUnderWay(MW_Device* device);

// The `_handle` of a wrapper in Python, or null for None.
template <typename Owner>
py::object OwnerInside(py::handle wrapper, const char* name, const char* type_name) {
  if (wrapper.is_none()) {
    return {};
  }
  static const py::handle kAttribute = PyUnicode_InternFromString("_handle");
  py::object owner = py::getattr(wrapper, kAttribute, py::none());
  if (!py::isinstance<Owner>(owner)) {
    throw py::type_error(std::string(name) + " must be a memweir." + type_name + ", not " +
                         Py_TYPE(wrapper.ptr())->tp_name);
  }
  return owner;
}

// The owner inside a memweir.Stream, Account or Heap, or null for None. A raw CUDA stream has no
// owner, and its handle stands in as an int.
py::object StreamOwner(py::handle stream);
py::object AccountOwner(py::handle account);
py::object HeapOwner(py::handle heap);

// The handle of such an owner, or null.
MW_Stream* StreamIn(py::handle owner);
uint64_t NativeStreamIn(py::handle owner);
MW_Account* AccountIn(py::handle owner);
MW_Heap* HeapIn(py::handle owner);

void BindHandles(py::module_& module);

}  // namespace memweir::python

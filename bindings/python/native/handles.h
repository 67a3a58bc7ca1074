// Owners of the library's handles, which the classes in Python wrap.
//
// They take no part in garbage collection. So even in a cycle they end by reference count, and in
// order: a buffer before its streams and its account, an account before its parent.
#pragma once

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
  DeviceHandle(py::handle name, const py::list& settings, bool is_private);
  ~DeviceHandle();
  [[nodiscard]] MW_Device* Get() const;
  void Close();

 private:
  MW_Device* device_ = nullptr;  // Null once closed.
};

class StreamHandle : Handle {
 public:
  StreamHandle(const DeviceHandle& device, const py::object& wait);
  ~StreamHandle();
  [[nodiscard]] MW_Stream* Get() const { return stream_; }
  [[nodiscard]] MW_Device* Device() const { return device_; }
  void Close();

 private:
  MW_Device* device_;
  bool can_be_asked_;  // It has a wait callback.
  bool closed_ = false;
  MW_Stream* stream_ = nullptr;
};

class AccountHandle : Handle {
 public:
  AccountHandle(const DeviceHandle& device, py::object parent, py::handle name, py::handle limit,
                py::handle reserve);
  ~AccountHandle();
  [[nodiscard]] MW_Account* Get() const;
  void Close();

 private:
  py::object parent_;
  MW_Account* account_ = nullptr;  // Null once closed.
};

// The owner inside a memweir.Stream or memweir.Account, or null for None.
py::object StreamOwner(py::handle stream);
py::object AccountOwner(py::handle account);

// The handle of such an owner, or null.
MW_Stream* StreamIn(py::handle owner);
MW_Account* AccountIn(py::handle owner);

void BindHandles(py::module_& module);

}  // namespace memweir::python

// Hands memory to other libraries as DLPack capsules.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace memweir::python {

struct DlpackDevice {
  int32_t type;
  int32_t id;
};

struct DlpackType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

struct DlpackExport {
  std::shared_ptr<void> memory;  // Released by the consumer, on any thread and at any time.
  void* data;
  DlpackDevice device;
  DlpackType type;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements.
  bool read_only;
  bool copied;
};

// Replaces `bytes` of the export's memory, which the CPU can read, by a copy. It needs no GIL.
void DetachAsCopy(DlpackExport& source, size_t bytes);

// A "dltensor_versioned" capsule, or the "dltensor" of before 1.0. Null if Python has set an error.
PyObject* MakeDlpackCapsule(DlpackExport source, bool versioned);

}  // namespace memweir::python

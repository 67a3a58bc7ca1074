#include "dlpack.h"

#include <cstring>
#include <new>
#include <utility>

namespace memweir::python {
namespace {

// The next three are laid out as DLPack specifies.
struct Tensor {
  void* data;
  DlpackDevice device;
  int32_t rank;
  DlpackType type;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;  // Always 0: many consumers ignore it.
};

struct UnversionedTensor {
  static constexpr const char* kCapsuleName = "dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(UnversionedTensor*);
};

struct VersionedTensor {
  static constexpr const char* kCapsuleName = "dltensor_versioned";
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kCopied = 2;

  uint32_t major_version = 1;
  uint32_t minor_version = 1;  // The first with 8-bit and 4-bit floats.
  void* context;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

template <typename Managed>
struct Holder {
  DlpackExport source;
  Managed managed;

  static void Delete(Managed* managed) noexcept { delete static_cast<Holder*>(managed->context); }

  // A consumer renames the capsule, and then calls the deleter itself.
  static void DeleteIfUnused(PyObject* capsule) noexcept {
    if (PyCapsule_IsValid(capsule, Managed::kCapsuleName) != 0) {
      Delete(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kCapsuleName)));
    }
  }
};

template <typename Managed>
PyObject* MakeCapsule(DlpackExport source, Managed managed) {
  auto holder = std::make_unique<Holder<Managed>>(Holder<Managed>{std::move(source), managed});
  DlpackExport& kept = holder->source;
  holder->managed.context = holder.get();
  holder->managed.deleter = Holder<Managed>::Delete;
  holder->managed.tensor = {.data = kept.data,
                            .device = kept.device,
                            .rank = static_cast<int32_t>(kept.shape.size()),
                            .type = kept.type,
                            .shape = kept.shape.data(),
                            .strides = kept.strides.data()};
  PyObject* capsule =
      PyCapsule_New(&holder->managed, Managed::kCapsuleName, Holder<Managed>::DeleteIfUnused);
  if (capsule != nullptr) {
    [[maybe_unused]] const auto* owned_by_capsule = holder.release();
  }
  return capsule;
}

}  // namespace

void DetachAsCopy(DlpackExport& source, size_t bytes) {
  static constexpr std::align_val_t kAlignment{256};
  std::shared_ptr<void> copy;
  if (bytes > 0) {
    copy.reset(::operator new(bytes, kAlignment),
               [](void* memory) { ::operator delete(memory, kAlignment); });
    std::memcpy(copy.get(), source.data, bytes);
  }
  source.data = copy.get();
  source.memory = std::move(copy);
  source.read_only = false;
  source.copied = true;
}

PyObject* MakeDlpackCapsule(DlpackExport source, bool versioned) {
  if (!versioned) {
    return MakeCapsule(std::move(source), UnversionedTensor{});
  }
  const uint64_t flags = (source.read_only ? VersionedTensor::kReadOnly : 0) |
                         (source.copied ? VersionedTensor::kCopied : 0);
  return MakeCapsule(std::move(source), VersionedTensor{.flags = flags});
}

}  // namespace memweir::python

#include "exported_memory.h"

#include "interpreter.h"

namespace memweir::python {

ExportedMemory::ExportedMemory(MW_Buffer* buffer)
    : info_(MEMWEIR_CALL(MW_Buffer_Info, .buffer = buffer)),
      crop_(MEMWEIR_CALL(MW_Buffer_Crop, .buffer = buffer, .size = info_.size, .exported = true)
                .crop) {
  if (info_.host_accessible) {
    host_pointer_ = reinterpret_cast<void*>(info_.address);
  } else if (info_.mappable) {
    auto map = MEMWEIR_ARGS(MW_Buffer_Map, .buffer = crop_);
    if (MW_Error* error = Api().MW_Buffer_Map(&map)) {
      Free();
      throw LibraryError(error);
    }
    host_pointer_ = map.pointer;
  }
}

ExportedMemory::~ExportedMemory() {
  Free();
  if (kept_ != nullptr) {
    if (const CallbackScope scope; scope) {
      Py_DECREF(kept_);
    }
  }
}

// The end of a crop flushes and ends its mapping.
void ExportedMemory::Free() const noexcept {
  auto args = MEMWEIR_ARGS(MW_Buffer_Free, .buffer = crop_, .after_all_work = after_all_work_);
  Succeeded(Api().MW_Buffer_Free(&args));
}

}  // namespace memweir::python

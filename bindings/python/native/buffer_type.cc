#include "buffer_type.h"

#include <array>
#include <new>
#include <sstream>
#include <utility>

#include "handles.h"
#include "interpreter.h"
#include "sharing.h"
#include "transfer.h"

namespace memweir::python {
namespace {

PyTypeObject* buffer_type = nullptr;

void Deallocate(PyObject* self) {
  BufferIn(self).~Buffer();
  PyObject_Free(self);
  Py_DECREF(buffer_type);
}

int GetView(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    Buffer& buffer = BufferIn(self);
    const View begun = buffer.BeginView();
    static char no_bytes;  // Many consumers take a null pointer for a failure.
    const int status = PyBuffer_FillInfo(view, self, buffer.Size() == 0 ? &no_bytes : begun.data,
                                         static_cast<Py_ssize_t>(buffer.Size()),
                                         static_cast<int>(begun.read_only), flags);
    if (status == 0) {
      view->internal = begun.crop;
    } else {
      buffer.EndView(begun.crop);
    }
    return status;
  } catch (const std::exception&) {
    RaiseCurrentException();
    return -1;
  }
}

void ReleaseView(PyObject* self, Py_buffer* view) {
  BufferIn(self).EndView(static_cast<MW_Buffer*>(view->internal));
}

PyObject* Describe(PyObject* self) {
  return ResultOrNull([&] {
    const Buffer& buffer = BufferIn(self);
    const py::object size =
        py::module_::import("memweir._units").attr("format_size")(buffer.Size());
    std::ostringstream place;
    if (buffer.IsLive()) {
      place << " at 0x" << std::hex << buffer.Info().address;
    } else {
      place << ", freed";
    }
    return py::str("<memweir.Buffer of {}{}>").format(size, place.str());
  });
}

// `names` ends with a null.
template <size_t kCount, typename... Values>
void ParseArguments(PyObject* positional, PyObject* keywords, const char* format,
                    std::array<const char*, kCount> names, Values*... values) {
  if (PyArg_ParseTupleAndKeywords(positional, keywords, format, const_cast<char**>(names.data()),
                                  values...) == 0) {
    throw py::error_already_set();
  }
}

uint64_t ToOffset(PyObject* offset) {
  return offset == nullptr ? 0 : ToBytes(offset, "the offset");
}

FreeOrder ParseFreeOrder(PyObject* positional, PyObject* keywords, const char* format) {
  PyObject* stream = Py_None;
  PyObject* point = Py_None;
  int after_all_work = 0;
  ParseArguments<4>(positional, keywords, format, {"stream", "point", "after_all_work"}, &stream,
                    &point, &after_all_work);
  return ToFreeOrder(stream, point, after_all_work != 0);
}

PyObject* FreeMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    const bool no_arguments = keywords == nullptr && PyTuple_Size(positional) == 0;
    BufferIn(self).Free(no_arguments ? FreeOrder{}
                                     : ParseFreeOrder(positional, keywords, "|O$Op:free"));
    return py::none();
  });
}

PyObject* ReclaimMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    FreeOrder order = ParseFreeOrder(positional, keywords, "|O$Op:reclaim");
    order.reclaim = true;
    BufferIn(self).Free(std::move(order));
    return py::none();
  });
}

PyObject* RetainMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] {
    BufferIn(self).Retain();
    return py::reinterpret_borrow<py::object>(self);
  });
}

PyObject* ResizeMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    PyObject* size = nullptr;
    PyObject* timeout = Py_None;
    ParseArguments<3>(positional, keywords, "O|$O:resize", {"nbytes", "timeout"}, &size, &timeout);
    BufferIn(self).Resize(size, timeout);
    return py::none();
  });
}

PyObject* CropMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    PyObject* offset = nullptr;
    PyObject* size = Py_None;
    ParseArguments<3>(positional, keywords, "|OO:crop", {"offset", "size"}, &offset, &size);
    const Buffer& buffer = BufferIn(self);
    const uint64_t start = ToOffset(offset);
    const uint64_t length = buffer.RangeSize(start, size);
    const py::handle root = buffer.RootOr(self);
    MW_Buffer* crop =
        MEMWEIR_CALL(MW_Buffer_Crop, .buffer = buffer.Get(), .offset = start, .size = length).crop;
    return WrapBuffer({.device = buffer.Device(), .handle = crop, .root = root, .size = length});
  });
}

PyObject* ViewMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    const auto options =
        keywords == nullptr ? py::dict() : py::reinterpret_borrow<py::dict>(keywords);
    return py::module_::import("memweir._view")
        .attr("View")(py::handle(self), *py::handle(positional), **options);
  });
}

PyObject* MapMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] {
    // The view comes first, so that no mapping is left counted if it fails.
    py::object mapping = py::module_::import("memweir._mapping").attr("Mapping")(py::handle(self));
    MEMWEIR_CALL_WITHOUT_GIL(MW_Buffer_Map, .buffer = BufferIn(self).Get());
    return mapping;
  });
}

PyObject* UnmapMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] {
    MEMWEIR_CALL_WITHOUT_GIL(MW_Buffer_Unmap, .buffer = BufferIn(self).Get());
    return py::none();
  });
}

template <bool kInvalidate>
PyObject* SyncMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] {
    BufferIn(self).Sync(kInvalidate);
    return py::none();
  });
}

PyObject* UploadMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    PyObject* source = nullptr;
    PyObject* offset = nullptr;
    ParseArguments<3>(positional, keywords, "O|O:upload", {"source", "offset"}, &source, &offset);
    Upload(BufferIn(self), source, ToOffset(offset));
    return py::none();
  });
}

PyObject* DownloadMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    PyObject* offset = nullptr;
    PyObject* size = Py_None;
    ParseArguments<3>(positional, keywords, "|OO:download", {"offset", "size"}, &offset, &size);
    return Download(BufferIn(self), ToOffset(offset), size);
  });
}

PyObject* DownloadIntoMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    PyObject* target = nullptr;
    PyObject* offset = nullptr;
    ParseArguments<3>(positional, keywords, "O|O:download_into", {"target", "offset"}, &target,
                      &offset);
    DownloadInto(BufferIn(self), target, ToOffset(offset));
    return py::none();
  });
}

PyObject* RecordUseMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    PyObject* stream = nullptr;
    int wait = 0;
    ParseArguments<3>(positional, keywords, "O|$p:record_use", {"", "wait"}, &stream, &wait);
    if (stream == Py_None) {
      throw py::type_error("stream must be a memweir.Stream, not None");
    }
    BufferIn(self).RecordUse(StreamOwner(stream), wait != 0);
    return py::none();
  });
}

PyObject* ShareMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] { return ShareBuffer(BufferIn(self), false); });
}

PyObject* ReduceMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] {
    return py::module_::import("memweir._pickling").attr("reduce_buffer")(py::handle(self));
  });
}

// Otherwise the copy module would pickle it, and call the same bytes a copy.
PyObject* RefuseCopy(PyObject* /*self*/, PyObject* /*unused*/) {
  PyErr_SetString(PyExc_TypeError, "cannot copy a memweir.Buffer; use crop() or download()");
  return nullptr;
}

PyObject* DetachMethod(PyObject* self, PyObject* /*unused*/) {
  return ResultOrNull([&] { return py::int_(BufferIn(self).Detach()); });
}

PyObject* EnterMethod(PyObject* self, PyObject* /*unused*/) { return Py_NewRef(self); }

PyObject* ExitMethod(PyObject* self, PyObject* /*exception*/) {
  return ResultOrNull([&] {
    if (BufferIn(self).IsLive()) {
      BufferIn(self).Free({});
    }
    return py::none();
  });
}

template <auto kField>
PyObject* GetInfoField(PyObject* self, void* /*unused*/) {
  return ResultOrNull([&] { return py::cast(BufferIn(self).Info().*kField); });
}

PyObject* GetSize(PyObject* self, void* /*unused*/) {
  return PyLong_FromUnsignedLongLong(BufferIn(self).Size());
}

PyObject* GetMaxSize(PyObject* self, void* /*unused*/) {
  return ResultOrNull([&]() -> py::object {
    const uint64_t max_size = BufferIn(self).Info().max_size;
    return max_size != 0 ? py::object(py::int_(max_size)) : py::none();
  });
}

PyObject* GetFreed(PyObject* self, void* /*unused*/) {
  return Py_NewRef(BufferIn(self).IsLive() ? Py_False : Py_True);
}

PyObject* GetDeviceIdentity(PyObject* self, void* /*unused*/) {
  return PyLong_FromVoidPtr(BufferIn(self).Device());
}

PyObject* GetOwner(PyObject* self, void* /*unused*/) {
  return ResultOrNull(
      [&] { return py::reinterpret_borrow<py::object>(BufferIn(self).RootOr(self)); });
}

PyObject* GetRegion(PyObject* self, void* /*unused*/) {
  return ResultOrNull([&] {
    MW_Region region = {.struct_size = MW_Region_STRUCT_SIZE};
    MEMWEIR_CALL(MW_Buffer_Info, .buffer = BufferIn(self).Get(), .region = &region);
    return py::module_::import("memweir._statistics")
        .attr("Region")(region.block, region.block_offset, region.object, region.object_offset,
                        region.device_address, region.memory_type);
  });
}

PyCFunction WithKeywords(PyCFunctionWithKeywords method) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(method));
}

PyTypeObject* CreateBufferType() {
  constexpr int kKeywords = METH_VARARGS | METH_KEYWORDS;
  static std::array<PyMethodDef, 22> methods = {{
      {"free", WithKeywords(FreeMethod), kKeywords,
       "free($self, /, stream=None, *, point=None, after_all_work=False)\n--\n\n"
       "Release a reference. The memory goes back with the last reference, view and crop."},
      {"reclaim", WithKeywords(ReclaimMethod), kKeywords,
       "reclaim($self, /, stream=None, *, point=None, after_all_work=False)\n--\n\n"
       "As free, but once the buffer ends its own VkBuffer is destroyed instead of cached."},
      {"retain", RetainMethod, METH_NOARGS,
       "retain($self, /)\n--\n\n"
       "Add a reference, which takes one more free. Returns the buffer."},
      {"resize", WithKeywords(ResizeMethod), kKeywords,
       "resize($self, /, nbytes, *, timeout=None)\n--\n\n"
       "Grow or shrink in place, up to its max_size. Views stay valid, and stop it shrinking."},
      {"crop", WithKeywords(CropMethod), kKeywords,
       "crop($self, /, offset=0, size=None)\n--\n\n"
       "A part of the buffer, by default to its end. It keeps the memory alive."},
      {"view", WithKeywords(ViewMethod), kKeywords,
       "view($self, /, dtype='uint8', shape=None, *, offset=0, strides=None)\n--\n\n"
       "The bytes as a typed, shaped array, for NumPy, PyTorch or JAX. It keeps the memory alive."},
      {"map", MapMethod, METH_NOARGS,
       "map($self, /)\n--\n\n"
       "Begin a counted mapping. In a with statement it gives a memoryview, and unmaps."},
      {"unmap", UnmapMethod, METH_NOARGS,
       "unmap($self, /)\n--\n\n"
       "Flush, and end one mapping."},
      {"flush", SyncMethod<false>, METH_NOARGS,
       "flush($self, /)\n--\n\n"
       "Let the device see the CPU's writes to mapped memory that is not coherent."},
      {"invalidate", SyncMethod<true>, METH_NOARGS,
       "invalidate($self, /)\n--\n\n"
       "Let the CPU see the device's writes to mapped memory that is not coherent."},
      {"upload", WithKeywords(UploadMethod), kKeywords,
       "upload($self, /, source, offset=0)\n--\n\n"
       "Copy all of a contiguous object into the buffer, mappable or not."},
      {"download", WithKeywords(DownloadMethod), kKeywords,
       "download($self, /, offset=0, size=None)\n--\n\n"
       "A copy of the buffer's bytes, by default to its end."},
      {"download_into", WithKeywords(DownloadIntoMethod), kKeywords,
       "download_into($self, /, target, offset=0)\n--\n\n"
       "Fill a contiguous, writable object from the buffer."},
      {"record_use", WithKeywords(RecordUseMethod), kKeywords,
       "record_use($self, stream, /, *, wait=False)\n--\n\n"
       "Declare that a further stream uses the buffer, so that reuse waits for that stream too."},
      {"detach", DetachMethod, METH_NOARGS,
       "detach($self, /)\n--\n\n"
       "Give up ownership and return the address, which Device.free_address later frees."},
      {"share", ShareMethod, METH_NOARGS,
       "share($self, /)\n--\n\n"
       "A token for Device.open_shared in another process. Its heap must be shareable."},
      {"__reduce__", ReduceMethod, METH_NOARGS, nullptr},
      {"__copy__", RefuseCopy, METH_VARARGS, nullptr},
      {"__deepcopy__", RefuseCopy, METH_VARARGS, nullptr},
      {"__enter__", EnterMethod, METH_NOARGS, nullptr},
      {"__exit__", ExitMethod, METH_VARARGS, nullptr},
      {},
  }};
  using Info = MW_Buffer_Info_Args;
  static std::array<PyGetSetDef, 16> properties = {{
      {"address", GetInfoField<&Info::address>, nullptr, "The first byte's address; 0 if empty."},
      {"size", GetSize, nullptr, "The bytes that were requested."},
      {"max_size", GetMaxSize, nullptr, "The most that it can be resized to, or None."},
      {"overflow_bytes", GetInfoField<&Info::overflow_bytes>, nullptr,
       "So much of its owner lies in the host's memory."},
      {"asleep", GetInfoField<&Info::asleep>, nullptr, "Its heap is asleep."},
      {"active_bytes", GetInfoField<&Info::active_bytes>, nullptr, "The size as rounded."},
      {"host_accessible", GetInfoField<&Info::host_accessible>, nullptr,
       "The address is a pointer that the CPU can use."},
      {"mappable", GetInfoField<&Info::mappable>, nullptr, "It can have a view."},
      {"region", GetRegion, nullptr, "Where it lies, in the driver's terms."},
      {"owner", GetOwner, nullptr, "A crop's root, else the buffer itself."},
      {"owner_offset", GetInfoField<&Info::owner_offset>, nullptr, "Where it starts in its owner."},
      {"read_only", GetInfoField<&Info::read_only>, nullptr, "Its views cannot be written."},
      {"wrapped", GetInfoField<&Info::wrapped>, nullptr, "It is a mapped file or adopted memory."},
      {"freed", GetFreed, nullptr, "It was freed or detached."},
      {"_device_identity", GetDeviceIdentity, nullptr, nullptr},
      {},
  }};
  std::array<PyType_Slot, 8> slots = {{
      {Py_tp_doc, const_cast<char*>("Memory of a device. It is freed when it is dropped.")},
      {Py_tp_dealloc, reinterpret_cast<void*>(Deallocate)},
      {Py_tp_repr, reinterpret_cast<void*>(Describe)},
      {Py_tp_methods, methods.data()},
      {Py_tp_getset, properties.data()},
      {Py_bf_getbuffer, reinterpret_cast<void*>(GetView)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(ReleaseView)},
      {},
  }};
  PyType_Spec spec = {
      .name = "memweir.Buffer",
      .basicsize = sizeof(BufferObject),
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
      .slots = slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) {
    throw py::error_already_set();
  }
  return reinterpret_cast<PyTypeObject*>(type);
}

void FreeAddressFunction(const DeviceHandle& device, py::handle address, py::handle stream,
                         py::handle point, bool after_all_work) {
  FreeOrder order = ToFreeOrder(stream, point, after_all_work);
  FreeAddress(device, ToCount(address, "address"), std::move(order));
}

}  // namespace

py::object WrapBuffer(const BufferOrigin& origin) {
  BufferObject* self = PyObject_New(BufferObject, buffer_type);
  if (self == nullptr) {
    const Buffer freed_on_return(origin);
    throw py::error_already_set();
  }
  new (&self->buffer) Buffer(origin);
  return py::reinterpret_steal<py::object>(&self->head);
}

void BindBuffer(py::module_& module) {
  buffer_type = CreateBufferType();
  module.add_object("Buffer", reinterpret_cast<PyObject*>(buffer_type));
  module.def("free_address", &FreeAddressFunction);
}

}  // namespace memweir::python

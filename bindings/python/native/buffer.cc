#include "buffer.h"

#include <array>
#include <map>
#include <new>
#include <sstream>
#include <utility>
#include <vector>

#include "handles.h"
#include "interpreter.h"

namespace memweir::python {
namespace {

// When the bytes may be reused: the optional part of MW_Buffer_Free_Args.
struct FreeOrder {
  py::object stream;  // Its owner, or null.
  uint64_t point = 0;
  bool after_all_work = false;
};

FreeOrder ToFreeOrder(py::handle stream, py::handle point, bool after_all_work) {
  return {StreamOwner(stream), point.is_none() ? 0 : ToCount(point, "point"), after_all_work};
}

class Buffer;

// Pool buffers with a live view, by address, so that a free by address defers too. Guarded by the
// GIL, and never destroyed, as views can outlast static objects.
std::map<uint64_t, Buffer*>& ViewedBuffers() {
  static auto* const kBuffers = new std::map<uint64_t, Buffer*>();
  return *kBuffers;
}

class Buffer {
 public:
  explicit Buffer(const BufferOrigin& origin)
      : device_(origin.device),
        handle_(origin.handle),
        size_(origin.size),
        wrapped_(origin.wrapped),
        stream_(py::reinterpret_borrow<py::object>(origin.stream)),
        account_(py::reinterpret_borrow<py::object>(origin.account)) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  ~Buffer() {
    if (state_ == State::kLive) {
      auto args = MEMWEIR_ARGS(MW_Buffer_Free, .buffer = handle_);
      Succeeded(CallFree(args));  // It fails only if the buffer was freed by its address.
    }
  }

  [[nodiscard]] MW_Device* Device() const { return device_; }
  [[nodiscard]] uint64_t Size() const { return size_; }

  // The library is asked each time, since it alone knows of a free by address.
  [[nodiscard]] bool IsLive() const {
    auto args = MEMWEIR_ARGS(MW_Buffer_Info, .buffer = handle_);
    return state_ == State::kLive && Succeeded(Api().MW_Buffer_Info(&args));
  }

  [[nodiscard]] MW_Buffer_Info_Args Info() const {
    RequireLive("use after free");
    return MEMWEIR_CALL(MW_Buffer_Info, .buffer = handle_);
  }

  void RecordUse(py::object stream) {
    RequireLive("use after free");
    MEMWEIR_CALL(MW_Buffer_RecordUse, .buffer = handle_, .stream = StreamIn(stream));
    for (const py::object& known : other_streams_) {
      if (known.is(stream)) {
        return;
      }
    }
    other_streams_.push_back(std::move(stream));
  }

  void Free(FreeOrder order) {
    RequireLive("double free");
    if (num_views_ > 0) {
      Defer(std::move(order));
      return;
    }
    auto args = FreeArgs(order);
    state_ = State::kFreed;  // Before the GIL is dropped, so that no view can begin.
    if (MW_Error* error = CallFree(args)) {
      state_ = State::kLive;
      throw LibraryError(error);
    }
    DropOwners();
  }

  uint64_t Detach() {
    const uint64_t address = Info().address;
    if (num_views_ > 0) {
      throw BindingError(MW_Error_Code_FAILED_PRECONDITION,
                         "cannot detach a buffer that has a live view");
    }
    if (wrapped_ || size_ == 0) {
      throw BindingError(MW_Error_Code_FAILED_PRECONDITION,
                         "cannot detach an empty, mapped or adopted buffer: it could not be freed "
                         "by its address");
    }
    state_ = State::kDetached;
    DropOwners();
    return address;
  }

  MW_Buffer_Info_Args BeginView() {
    const MW_Buffer_Info_Args info = Info();
    if (!info.host_accessible) {
      throw BindingError(MW_Error_Code_FAILED_PRECONDITION,
                         "the CPU cannot read or write this buffer: it is simulated or device "
                         "memory. Allocate on \"host\" for memory with a view");
    }
    if (!wrapped_ && size_ > 0) {
      ViewedBuffers()[info.address] = this;
      viewed_address_ = info.address;
    }
    ++num_views_;
    return info;
  }

  void EndView() {
    if (--num_views_ > 0) {
      return;
    }
    ViewedBuffers().erase(viewed_address_);
    if (state_ == State::kFreeDeferred) {
      FinishDeferredFree();
    }
  }

 private:
  enum class State : uint8_t { kLive, kFreeDeferred, kFreed, kDetached };

  void RequireLive(const char* mistake) const {
    if (state_ == State::kDetached) {
      throw BindingError(MW_Error_Code_FAILED_PRECONDITION,
                         "the buffer was detached: only its address names the memory now");
    }
    if (state_ != State::kLive) {
      throw BindingError(MW_Error_Code_FAILED_PRECONDITION,
                         std::string(mistake) + ": the buffer was already freed");
    }
  }

  [[nodiscard]] MW_Buffer_Free_Args FreeArgs(const FreeOrder& order) const {
    return MEMWEIR_ARGS(MW_Buffer_Free, .buffer = handle_, .stream = StreamIn(order.stream),
                        .point = order.point, .after_all_work = order.after_all_work);
  }

  // A plain free only updates the cache, and giving up the GIL would cost more than the call.
  MW_Error* CallFree(MW_Buffer_Free_Args& args) const {
    const bool plain = !wrapped_ && !stream_ && other_streams_.empty() && args.stream == nullptr &&
                       !args.after_all_work;
    return plain ? Api().MW_Buffer_Free(&args) : InvokeWithoutGil(Api().MW_Buffer_Free, args);
  }

  void Defer(FreeOrder order) {
    if (order.stream && order.stream.cast<const StreamHandle&>().Device() != device_) {
      throw BindingError(MW_Error_Code_INVALID_ARGUMENT, "the stream belongs to another device");
    }
    deferred_ = std::move(order);
    state_ = State::kFreeDeferred;
  }

  void FinishDeferredFree() {
    state_ = State::kFreed;
    auto args = FreeArgs(deferred_);
    if (!Succeeded(CallFree(args))) {
      // The freeing stream was closed meanwhile. Waiting for all work covers whatever it had left.
      args = MEMWEIR_ARGS(MW_Buffer_Free, .buffer = handle_, .after_all_work = true);
      Succeeded(CallFree(args));
    }
    deferred_ = {};
    DropOwners();
  }

  void DropOwners() {
    stream_ = {};
    other_streams_.clear();
    account_ = {};
  }

  MW_Device* device_;
  MW_Buffer* handle_;
  uint64_t size_;
  bool wrapped_;
  State state_ = State::kLive;
  size_t num_views_ = 0;
  uint64_t viewed_address_ = 0;  // Its key in ViewedBuffers; 0 is never one.
  py::object stream_;
  py::object account_;
  std::vector<py::object> other_streams_;
  FreeOrder deferred_;
};

struct BufferObject {
  PyObject head;
  Buffer buffer;
};

PyTypeObject* buffer_type = nullptr;

Buffer& BufferIn(PyObject* self) { return reinterpret_cast<BufferObject*>(self)->buffer; }

void Deallocate(PyObject* self) {
  BufferIn(self).~Buffer();
  PyObject_Free(self);
  Py_DECREF(buffer_type);
}

int GetView(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  try {
    const MW_Buffer_Info_Args info = BufferIn(self).BeginView();
    static char no_bytes;  // Many consumers take a null pointer for a failure.
    void* data = info.size == 0 ? &no_bytes : reinterpret_cast<void*>(info.address);
    const int status = PyBuffer_FillInfo(view, self, data, static_cast<Py_ssize_t>(info.size),
                                         static_cast<int>(info.read_only), flags);
    if (status != 0) {
      BufferIn(self).EndView();
    }
    return status;
  } catch (const std::exception&) {
    RaiseCurrentException();
    return -1;
  }
}

void ReleaseView(PyObject* self, Py_buffer* /*view*/) { BufferIn(self).EndView(); }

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

FreeOrder ParseFreeOrder(PyObject* positional, PyObject* keywords) {
  static std::array<const char*, 4> names = {"stream", "point", "after_all_work", nullptr};
  PyObject* stream = Py_None;
  PyObject* point = Py_None;
  int after_all_work = 0;
  if (PyArg_ParseTupleAndKeywords(positional, keywords, "|O$Op:free",
                                  const_cast<char**>(names.data()), &stream, &point,
                                  &after_all_work) == 0) {
    throw py::error_already_set();
  }
  return ToFreeOrder(stream, point, after_all_work != 0);
}

PyObject* FreeMethod(PyObject* self, PyObject* positional, PyObject* keywords) {
  return ResultOrNull([&] {
    const bool no_arguments = keywords == nullptr && PyTuple_Size(positional) == 0;
    BufferIn(self).Free(no_arguments ? FreeOrder{} : ParseFreeOrder(positional, keywords));
    return py::none();
  });
}

PyObject* RecordUseMethod(PyObject* self, PyObject* stream) {
  return ResultOrNull([&] {
    if (stream == Py_None) {
      throw py::type_error("stream must be a memweir.Stream, not None");
    }
    BufferIn(self).RecordUse(StreamOwner(stream));
    return py::none();
  });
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

PyObject* GetFreed(PyObject* self, void* /*unused*/) {
  return Py_NewRef(BufferIn(self).IsLive() ? Py_False : Py_True);
}

PyTypeObject* CreateBufferType() {
  static std::array<PyMethodDef, 6> methods = {{
      {"free", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(FreeMethod)),
       METH_VARARGS | METH_KEYWORDS,
       "free($self, /, stream=None, *, point=None, after_all_work=False)\n--\n\n"
       "Give the memory back: now, or when the last view of it goes. It never waits for work."},
      {"record_use", RecordUseMethod, METH_O,
       "record_use($self, stream, /)\n--\n\n"
       "Declare that a further stream uses the buffer, so that reuse waits for that stream too."},
      {"detach", DetachMethod, METH_NOARGS,
       "detach($self, /)\n--\n\n"
       "Give up ownership and return the address, which Device.free_address later frees."},
      {"__enter__", EnterMethod, METH_NOARGS, nullptr},
      {"__exit__", ExitMethod, METH_VARARGS, nullptr},
      {},
  }};
  using Info = MW_Buffer_Info_Args;
  static std::array<PyGetSetDef, 8> properties = {{
      {"address", GetInfoField<&Info::address>, nullptr, "The first byte's address; 0 if empty."},
      {"size", GetSize, nullptr, "The bytes that were requested."},
      {"active_bytes", GetInfoField<&Info::active_bytes>, nullptr, "The size as rounded."},
      {"host_accessible", GetInfoField<&Info::host_accessible>, nullptr, "It can have a view."},
      {"read_only", GetInfoField<&Info::read_only>, nullptr, "Its views cannot be written."},
      {"wrapped", GetInfoField<&Info::wrapped>, nullptr, "It is a mapped file or adopted memory."},
      {"freed", GetFreed, nullptr, "It was freed or detached."},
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

void FreeAddress(const DeviceHandle& device, py::handle address, py::handle stream,
                 py::handle point, bool after_all_work) {
  FreeOrder order = ToFreeOrder(stream, point, after_all_work);
  const uint64_t start = ToCount(address, "address");
  const auto viewed = ViewedBuffers().find(start);
  if (viewed != ViewedBuffers().end() && viewed->second->Device() == device.Get()) {
    viewed->second->Free(std::move(order));
    return;
  }
  // With the GIL, or a view could begin between the search and the free.
  MEMWEIR_CALL(MW_Buffer_Free, .device = device.Get(), .address = start,
               .stream = StreamIn(order.stream), .point = order.point,
               .after_all_work = after_all_work);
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
  module.def("free_address", &FreeAddress);
}

}  // namespace memweir::python

#include "handles.h"

#include <string>
#include <utility>
#include <vector>

#include "callbacks.h"
#include "interpreter.h"

namespace memweir::python {
namespace {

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

uintptr_t AddFailureHandler(const DeviceHandle& device, const py::function& handler) {
  return HandOver(handler, [&] {
    return reinterpret_cast<uintptr_t>(
        MEMWEIR_CALL(MW_Device_AddFailureHandler, .device = device.Get(), .handler = OnFailure,
                     .user_context = handler.ptr(), .release = DropCallable)
            .hook);
  });
}

uintptr_t AddLogSink(const DeviceHandle& device, const py::function& sink) {
  return HandOver(sink, [&] {
    return reinterpret_cast<uintptr_t>(MEMWEIR_CALL(MW_Device_AddLogSink, .device = device.Get(),
                                                    .sink = OnLogRecord, .user_context = sink.ptr(),
                                                    .release = DropCallable)
                                           .hook);
  });
}

void RemoveHook(uintptr_t hook) {
  auto args = MEMWEIR_ARGS(MW_Hook_Remove, .hook = reinterpret_cast<MW_Hook*>(hook));
  Succeeded(Api().MW_Hook_Remove(&args));  // It fails only if the hook is gone already.
}

void SetBudget(const DeviceHandle& device, py::handle budget) {
  MEMWEIR_CALL_WITHOUT_GIL(MW_Device_SetBudget, .device = device.Get(),
                           .budget_bytes = ToLimit(budget, "budget"));
}

uint64_t Trim(const DeviceHandle& device, py::handle keep, bool idle_only) {
  return MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Trim, .device = device.Get(),
                                  .keep_bytes = ToBytes(keep, "keep"), .idle_only = idle_only)
      .released_bytes;
}

py::tuple Query(const StreamHandle& stream) {
  const auto state = MEMWEIR_CALL_WITHOUT_GIL(MW_Stream_Query, .stream = stream.Get());
  return py::make_tuple(state.submitted, state.completed);
}

// To the C interface point 0 is the default. In Python that is None, and 0 is the start.
uint64_t Submit(const StreamHandle& stream, py::handle point) {
  const uint64_t end = point.is_none() ? 0 : ToCount(point, "point");
  if (end == 0 && !point.is_none()) {
    throw BindingError(MW_Error_Code_INVALID_ARGUMENT, "work cannot end at point 0, the start");
  }
  return MEMWEIR_CALL(MW_Stream_Submit, .stream = stream.Get(), .point = end).submitted;
}

void Advance(const StreamHandle& stream, py::handle point) {
  const uint64_t reached = point.is_none() ? 0 : ToCount(point, "point");
  if (reached != 0 || point.is_none()) {
    MEMWEIR_CALL_WITHOUT_GIL(MW_Stream_Advance, .stream = stream.Get(), .point = reached);
  }
}

void SetLimit(const AccountHandle& account, py::handle limit) {
  MEMWEIR_CALL(MW_Account_SetLimit, .account = account.Get(),
               .limit_bytes = ToLimit(limit, "limit"));
}

}  // namespace

DeviceHandle::DeviceHandle(py::handle name, const py::list& settings, bool is_private) {
  std::vector<const char*> texts;
  texts.reserve(settings.size());
  for (const py::handle setting : settings) {
    texts.push_back(ToText(setting, "a setting"));
  }
  device_ = MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Open, .name = ToText(name, "the device's name"),
                                     .settings = texts.data(), .num_settings = texts.size(),
                                     .is_private = is_private)
                .device;
}

DeviceHandle::~DeviceHandle() { Close(); }

MW_Device* DeviceHandle::Get() const {
  if (device_ == nullptr) {
    throw BindingError(MW_Error_Code_FAILED_PRECONDITION, "the device is closed");
  }
  return device_;
}

void DeviceHandle::Close() {
  if (device_ != nullptr) {
    auto args = MEMWEIR_ARGS(MW_Device_Close, .device = std::exchange(device_, nullptr));
    Succeeded(InvokeWithoutGil(Api().MW_Device_Close, args));
  }
}

StreamHandle::StreamHandle(const DeviceHandle& device, const py::object& wait)
    : device_(device.Get()), can_be_asked_(!wait.is_none()) {
  auto args = MEMWEIR_ARGS(MW_Stream_Create, .device = device_);
  const auto create = [&] { return CallWithoutGil(Api().MW_Stream_Create, args).stream; };
  if (can_be_asked_) {
    args.wait = OnStreamWait;
    args.user_context = wait.ptr();
    args.release = DropCallable;
  }
  stream_ = can_be_asked_ ? HandOver(wait, create) : create();
}

StreamHandle::~StreamHandle() {
  // Nobody can advance the stream any more. Unless the pool can ask, its memory would be stranded.
  auto args = MEMWEIR_ARGS(MW_Stream_Destroy, .stream = stream_, .work_finished = !can_be_asked_);
  Succeeded(InvokeWithoutGil(Api().MW_Stream_Destroy, args));  // Fails if it has ended already.
}

void StreamHandle::Close() {
  if (!std::exchange(closed_, true)) {
    MEMWEIR_CALL_WITHOUT_GIL(MW_Stream_Destroy, .stream = stream_);
  }
}

AccountHandle::AccountHandle(const DeviceHandle& device, py::object parent, py::handle name,
                             py::handle limit, py::handle reserve)
    : parent_(std::move(parent)) {
  const uint64_t limit_bytes = ToLimit(limit, "limit");
  account_ = MEMWEIR_CALL_WITHOUT_GIL(MW_Account_Create, .device = device.Get(),
                                      .parent = parent_.is_none() ? nullptr : AccountIn(parent_),
                                      .name = ToText(name, "the account's name"),
                                      .limit_bytes = limit_bytes,
                                      .limit_is_set = limit_bytes != MW_NO_LIMIT,
                                      .reserve_bytes = ToBytes(reserve, "reserve"))
                 .account;
}

AccountHandle::~AccountHandle() {
  if (account_ != nullptr) {
    auto args = MEMWEIR_ARGS(MW_Account_Close, .account = account_);
    Succeeded(Api().MW_Account_Close(&args));  // It stays open if it has detached buffers.
  }
}

MW_Account* AccountHandle::Get() const {
  if (account_ == nullptr) {
    throw BindingError(MW_Error_Code_FAILED_PRECONDITION, "the account is closed");
  }
  return account_;
}

void AccountHandle::Close() {
  if (account_ != nullptr) {
    MEMWEIR_CALL(MW_Account_Close, .account = account_);
    account_ = nullptr;
    parent_ = py::none();
  }
}

py::object StreamOwner(py::handle stream) {
  return OwnerInside<StreamHandle>(stream, "stream", "Stream");
}

py::object AccountOwner(py::handle account) {
  return OwnerInside<AccountHandle>(account, "account", "Account");
}

MW_Stream* StreamIn(py::handle owner) {
  return owner ? owner.cast<const StreamHandle&>().Get() : nullptr;
}

MW_Account* AccountIn(py::handle owner) {
  return owner ? owner.cast<const AccountHandle&>().Get() : nullptr;
}

void BindHandles(py::module_& module) {
  py::class_<DeviceHandle>(module, "DeviceHandle")
      .def(py::init<py::handle, const py::list&, bool>())
      .def("identity",
           [](const DeviceHandle& device) { return reinterpret_cast<uintptr_t>(device.Get()); })
      .def("close", &DeviceHandle::Close)
      .def("set_budget", &SetBudget)
      .def("trim", &Trim)
      .def("add_failure_handler", &AddFailureHandler)
      .def("add_log_sink", &AddLogSink);
  py::class_<StreamHandle>(module, "StreamHandle")
      .def(py::init<const DeviceHandle&, const py::object&>())
      .def("close", &StreamHandle::Close)
      .def("submit", &Submit)
      .def("advance", &Advance)
      .def("query", &Query);
  py::class_<AccountHandle>(module, "AccountHandle")
      .def(py::init<const DeviceHandle&, py::object, py::handle, py::handle, py::handle>())
      .def("close", &AccountHandle::Close)
      .def("set_limit", &SetLimit);
  module.def("remove_hook", &RemoveHook);
}

}  // namespace memweir::python

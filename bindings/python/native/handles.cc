#include "handles.h"

#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "callbacks.h"
#include "interpreter.h"
#include "numpy_handler.h"
#include "parking.h"
#include "vulkan_handles.h"

namespace memweir::python {
namespace {

// Guarded by the GIL, and never destroyed, as threads can outlast static objects.
std::multiset<MW_Device*>& DevicesBeingDestroyed() {
  static auto* const kDevices = new std::multiset<MW_Device*>();
  return *kDevices;
}

void CloseDevice(MW_Device* device) {
  auto args = MEMWEIR_ARGS(MW_Device_Close, .device = device);
  Succeeded(InvokeWithoutGil(Api().MW_Device_Close, args));  // Fails if it was destroyed.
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

void SetBudget(const DeviceHandle& device, py::handle budget, py::handle driver_heap) {
  ReturnNumpySpares();
  MEMWEIR_CALL_WITHOUT_GIL(
      MW_Device_SetBudget, .device = device.Get(), .budget_bytes = ToLimit(budget, "budget"),
      .driver_heap = driver_heap.is_none() ? 0 : ToCount32(driver_heap, "driver_heap"),
      .driver_heap_is_set = !driver_heap.is_none());
}

uint64_t Trim(const DeviceHandle& device, py::handle keep, bool idle_only) {
  ReturnNumpySpares();
  return MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Trim, .device = device.Get(),
                                  .keep_bytes = ToLimit(keep, "keep"), .idle_only = idle_only)
      .released_bytes;
}

void AnnounceCapture(const DeviceHandle& device, bool ended) {
  MEMWEIR_CALL_WITHOUT_GIL(MW_Device_AnnounceCapture, .device = device.Get(), .ended = ended);
}

py::tuple Query(const StreamHandle& stream) {
  const auto state = MEMWEIR_CALL_WITHOUT_GIL(MW_Stream_Query, .stream = stream.Get());
  return py::make_tuple(state.submitted, state.completed, state.native);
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

DeviceHandle::DeviceHandle(py::handle name, const py::list& settings, bool is_private,
                           py::handle vulkan) {
  const MW_Vulkan lent = vulkan.is_none() ? MW_Vulkan{} : ToVulkan(vulkan);
  std::vector<const char*> texts;
  texts.reserve(settings.size());
  for (const py::handle setting : settings) {
    texts.push_back(ToText(setting, "a setting"));
  }
  device_.reset(MEMWEIR_CALL_WITHOUT_GIL(MW_Device_Open, .name = ToText(name, "the device's name"),
                                         .settings = texts.data(), .num_settings = texts.size(),
                                         .is_private = is_private,
                                         .vulkan = vulkan.is_none() ? nullptr : &lent)
                    .device,
                CloseDevice);
  is_cuda_ = std::string_view(ToText(name, "the device's name")).starts_with("cuda");
}

MW_Device* DeviceHandle::Get() const {
  if (device_ == nullptr) {
    throw BindingError(MW_Error_Code_FAILED_PRECONDITION, "the device is closed");
  }
  return device_.get();
}

std::shared_ptr<MW_Device> DeviceHandle::Share() const {
  RequireNoDestroyUnderWay(Get());
  return device_;
}

// The member is emptied first, since closing drops the GIL.
void DeviceHandle::Close() { std::exchange(device_, nullptr).reset(); }

py::tuple DeviceHandle::Destroy() {
  auto args = MEMWEIR_ARGS(MW_Device_Destroy, .device = Get());
  if (device_.use_count() > 1) {
    throw BindingError(MW_Error_Code_FAILED_PRECONDITION,
                       "cannot destroy the device: NumPy is installed on it, or has arrays on it");
  }
  const auto entry = DevicesBeingDestroyed().insert(args.device);
  MW_Error* error = InvokeWithoutGil(Api().MW_Device_Destroy, args);
  DevicesBeingDestroyed().erase(entry);
  Check(error);
  Close();
  return py::make_tuple(args.live_buffers, args.live_bytes);
}

void RequireNoDestroyUnderWay(MW_Device* device) {
  if (DevicesBeingDestroyed().contains(device)) {
    throw BindingError(MW_Error_Code_FAILED_PRECONDITION, "the device is being destroyed");
  }
}

StreamHandle::StreamHandle(const DeviceHandle& device, const py::object& wait, py::handle native,
                           const py::object& release, bool in_order)
    : device_(device.Get()), can_be_asked_(!wait.is_none()) {
  auto args = MEMWEIR_ARGS(
      MW_Stream_Create, .device = device_, .wait = can_be_asked_ ? OnStreamWait : nullptr,
      .native = native.is_none() ? 0 : ToCount(native, "native"), .in_order = in_order);
  if (args.native == 0 && !native.is_none()) {  // The library would make a semaphore of its own.
    throw BindingError(MW_Error_Code_INVALID_ARGUMENT, "native must not be the null handle");
  }
  const auto create = [&] { return CallWithoutGil(Api().MW_Stream_Create, args).stream; };
  if (wait.is_none() && release.is_none()) {
    stream_ = create();
  } else {
    const py::tuple callables = py::make_tuple(wait, release);
    args.user_context = callables.ptr();
    args.release = OnStreamRelease;
    stream_ = HandOver(callables, create);
  }
  if (!can_be_asked_) {
    auto query = MEMWEIR_ARGS(MW_Stream_Query, .stream = stream_);
    // It fails only on a device that is lost or gone, where no work may be declared finished.
    can_be_asked_ = !Succeeded(InvokeWithoutGil(Api().MW_Stream_Query, query)) || query.native != 0;
  }
}

StreamHandle::~StreamHandle() {
  // Nobody can advance the stream any more. Unless the pool can ask, its memory would be stranded.
  auto args = MEMWEIR_ARGS(MW_Stream_Destroy, .stream = stream_, .work_finished = !can_be_asked_);
  Succeeded(InvokeWithoutGil(Api().MW_Stream_Destroy, args));  // Fails if it has ended already.
}

void StreamHandle::Close() {
  if (!std::exchange(closed_, true)) {
    auto args = MEMWEIR_ARGS(MW_Stream_Destroy, .stream = stream_);
    Succeeded(InvokeWithoutGil(Api().MW_Stream_Destroy, args));  // Fails on a destroyed device.
  }
}

AccountHandle::AccountHandle(const DeviceHandle& device, py::object parent, py::handle name,
                             py::handle limit, py::handle reserve)
    : device_(device.Get()), parent_(std::move(parent)) {
  const uint64_t limit_bytes = ToLimit(limit, "limit");
  auto args = MEMWEIR_ARGS(MW_Account_Create, .device = device.Get(),
                           .parent = parent_.is_none() ? nullptr : AccountIn(parent_),
                           .name = ToText(name, "the account's name"), .limit_bytes = limit_bytes,
                           .limit_is_set = limit_bytes != MW_NO_LIMIT,
                           .reserve_bytes = ToBytes(reserve, "reserve"), .reclaim = CollectGarbage);
  CallInterruptibly(Api().MW_Account_Create, args);
  account_ = args.account;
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
  ReturnNumpySpares();
  if (account_ != nullptr) {
    auto stats = MEMWEIR_ARGS(MW_Account_Stats, .account = account_);
    if (Succeeded(Api().MW_Account_Stats(&stats))) {  // Else it ended with its device.
      MEMWEIR_CALL(MW_Account_Close, .account = account_);
    }
    account_ = nullptr;
    parent_ = py::none();
  }
}

HeapHandle::HeapHandle(const DeviceHandle& device, py::handle name, bool shareable)
    : heap_(MEMWEIR_CALL_WITHOUT_GIL(MW_Heap_Create, .device = device.Get(),
                                     .name = ToText(name, "the heap's name"),
                                     .shareable = shareable)
                .heap) {}

HeapHandle::~HeapHandle() {
  if (heap_ != nullptr) {
    auto args = MEMWEIR_ARGS(MW_Heap_Close, .heap = heap_);
    // It stays open if it has detached buffers.
    Succeeded(InvokeWithoutGil(Api().MW_Heap_Close, args));
  }
}

MW_Heap* HeapHandle::Get() const {
  if (heap_ == nullptr) {
    throw BindingError(MW_Error_Code_FAILED_PRECONDITION, "the heap is closed");
  }
  return heap_;
}

void HeapHandle::Close() {
  if (heap_ == nullptr) {
    return;
  }
  try {
    MEMWEIR_CALL_WITHOUT_GIL(MW_Heap_Close, .heap = heap_);
  } catch (const LibraryError& error) {
    // A stale handle means that the heap ended with its device, or on another thread.
    if (error.Code() != MW_Error_Code_INVALID_ARGUMENT) {
      throw;
    }
  }
  heap_ = nullptr;
}

py::object StreamOwner(py::handle stream) {
  if (stream.is_none()) {
    return {};
  }
  static const py::handle kAttribute = PyUnicode_InternFromString("_handle");
  const py::object owner = py::getattr(stream, kAttribute, py::none());
  return py::isinstance<StreamHandle>(owner)
             ? owner
             : py::module_::import("memweir._stream").attr("cuda_stream_handle")(stream);
}

py::object AccountOwner(py::handle account) {
  return OwnerInside<AccountHandle>(account, "account", "Account");
}

py::object HeapOwner(py::handle heap) { return OwnerInside<HeapHandle>(heap, "heap", "Heap"); }

MW_Stream* StreamIn(py::handle owner) {
  return owner && !PyLong_Check(owner.ptr()) ? owner.cast<const StreamHandle&>().Get() : nullptr;
}

uint64_t NativeStreamIn(py::handle owner) {
  return owner && PyLong_Check(owner.ptr()) ? ToCount(owner, "a CUDA stream's handle") : 0;
}

MW_Account* AccountIn(py::handle owner) {
  return owner ? owner.cast<const AccountHandle&>().Get() : nullptr;
}

MW_Heap* HeapIn(py::handle owner) {
  return owner ? owner.cast<const HeapHandle&>().Get() : nullptr;
}

namespace {

void Sleep(const HeapHandle& heap, bool keep, py::handle timeout) {
  auto args = MEMWEIR_ARGS(MW_Heap_Sleep, .heap = heap.Get(), .discard = !keep);
  CallInterruptibly(Api().MW_Heap_Sleep, args, ToParking(timeout));
}

void Wake(const HeapHandle& heap, py::handle timeout) {
  auto args = MEMWEIR_ARGS(MW_Heap_Wake, .heap = heap.Get(), .reclaim = CollectGarbage);
  CallInterruptibly(Api().MW_Heap_Wake, args, ToParking(timeout));
}

}  // namespace

void BindHandles(py::module_& module) {
  py::class_<DeviceHandle>(module, "DeviceHandle")
      .def(py::init<py::handle, const py::list&, bool, py::handle>())
      .def("identity",
           [](const DeviceHandle& device) { return reinterpret_cast<uintptr_t>(device.Get()); })
      .def("close", &DeviceHandle::Close)
      .def("destroy", &DeviceHandle::Destroy)
      .def("set_budget", &SetBudget)
      .def("trim", &Trim)
      .def("announce_capture", &AnnounceCapture)
      .def("add_failure_handler", &AddFailureHandler)
      .def("add_log_sink", &AddLogSink);
  py::class_<StreamHandle>(module, "StreamHandle")
      .def(py::init<const DeviceHandle&, const py::object&, py::handle, const py::object&, bool>())
      .def("close", &StreamHandle::Close)
      .def("submit", &Submit)
      .def("advance", &Advance)
      .def("query", &Query);
  py::class_<AccountHandle>(module, "AccountHandle")
      .def(py::init<const DeviceHandle&, py::object, py::handle, py::handle, py::handle>())
      .def("close", &AccountHandle::Close)
      .def("set_limit", &SetLimit);
  py::class_<HeapHandle>(module, "HeapHandle")
      .def(py::init<const DeviceHandle&, py::handle, bool>())
      .def("sleep", &Sleep)
      .def("wake", &Wake)
      .def("identity",
           [](const HeapHandle& heap) { return reinterpret_cast<uintptr_t>(heap.Get()); })
      .def("close", &HeapHandle::Close);
  module.def("remove_hook", &RemoveHook);
}

}  // namespace memweir::python

#include "sharing.h"

#include <array>
#include <string_view>

#include "buffer_type.h"
#include "handles.h"
#include "parking.h"

namespace memweir::python {
namespace {

py::object OpenShared(const DeviceHandle& device, const py::bytes& token, py::handle tag,
                      py::handle account, py::handle timeout) {
  const py::object account_owner = AccountOwner(account);
  const std::string_view bytes = token;
  auto args = MEMWEIR_ARGS(MW_Device_OpenShared, .device = device.Get(), .token = bytes.data(),
                           .token_size = bytes.size(), .account = AccountIn(account_owner),
                           .tag = ToOptionalText(tag, "the tag"));
  CallInterruptibly(Api().MW_Device_OpenShared, args, ToParking(timeout));
  return WrapBuffer({.device = args.device,
                     .handle = args.buffer,
                     .wrapped = true,
                     .account = account_owner,
                     .size = args.size});
}

}  // namespace

py::bytes ShareBuffer(const Buffer& buffer, bool keep_until_opened) {
  std::array<char, MW_MAX_TOKEN_SIZE> token{};
  const auto shared = MEMWEIR_CALL_WITHOUT_GIL(
      MW_Buffer_Share, .buffer = buffer.Get(), .token = token.data(),
      .token_capacity = token.size(), .keep_until_opened = keep_until_opened);
  return {token.data(), shared.token_size};
}

void BindSharing(py::module_& module) {
  module.def("share_until_opened",
             [](py::handle buffer) { return ShareBuffer(BufferIn(buffer), true); });
  module.def("open_shared", &OpenShared);
}

}  // namespace memweir::python

#include "capi/parking.h"
#include "core/share/opening.h"
#include "core/share/server.h"

namespace memweir::capi {

static_assert(share::Token::kSize <= MW_MAX_TOKEN_SIZE);

void Buffer_Share(MW_Buffer_Share_Args& args) {
  Required(args.token, "token");
  if (args.token_capacity < share::Token::kSize) {
    throw Error(Code::kOutOfRange, "a token needs " + std::to_string(share::Token::kSize) +
                                       " bytes, but token_capacity is " +
                                       std::to_string(args.token_capacity));
  }
  const ShareOptions options{.keep_until_opened = args.keep_until_opened,
                             .any_heap = args.any_heap,
                             .unordered = args.unordered};
  const share::Token::Encoded token = share::Share(Unwrap(args.buffer), options).Encode();
  std::memcpy(args.token, token.data(), token.size());
  args.token_size = token.size();
}

void Device_OpenShared(MW_Device_OpenShared_Args& args) {
  if (args.token_size != 0) Required(args.token, "token");
  const Parking parking = ToParking(args.parking);
  const Access device(Unwrap(args.device), Access::kDevice);
  const auto token =
      share::Token::Decode({static_cast<const std::byte*>(args.token), args.token_size});
  const Adoption adoption{.account = device.KeyHere(Unwrap(args.account), Access::kAccount),
                          .tag = args.tag};
  const Grant grant = share::OpenShared(*device, token, adoption, &parking);
  args.buffer = Wrap<MW_Buffer>(device.HandleFor(grant.key));
  args.address = grant.address;
  args.size = device->ContentsOf(device->BufferByKey(grant.key)).Describe().size;
}

}  // namespace memweir::capi

// Memweir through its C ABI, on streams that have no work pending.
#include "tests/bench/replayer.h"
#include "tests/support/api.h"

namespace memweir::bench {
namespace {

class Memweir {
 public:
  Memweir(const Trace& trace, SharedDevice device)
      : owner_(std::move(device)), streams_(trace.streams), buffers_(trace.slots) {
    for (MW_Stream*& stream : streams_) stream = MW_CALL(Stream_Create, .device = device_).stream;
  }

  // As any caller would, these fill in a fresh struct for each call.
  void Allocate(const Event& event) {
    auto args = MW_ARGS(Device_Allocate, .device = device_, .size = event.size,
                        .alignment = kAlignment, .stream = streams_[event.stream]);
    Check(api_->MW_Device_Allocate(&args));
    buffers_[event.slot] = args.buffer;
  }

  void Free(const Event& event) {
    auto args =
        MW_ARGS(Buffer_Free, .buffer = buffers_[event.slot], .stream = streams_[event.stream]);
    Check(api_->MW_Buffer_Free(&args));
  }

 private:
  static void Check(MW_Error* error) {
    if (error != nullptr) throw std::runtime_error(test::Error(error).message());
  }

  const MW_Api* api_ = MW_GetApi();
  SharedDevice owner_;
  MW_Device* device_ = owner_.get();
  std::vector<MW_Stream*> streams_;
  std::vector<MW_Buffer*> buffers_;
};

}  // namespace

SharedDevice OpenPrivately(const char* name) {
  return {MW_CALL(Device_Open, .name = name, .is_private = true).device,
          [](MW_Device* device) { MW_TRY(Device_Destroy, .device = device); }};
}

std::unique_ptr<Replayer> MakeMemweir(const Trace& trace, SharedDevice device) {
  return std::make_unique<ReplayerOf<Memweir>>(trace, std::move(device));
}

}  // namespace memweir::bench

// Memweir through its C ABI, on streams that have no work pending.
#include "tests/bench/replayer.h"
#include "tests/support/api.h"

namespace memweir::bench {
namespace {

template <Structs kStructs>
class Memweir {
 public:
  Memweir(const Trace& trace, SharedDevice device)
      : owner_(std::move(device)), streams_(trace.streams), buffers_(trace.slots) {
    for (MW_Stream*& stream : streams_) stream = MW_CALL(Stream_Create, .device = device_).stream;
  }

  void Allocate(const Event& event) {
    if constexpr (kStructs == Structs::kKept) {
      kept_.size = event.size;
      kept_.stream = streams_[event.stream];
      Allocate(kept_, event.slot);
    } else {
      auto args = MW_ARGS(Device_Allocate, .device = device_, .size = event.size,
                          .alignment = kAlignment, .stream = streams_[event.stream]);
      Allocate(args, event.slot);
    }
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

  void Allocate(MW_Device_Allocate_Args& args, uint32_t slot) {
    Check(api_->MW_Device_Allocate(&args));
    buffers_[slot] = args.buffer;
  }

  const MW_Api* api_ = MW_GetApi();
  SharedDevice owner_;
  MW_Device* device_ = owner_.get();
  std::vector<MW_Stream*> streams_;
  std::vector<MW_Buffer*> buffers_;
  MW_Device_Allocate_Args kept_ =
      MW_ARGS(Device_Allocate, .device = device_, .alignment = kAlignment);
};

}  // namespace

SharedDevice OpenPrivately(const char* name) {
  return {MW_CALL(Device_Open, .name = name, .is_private = true).device,
          [](MW_Device* device) { MW_TRY(Device_Destroy, .device = device); }};
}

std::unique_ptr<Replayer> MakeMemweir(const Trace& trace, SharedDevice device, Structs structs) {
  if (structs == Structs::kKept) {
    return std::make_unique<ReplayerOf<Memweir<Structs::kKept>>>(trace, std::move(device));
  }
  return std::make_unique<ReplayerOf<Memweir<Structs::kFresh>>>(trace, std::move(device));
}

}  // namespace memweir::bench

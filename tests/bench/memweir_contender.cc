// Memweir through its C ABI, with default settings, on streams that have no work pending.
#include "tests/bench/contender.h"
#include "tests/support/api.h"

namespace memweir::bench {
namespace {

class Memweir final : public Contender {
 public:
  Memweir(const Trace& trace, const char* device_name)
      : trace_(trace),
        device_(MW_CALL(Device_Open, .name = device_name, .is_private = true).device),
        streams_(trace.streams),
        buffers_(trace.slots) {
    for (MW_Stream*& stream : streams_) stream = MW_CALL(Stream_Create, .device = device_).stream;
  }
  Memweir(const Memweir&) = delete;
  Memweir& operator=(const Memweir&) = delete;
  ~Memweir() override {
    for (MW_Stream* stream : streams_) MW_TRY(Stream_Destroy, .stream = stream);
    MW_TRY(Device_Close, .device = device_);
  }

  void RunPass() override {
    const MW_Api* api = MW_GetApi();
    // As any caller would, it fills in a fresh struct for each call.
    for (const Event& event : trace_.events) {
      MW_Stream* stream = streams_[event.stream];
      if (event.is_free) {
        auto args = MW_ARGS(Buffer_Free, .buffer = buffers_[event.slot], .stream = stream);
        Check(api->MW_Buffer_Free(&args));
      } else {
        auto args = MW_ARGS(Device_Allocate, .device = device_, .size = event.size,
                            .alignment = kAlignment, .stream = stream);
        Check(api->MW_Device_Allocate(&args));
        buffers_[event.slot] = args.buffer;
      }
    }
  }

 private:
  static void Check(MW_Error* error) {
    if (error != nullptr) throw std::runtime_error(test::Error(error).message());
  }

  const Trace& trace_;
  MW_Device* device_;
  std::vector<MW_Stream*> streams_;
  std::vector<MW_Buffer*> buffers_;
};

}  // namespace

std::unique_ptr<Contender> MakeMemweir(const Trace& trace, const char* device_name) {
  return std::make_unique<Memweir>(trace, device_name);
}

}  // namespace memweir::bench

// The client's action that shares a buffer. This process plays the receiver too.
#include "tests/stress/client.h"

namespace memweir::stress {

// The buffer is gone again before any other action.
void Client::HandOver() {
  if (!subject_.is_host() || !subject_.has_pages()) return;
  static constinit std::atomic<uint64_t> names{0};
  const std::string name = "handed over " + std::to_string(++names);
  MW_Device* device = subject_.device;
  const auto heap =
      ATTEMPT(kOk, Heap_Create, .device = device, .name = name.c_str(), .shareable = true);
  if (!heap) return;
  const uint64_t size = 1 + choices_.Below(3 * test::kMiB);
  if (const auto own = ATTEMPT(kOk | kFull, Device_Allocate, .device = device, .size = size,
                               .heap = heap->heap)) {
    const auto last_byte = [&](uint64_t address) -> char& {
      return *reinterpret_cast<char*>(address + size - 1);
    };
    last_byte(own->address) = 'x';
    std::array<char, MW_MAX_TOKEN_SIZE> token{};
    const auto shared = ATTEMPT(kOk, Buffer_Share, .buffer = own->buffer, .token = token.data(),
                                .token_capacity = token.size());
    const auto opened =
        ATTEMPT(shared ? kOk : kInvalid, Device_OpenShared, .device = device, .token = token.data(),
                .token_size = shared ? shared->token_size : 0);
    OBSERVE(Buffer_Free, .buffer = own->buffer);
    if (opened) {
      EXPECT(OBSERVE(Heap_Stats, .heap = heap->heap).active_bytes >= size);
      OBSERVE(Device_Trim, .device = device);
      EXPECT(opened->size == size && last_byte(opened->address) == 'x');
      OBSERVE(Buffer_Free, .buffer = opened->buffer);
    }
    EXPECT(SoonHolds([&] { return OBSERVE(Heap_Stats, .heap = heap->heap).active_bytes == 0; }));
  }
  OBSERVE(Heap_Close, .heap = heap->heap);
}

}  // namespace memweir::stress

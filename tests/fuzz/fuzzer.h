#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tests/stress/expect.h"

namespace memweir::stress {

// Each fuzzer defines it.
void Fuzz(std::span<const uint8_t> input);

inline std::string_view AsText(std::span<const uint8_t> input) {
  return {reinterpret_cast<const char*>(input.data()), input.size()};
}

// A message about a user's text is short, and cannot steer a terminal.
inline void CheckMessage(std::string_view message) {
  EXPECT(!message.empty() && message.size() < 4096);
  for (const char character : message) {
    EXPECT(static_cast<unsigned char>(character) >= 0x20 && character != 0x7F);
  }
}

}  // namespace memweir::stress

// NOLINTNEXTLINE(misc-definitions-in-headers): a fuzzer is one file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  memweir::stress::Fuzz({data, size});
  return 0;
}

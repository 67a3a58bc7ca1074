#include "core/base/error.h"

namespace memweir {

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 300;
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string quoted = "'";
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    const bool continues_character = (byte & 0xC0U) == 0x80;
    if (i >= kLongest && (!continues_character || i > kLongest + 3)) {
      quoted += "...";
      break;
    }
    // U+0080 to U+009F are terminal controls too.
    const bool wide_control =
        byte == 0xC2 && i + 1 < text.size() && (static_cast<unsigned char>(text[i + 1]) >> 5U) == 4;
    if (wide_control) byte = static_cast<unsigned char>(text[++i]);
    if (wide_control || byte < 0x20 || byte == 0x7F) {
      quoted += {'\\', 'x', kHex[byte >> 4U], kHex[byte & 15U]};
    } else {
      quoted += text[i];
    }
  }
  return quoted + "'";
}

}  // namespace memweir

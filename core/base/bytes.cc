#include "core/base/bytes.h"

#include <array>
#include <charconv>
#include <optional>

#include "core/base/error.h"
#include "core/base/text.h"

namespace memweir {
namespace {

std::optional<Bytes> UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = std::string_view("kmgtpe").find(unit.front());
  const std::string_view suffix = unit.substr(1);
  const bool binary = suffix.empty() || suffix == "i" || suffix == "ib";
  if (power == std::string_view::npos || (!binary && suffix != "b")) return std::nullopt;
  Bytes bytes = 1;
  for (size_t i = 0; i <= power; ++i) bytes *= binary ? 1024 : 1000;
  return bytes;
}

}  // namespace

Bytes ParseBytes(std::string_view text) {
  const auto refuse = [&](const char* why) {
    return Error(Code::kInvalidArgument, Quote(text) + " is not a size: " + why);
  };
  const std::string lower = Lowercase(Strip(text));
  if (lower.starts_with('-')) throw refuse("it is negative");
  std::string_view number =
      std::string_view(lower).substr(0, lower.find_first_not_of("0123456789."));
  const std::optional<Bytes> unit = UnitBytes(Strip(std::string_view(lower).substr(number.size())));
  const std::string_view whole = TakeField(number, '.');
  const std::string_view fraction = number;
  if (!unit || (whole.empty() && fraction.empty()) ||
      fraction.find('.') != std::string_view::npos) {
    throw refuse("write a number with an optional unit, such as 4096, 64KiB or 1.5GiB");
  }
  if (*unit == 1 && fraction.find_first_not_of('0') != std::string_view::npos) {
    throw refuse("it is not a whole number of bytes");
  }

  WideBytes bytes = 0;
  for (const char digit : whole) {
    bytes = (bytes * 10) + (WideBytes{*unit} * static_cast<unsigned>(digit - '0'));
    if (bytes > UINT64_MAX) break;
  }
  WideBytes part = 0;
  for (size_t i = fraction.size(); i-- > 0;) {
    part = (part + (WideBytes{*unit} * static_cast<unsigned>(fraction[i] - '0'))) / 10;
  }
  if (bytes + part > UINT64_MAX) throw refuse("it overflows 64 bits");
  return static_cast<Bytes>(bytes + part);
}

std::string FormatBytes(Bytes bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  unsigned power = 1;
  while (power < 6 && (bytes >> (10 * (power + 1))) != 0) ++power;
  const auto hundredths =
      static_cast<uint64_t>((((WideBytes{bytes} * 200) >> (10 * power)) + 1) / 2);
  return std::to_string(hundredths / 100) + "." +
         std::to_string(100 + (hundredths % 100)).substr(1) + " " + "KMGTPE"[power - 1] + "iB";
}

std::string FormatAddress(Address address) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), address, 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

}  // namespace memweir

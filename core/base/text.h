#pragma once

#include <string>
#include <string_view>

// ASCII only: the host process's locale must not change how a setting reads.
namespace memweir {

inline std::string_view Strip(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

inline std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

// Removes and returns what stands before the first separator, or all if there is none.
inline std::string_view TakeField(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(field.size() < text.size() ? field.size() + 1 : field.size());
  return field;
}

}  // namespace memweir

// The system's Catch2, version 2 or 3, under one spelling.
#pragma once

#include <string>

#if MEMWEIR_CATCH_VERSION >= 3
#include <catch2/catch_test_macros.hpp>
#include <catch2/catch_tostring.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#else
#include <catch2/catch.hpp>
#endif

namespace memweir::test {

// A matcher for CHECK_THAT and CHECK_THROWS_WITH.
inline auto Mentions(const std::string& text) {
#if MEMWEIR_CATCH_VERSION >= 3
  return Catch::Matchers::ContainsSubstring(text, Catch::CaseSensitive::No);
#else
  return Catch::Matchers::Contains(text, Catch::CaseSensitive::No);
#endif
}

}  // namespace memweir::test

#pragma once

namespace memweir {

// [[unlikely]] means one time in ten to GCC. After a warm call's twenty checks it then takes the
// call itself for cold, and compiles it for size.
[[gnu::always_inline]] inline bool Rarely(bool condition) {
  return __builtin_expect_with_probability(static_cast<long>(condition), 0, 0.999) != 0;
}

}  // namespace memweir

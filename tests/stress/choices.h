#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

namespace memweir::stress {

// Decisions, from a seed or from a fuzzer's input. Zero is always the plainest answer.
class Choices {
 public:
  explicit Choices(uint64_t seed) : state_(seed), seeded_(true) {}
  explicit Choices(std::span<const uint8_t> input) : input_(input) {}

  [[nodiscard]] bool exhausted() const { return !seeded_ && input_.empty(); }

  uint64_t Below(uint64_t count) {
    if (seeded_) return SplitMix() % count;
    uint64_t value = 0;
    for (uint64_t range = count - 1; range != 0 && !input_.empty(); range >>= 8U) {
      value = (value << 8U) | input_.front();
      input_ = input_.subspan(1);
    }
    return value % count;
  }

  bool OneIn(uint64_t count) { return Below(count) == count - 1; }

  template <class T>
  T Of(std::initializer_list<T> options) {
    return options.begin()[Below(options.size())];
  }

  // Near a power of two, or near the end of the range: where arithmetic overflows.
  uint64_t Extreme() {
    const uint64_t base = OneIn(4) ? 0 : uint64_t{1} << (30 + Below(34));
    return base - Of<uint64_t>({0, 1, 255, 256, 4096, 1U << 21U});
  }

 private:
  uint64_t SplitMix() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31U);
  }

  std::span<const uint8_t> input_;
  uint64_t state_ = 0;
  bool seeded_ = false;
};

}  // namespace memweir::stress

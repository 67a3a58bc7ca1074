// Calls through the public C interface, with the argument struct filled in at the call.
#pragma once

#include <memweir/memweir.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

// MW_ARGS(Device_Trim, .device = d) is that function's argument struct, with its size set.
#define MW_ARGS(name, ...) \
  (MW_##name##_Args{.struct_size = MW_##name##_Args_STRUCT_SIZE, __VA_ARGS__})

// Makes a call that must succeed, and gives the struct with its outputs. It throws instead of
// asserting, because Catch2's assertions are for the main thread only.
#define MW_CALL(name, ...) \
  (::memweir::test::Call(MW_GetApi()->MW_##name, MW_ARGS(name, __VA_ARGS__)))

// Makes a call that may fail, and gives its Error.
#define MW_TRY(name, ...) (::memweir::test::Try(MW_GetApi()->MW_##name, MW_ARGS(name, __VA_ARGS__)))

namespace memweir::test {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// Owns what a call returned. For a success the code is OK and the message is empty.
class Error {
 public:
  explicit Error(MW_Error* error) : error_(error) {}

  [[nodiscard]] bool ok() const { return error_ == nullptr; }
  [[nodiscard]] MW_Error* get() const { return error_.get(); }
  [[nodiscard]] MW_Error_Code code() const;
  [[nodiscard]] std::string message() const;
  // Its pointers live as long as this object.
  [[nodiscard]] MW_Error_OutOfMemory_Args figures() const;

  MW_Error* Release() { return error_.release(); }

 private:
  struct Destroy {
    void operator()(MW_Error* error) const;
  };
  std::unique_ptr<MW_Error, Destroy> error_;
};

template <typename Args>
Error Try(MW_Error* (*function)(Args*), Args args) {
  return Error(function(&args));
}

template <typename Args>
Args Call(MW_Error* (*function)(Args*), Args args) {
  if (const Error error(function(&args)); !error.ok()) throw std::runtime_error(error.message());
  return args;
}

}  // namespace memweir::test

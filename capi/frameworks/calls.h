// Calls through the public table, which is all that the hooks know of the library.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "memweir/memweir.h"

#define MW_ARGS(name, ...) \
  (MW_##name##_Args{.struct_size = MW_##name##_Args_STRUCT_SIZE, __VA_ARGS__})

// Gives the struct with its outputs, or throws a CallFailed.
#define MW_CALL(name, ...) \
  (::memweir::frameworks::Call(MW_GetApi()->MW_##name, MW_ARGS(name, __VA_ARGS__)))

// Gives the error's code, which is OK for a success.
#define MW_TRY(name, ...) \
  (::memweir::frameworks::Try(MW_GetApi()->MW_##name, MW_ARGS(name, __VA_ARGS__)))

namespace memweir::frameworks {

class CallFailed : public std::runtime_error {
 public:
  CallFailed(MW_Error_Code code, const std::string& message)
      : std::runtime_error("Memweir: " + message), code_(code) {}

  [[nodiscard]] MW_Error_Code code() const { return code_; }

 private:
  MW_Error_Code code_;
};

struct DestroyError {
  void operator()(MW_Error* error) const noexcept {
    auto args = MW_ARGS(Error_Destroy, .error = error);
    MW_GetApi()->MW_Error_Destroy(&args);
  }
};
using OwnedError = std::unique_ptr<MW_Error, DestroyError>;

inline MW_Error_Code CodeOf(const OwnedError& error) noexcept {
  auto args = MW_ARGS(Error_GetCode, .error = error.get());
  MW_GetApi()->MW_Error_GetCode(&args);
  return args.code;
}

[[noreturn, gnu::cold]] inline void Throw(const OwnedError& error) {
  auto args = MW_ARGS(Error_Message, .error = error.get());
  MW_GetApi()->MW_Error_Message(&args);
  throw CallFailed(CodeOf(error), std::string(args.message, args.message_size));
}

template <class Args>
Args Call(MW_Error* (*function)(Args*), Args args) {
  if (const OwnedError error(function(&args)); error) Throw(error);
  return args;
}

template <class Args>
MW_Error_Code Try(MW_Error* (*function)(Args*), Args args) noexcept {
  const OwnedError error(function(&args));
  return error ? CodeOf(error) : MW_Error_Code_OK;
}

}  // namespace memweir::frameworks

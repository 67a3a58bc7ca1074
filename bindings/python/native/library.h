// Finds libmemweir, and turns its calling convention into values and exceptions.
#pragma once

#include <memweir/memweir.h>

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>

namespace memweir::python {

// Prefers a copy that the process has already loaded, so that everybody shares one pool. Throws
// std::runtime_error if there is no usable library.
void LoadLibrary(const std::string& bundled_path);

const MW_Api& Api();
const std::string& LibraryPath();

// An error of the library. It needs no GIL until it is translated.
class LibraryError : public std::exception {
 public:
  explicit LibraryError(MW_Error* owned);
  [[nodiscard]] const MW_Error* Get() const { return error_.get(); }
  [[nodiscard]] MW_Error_Code Code() const;
  [[nodiscard]] const char* what() const noexcept override;

 private:
  std::shared_ptr<MW_Error> error_;
};

// A mistake that only the binding can see. Python gets it as it gets the library's errors.
class BindingError : public std::runtime_error {
 public:
  BindingError(MW_Error_Code code, const std::string& message)
      : std::runtime_error(message), code_(code) {}
  [[nodiscard]] MW_Error_Code Code() const { return code_; }

 private:
  MW_Error_Code code_;
};

inline void Check(MW_Error* error) {
  if (error != nullptr) {
    throw LibraryError(error);
  }
}

// Says whether a call succeeded, and destroys its error if not.
bool Succeeded(MW_Error* error) noexcept;

template <typename Args>
Args Call(MW_Error* (*function)(Args*), Args args) {
  Check(function(&args));
  return args;
}

}  // namespace memweir::python

// The argument struct of a function, from designated initialisers.
#define MEMWEIR_ARGS(function, ...) \
  (function##_Args{.struct_size = function##_Args_STRUCT_SIZE, __VA_ARGS__})

// Gives the argument struct with its outputs filled in, or throws LibraryError.
#define MEMWEIR_CALL(function, ...) Call(Api().function, MEMWEIR_ARGS(function, __VA_ARGS__))

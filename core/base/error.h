#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace memweir {

// The numbers are PJRT's.
enum class Code : uint8_t {
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kOutOfRange = 11,
  kInternal = 13,
  kUnavailable = 14,
};

struct OutOfMemory;

// Whoever throws one has left every structure consistent.
class Error : public std::exception {
 public:
  Error(Code code, std::string message, std::shared_ptr<const OutOfMemory> out_of_memory = nullptr)
      : code_(code),
        message_(std::make_shared<const std::string>(std::move(message))),
        out_of_memory_(std::move(out_of_memory)) {}

  [[nodiscard]] const char* what() const noexcept override { return message_->c_str(); }
  [[nodiscard]] Code code() const { return code_; }
  [[nodiscard]] const OutOfMemory* out_of_memory() const { return out_of_memory_.get(); }

 private:
  Code code_;
  std::shared_ptr<const std::string> message_;  // Shared, so that a copy cannot throw.
  std::shared_ptr<const OutOfMemory> out_of_memory_;
};

// A user's text for a message: in quotes, cut short, with control characters escaped.
std::string Quote(std::string_view text);

}  // namespace memweir

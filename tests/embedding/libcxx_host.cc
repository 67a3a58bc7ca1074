// A host on LLVM's C++ runtime. The library is on another, and throws inside itself for each error.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>

#include "find_memweir.h"

#ifndef _LIBCPP_VERSION
#error "This must be built with libc++."
#endif

#define REQUIRE(condition) Require(condition, #condition)
#define CALL(name, ...) \
  Call(api->MW_##name, MW_##name##_Args{.struct_size = MW_##name##_Args_STRUCT_SIZE, __VA_ARGS__})

namespace {

const MW_Api* api;
thread_local int news_until_failure = -1;

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "false: %s\n", what);
  std::abort();
}

struct HostError : std::runtime_error {
  HostError(const char* message, MW_Error_Code code) : std::runtime_error(message), code(code) {}
  MW_Error_Code code;
};

template <class Args>
Args Call(MW_Error* (*function)(Args*), Args args) {
  MW_Error* error = function(&args);
  news_until_failure = -1;
  if (error == nullptr) return args;
  const HostError thrown(CALL(Error_Message, .error = error).message,
                         CALL(Error_GetCode, .error = error).code);
  CALL(Error_Destroy, .error = error);
  throw thrown;
}

bool FailsWith(MW_Error_Code code, const char* words, const auto& action) {
  try {
    action();
  } catch (const HostError& error) {
    return error.code == code && std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

void MeetErrors(MW_Device* device) {
  const int uncaught = std::uncaught_exceptions();
  REQUIRE(
      FailsWith(MW_Error_Code_NOT_FOUND, "nowhere", [] { CALL(Device_Open, .name = "nowhere"); }));
  REQUIRE(
      FailsWith(MW_Error_Code_INVALID_ARGUMENT, "lots", [] { CALL(Size_Parse, .text = "lots"); }));
  REQUIRE(FailsWith(MW_Error_Code_NOT_FOUND, "no such",
                    [&] { CALL(Device_MapFile, .device = device, .path = "no such file"); }));
  REQUIRE(FailsWith(MW_Error_Code_RESOURCE_EXHAUSTED, "budget",
                    [&] { CALL(Device_Allocate, .device = device, .size = 1 << 30); }));
  REQUIRE(std::uncaught_exceptions() == uncaught);
}

// It throws and catches with the library's frames below it.
bool HandleFailure(void* calls, const MW_Error* /*error*/, uint32_t /*retries*/) {
  *static_cast<int*>(calls) +=
      FailsWith(MW_Error_Code_INVALID_ARGUMENT, "some", [] { CALL(Size_Parse, .text = "some"); });
  return false;
}

void MeetErrorsAmidOwnExceptions(MW_Device* device) {
  struct MeetsErrorsAtItsEnd {
    MW_Device* device;
    ~MeetsErrorsAtItsEnd() { MeetErrors(device); }
  };
  try {
    try {
      const MeetsErrorsAtItsEnd unwound{device};
      throw std::out_of_range("the host's own");
    } catch (const std::logic_error&) {
      MeetErrors(device);
      throw;
    }
  } catch (const std::out_of_range& error) {
    REQUIRE(std::string(error.what()) == "the host's own");
  }
}

// The host's operator new throws the host's std::bad_alloc, through the library's frames.
[[maybe_unused]] void FailEachAllocation(MW_Device* device) {
  int failures = 0;
  while (FailsWith(MW_Error_Code_RESOURCE_EXHAUSTED, "", [&] {
    news_until_failure = failures;
    CALL(Account_Create, .device = device, .name = "a name that is too long to be kept inline");
  })) {
    ++failures;
  }
  REQUIRE(failures > 0);
  REQUIRE(FailsWith(MW_Error_Code_ALREADY_EXISTS, "inline", [&] {
    CALL(Account_Create, .device = device, .name = "a name that is too long to be kept inline");
  }));
}

}  // namespace

void* operator new(size_t size) {
  void* memory = news_until_failure >= 0 && news_until_failure-- == 0 ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  REQUIRE(argc == 2 && (api = load_api(argv[1])) != nullptr);
  const char* const settings[] = {"budget=16MiB", "idle_release_ms=1"};
  MW_Device* device =
      CALL(Device_Open, .name = "host", .settings = settings, .num_settings = 2).device;
  int handled = 0;
  CALL(Device_AddFailureHandler, .device = device, .handler = HandleFailure,
       .user_context = &handled);

  MeetErrors(device);
  MeetErrorsAmidOwnExceptions(device);
  std::thread(MeetErrorsAmidOwnExceptions, device).join();
  REQUIRE(handled == 5);
#ifndef NEW_IS_PRIVATE
  FailEachAllocation(device);
#endif
  CALL(Buffer_Free, .buffer = CALL(Device_Allocate, .device = device, .size = 1000).buffer);
  CALL(Device_Close, .device = device);
  std::puts("Every error arrived");
}

#include "tests/stress/caller.h"

#include <algorithm>
#include <atomic>
#include <string>

#include "tests/stress/faulty_backend.h"
#include "tests/support/first_sizes.h"

namespace memweir::stress {
namespace {

constexpr size_t kFirstFunction = offsetof(MW_Api, MW_Error_Destroy);
constinit std::array<std::atomic<bool>, (sizeof(MW_Api) - kFirstFunction) / sizeof(void*)> called{};

void NoteCalled(const void* entry) {
  const auto* first = reinterpret_cast<const void* const*>(&MW_GetApi()->MW_Error_Destroy);
  std::atomic<bool>& flag =
      called.at(static_cast<size_t>(static_cast<decltype(first)>(entry) - first));
  if (!flag.load(std::memory_order_relaxed)) flag = true;
}

template <class Args>
Args Read(MW_Error* (*const& function)(Args*), Args args) {
  EXPECT(function(&args) == nullptr);
  NoteCalled(static_cast<const void*>(&function));
  return args;
}

// The caller's struct, cut or padded to `size`. Nothing follows it, for AddressSanitizer to guard.
std::vector<unsigned char> Resized(const void* args, size_t own_size, size_t size) {
  std::vector<unsigned char> bytes(std::max(size, sizeof size), 0xA5);
  std::memcpy(bytes.data(), args, std::min(size, own_size));
  std::memcpy(bytes.data(), &size, sizeof size);
  return bytes;
}

}  // namespace

MW_Error_Code Examine(const MW_Error* error) {
  const MW_Api& api = *MW_GetApi();
  const auto text = Read(api.MW_Error_Message, MW_ARGS(Error_Message, .error = error));
  EXPECT(text.message_size != 0 && text.message_size == std::strlen(text.message));
  const auto oom = Read(api.MW_Error_OutOfMemory, MW_ARGS(Error_OutOfMemory, .error = error));
  EXPECT(oom.reserved_bytes == oom.live_bytes + oom.in_flight_bytes + oom.cached_bytes);
  EXPECT(std::max({oom.live_bytes, oom.in_flight_bytes, oom.cached_bytes}) <= oom.reserved_bytes);
  EXPECT(oom.device_total_bytes == oom.reserved_bytes - oom.wrapped_bytes - oom.overflow_bytes +
                                       oom.outside_bytes + oom.device_free_bytes);
  return Read(api.MW_Error_GetCode, MW_ARGS(Error_GetCode, .error = error)).code;
}

std::vector<size_t> FunctionsNeverCalled() {
  std::vector<size_t> places;
  for (size_t place = 0; place < called.size(); ++place) {
    if (!called.at(place)) places.push_back(place);
  }
  return places;
}

bool Caller::Run(const Function& function, Outcomes outcomes, void* args, size_t size) {
  if (!choices_.OneIn(32)) return Judge(function, outcomes, args);

  Judge(function, kInvalid,
        Resized(args, size, choices_.Below(test::LeastSize(function.name, size))).data());

  std::vector<unsigned char> longer = Resized(args, size, size + 1 + choices_.Below(64));
  const bool succeeded = Judge(function, outcomes, longer.data());
  EXPECT(std::all_of(longer.begin() + static_cast<ptrdiff_t>(size), longer.end(),
                     [](unsigned char byte) { return byte == 0xA5; }));
  std::memcpy(args, longer.data(), size);
  return succeeded;
}

bool Caller::Judge(const Function& function, Outcomes outcomes, void* args) {
  ++calls;
  const uint64_t refusals = heap::Refusals();
  const uint64_t failures = FaultyBackend::Failures();
  MW_Error* error = function.call(function.entry, args);
  if (heap::Refusals() != refusals) outcomes |= kFull;
  if (FaultyBackend::Failures() != failures) outcomes |= kFull | kFault;

  const MW_Error_Code code = error != nullptr ? Examine(error) : MW_Error_Code_OK;
  if ((outcomes >> code & 1U) == 0) {
    const std::string what = std::string(function.name) + " may give the code " +
                             std::to_string(code) + ": " + test::Error(error).message();
    Fail(__FILE__, __LINE__, what.c_str());
  }
  if (error == nullptr) {
    NoteCalled(function.entry);
    return true;
  }
  Read(MW_GetApi()->MW_Error_Destroy, MW_ARGS(Error_Destroy, .error = error));
  return false;
}

}  // namespace memweir::stress

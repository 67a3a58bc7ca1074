#include "core/os/process.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <utility>

#include "core/base/error.h"
#include "core/base/scope.h"

namespace memweir::os {

std::optional<std::string> Environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

uint64_t ProcessId() noexcept { return static_cast<uint64_t>(getpid()); }

uint64_t CoarseUnixMicroseconds() noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return static_cast<uint64_t>((now.tv_sec * 1'000'000) + (now.tv_nsec / 1000));
}

void FillRandomly(std::span<std::byte> bytes) {
  if (getentropy(bytes.data(), bytes.size()) != 0) {
    throw Error(Code::kUnavailable, "the system gives no random numbers");
  }
}

void OnFork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

AnyFunction LoadFunction(const char* library, const char* function, const char* what) {
  void* loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* symbol = loaded != nullptr ? dlsym(loaded, function) : nullptr;
  if (symbol != nullptr) return reinterpret_cast<AnyFunction>(symbol);
  const char* reason = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread.
  throw Error(Code::kUnavailable,
              std::string("cannot load ") + what + ": " + (reason != nullptr ? reason : library));
}

void StartThread(std::function<void()> body) {
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  const AtScopeEnd restore([&] { pthread_sigmask(SIG_SETMASK, &callers, nullptr); });
  std::thread([run = std::move(body)] {
    pthread_setname_np(pthread_self(), "memweir");
    run();
  }).detach();
}

void Sleep(std::chrono::milliseconds time) { std::this_thread::sleep_for(time); }

}  // namespace memweir::os

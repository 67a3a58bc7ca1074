#include "core/os/process.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "core/base/scope.h"

namespace memweir::os {

std::optional<std::string> Environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

void OnFork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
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

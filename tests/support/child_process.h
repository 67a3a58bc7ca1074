#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>

namespace memweir::test {

// Runs the body in a forked child. True if it returned true, with no crash, exception or hang.
[[nodiscard]] inline bool HoldsInChild(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(body() ? EXIT_SUCCESS : EXIT_FAILURE);
    } catch (...) {
      _exit(EXIT_FAILURE);
    }
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace memweir::test

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace memweir::os {

// Nothing if it is unset or empty.
std::optional<std::string> Environment(const std::string& name);

uint64_t ProcessId() noexcept;
// It moves in steps of 1 to 10 ms, and takes no system call.
uint64_t CoarseUnixMicroseconds() noexcept;

// Fills it with bytes that nobody can guess, or throws. It has 256 bytes at most.
void FillRandomly(std::span<std::byte> bytes);

// `before` runs ahead of each fork, and then one of the others on each side of it.
void OnFork(void (*before)(), void (*in_parent)(), void (*in_child)());

// A function of a shared library, which stays loaded. Throws with `what` and the system's reason.
using AnyFunction = void (*)();
AnyFunction LoadFunction(const char* library, const char* function, const char* what);

// A detached thread that takes none of the host process's signals.
void StartThread(std::function<void()> body);
void Sleep(std::chrono::milliseconds time);

}  // namespace memweir::os

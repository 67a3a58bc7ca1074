#pragma once

#include <functional>

#include "tests/stress/client.h"

namespace memweir::stress {

enum class Ending : uint8_t {
  kFreeThenClose,
  kCloseThenFree,
  kDestroy,
};

// Makes the library set up what it keeps for the whole process, so that the heap can be compared.
void Prime(const std::string& kind);

// One client opens a private device, lives on it and ends it. Nothing may be left on the heap.
void LiveOnce(const std::string& kind, const std::vector<std::string>& settings, Choices& choices,
              Outcomes opening, Ending ending, const std::function<void(Client&, Subject&)>& live);

}  // namespace memweir::stress

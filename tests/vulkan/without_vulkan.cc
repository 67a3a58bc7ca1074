// Runs where a part of Vulkan is missing; the argument is the word that must name that part.
// The library has to load, say what is missing, and serve its other devices.
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>

#include "tests/support/api.h"

namespace {

void Expect(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

std::string ListedReason() {
  std::string reason;
  MW_DeviceVisitor* visit = [](void* context, const MW_DeviceEntry* entry) {
    if (std::string(entry->name).starts_with("vulkan") && !entry->available) {
      *static_cast<std::string*>(context) = entry->reason;
    }
  };
  MW_CALL(Device_List, .visitor = visit, .user_context = &reason);
  return reason;
}

void Run(const std::string& missing) {
  const auto names_it = [&](const std::string& text) {
    return text.find(missing) != std::string::npos;
  };
  const std::string reason = ListedReason();
  Expect(names_it(reason), "the list's reason is: " + reason);

  const auto error = MW_TRY(Device_Open, .name = "vulkan:0");
  Expect(error.code() == MW_Error_Code_UNAVAILABLE && names_it(error.message()),
         "opening gave code " + std::to_string(error.code()) + ": " + error.message());

  MW_Device* host = MW_CALL(Device_Open, .name = "host").device;
  MW_Buffer* buffer = MW_CALL(Device_Allocate, .device = host, .size = 1).buffer;
  MW_CALL(Buffer_Free, .buffer = buffer);
  MW_CALL(Device_Close, .device = host);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    Expect(argc == 2, "usage: without_vulkan WORD");
    Run(argv[1]);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}

// Text from users. Its first line is a device's name, and each other a size, a setting, and the
// value of an environment variable.

#include <cmath>
#include <string>
#include <vector>

#include "core/base/text.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/api.h"

namespace memweir::stress {
namespace {

// The same reading in floating point.
long double Roughly(const std::string& size) {
  const std::string text = Lowercase(Strip(size));
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string_view unit = Strip(std::string_view(text).substr(digits));
  const size_t power = unit.empty() ? 0 : std::string_view("bkmgtpe").find(unit.front());
  const long double base = unit.size() == 2 && unit.back() == 'b' ? 1000 : 1024;
  return std::strtold(text.substr(0, digits).c_str(), nullptr) * std::pow(base, power);
}

void CheckSize(const std::string& text) {
  auto args = MW_ARGS(Size_Parse, .text = text.c_str());
  if (const test::Error error(MW_GetApi()->MW_Size_Parse(&args)); !error.ok()) {
    EXPECT(error.code() == MW_Error_Code_INVALID_ARGUMENT);
    CheckMessage(error.message());
    return;
  }
  const auto bytes = static_cast<long double>(args.bytes);
  EXPECT(std::abs(Roughly(text) - bytes) <= 1 + (bytes * 1e-15L));
  EXPECT(MW_CALL(Size_Parse, .text = std::to_string(args.bytes).c_str()).bytes == args.bytes);
}

// A device that opens must serve, or refuse with a reason.
void CheckOpening(const std::string& name, const std::vector<const char*>& settings,
                  bool is_private) {
  auto opening = MW_ARGS(Device_Open, .name = name.c_str(), .settings = settings.data(),
                         .num_settings = settings.size(), .is_private = is_private);
  if (const test::Error error(MW_GetApi()->MW_Device_Open(&opening)); !error.ok()) {
    EXPECT(error.code() != MW_Error_Code_INTERNAL);
    CheckMessage(error.message());
    return;
  }
  for (const uint64_t size : {uint64_t{1}, 3 * test::kMiB}) {
    auto request = MW_ARGS(Device_Allocate, .device = opening.device, .size = size);
    const MW_Error_Code code = test::Error(MW_GetApi()->MW_Device_Allocate(&request)).code();
    EXPECT(code == MW_Error_Code_OK || code == MW_Error_Code_RESOURCE_EXHAUSTED ||
           code == MW_Error_Code_OUT_OF_RANGE);
    const auto stats = MW_CALL(Device_Stats, .device = opening.device);
    EXPECT(stats.requested_bytes == (code == MW_Error_Code_OK ? size : 0));
    EXPECT(stats.reserved_bytes <= MW_CALL(Device_Info, .device = opening.device).budget_bytes);
    MW_CALL(Buffer_Free, .buffer = request.buffer);
  }
  MW_CALL(Device_Close, .device = opening.device);
}

// These would leave a sleeping thread, or a file of any name, behind each input.
bool HasLastingEffect(std::string_view line) {
  const std::string name = Lowercase(Strip(TakeField(line, '=')));
  return name == "idle_release_ms" || name == "record";
}

}  // namespace

void Fuzz(std::span<const uint8_t> input) {
  std::string_view text = AsText(input);
  text = TakeField(text, '\0');
  const std::string name(TakeField(text, '\n'));
  std::vector<std::string> lines;
  while (!text.empty()) {
    if (const std::string_view line = TakeField(text, '\n'); !HasLastingEffect(line))
      lines.emplace_back(line);
  }
  std::vector<const char*> settings;
  std::string last_value;
  for (const std::string& line : lines) {
    settings.push_back(line.c_str());
    last_value = line.substr(line.find('=') + 1);
    CheckSize(last_value);
  }
  CheckOpening(name, settings, true);

  setenv("MEMWEIR_BUDGET", last_value.c_str(), 1);
  CheckOpening(name, {}, false);
  unsetenv("MEMWEIR_BUDGET");
}

}  // namespace memweir::stress

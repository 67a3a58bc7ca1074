#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "core/base/bytes.h"

namespace memweir {

// A device's settings, each read into a number so that two spellings of one value are equal.
class Settings {
 public:
  enum Name : uint8_t {
    kBudget,
    kCapacity,
    kGranularity,
    kOutside,
    kMode,
    kHugePages,
    kParkTimeoutMs,
    kIdleReleaseMs,
    kTrackFailures,
    kMinBlockSize,
    kMaxBlockSize,
    kMaxBlockCount,
    kNearestMultiple,
    kPeerAccess,
  };

  // From "name=value" texts. Throws for a bad one, or one that this device does not have.
  static Settings Parse(std::string_view device, std::span<const char* const> texts);

  // Fills in what is not set from MEMWEIR_<DEVICE>_<NAME>, else from MEMWEIR_<NAME>.
  void AddEnvironment(std::string_view device);

  void Set(Name name, uint64_t value) { values_[name] = value; }
  [[nodiscard]] bool Has(Name name) const { return values_.contains(name); }
  [[nodiscard]] uint64_t operator[](Name name) const;  // Its default, if it is not set.

  // Throws if something set here differs from how the device is open.
  void RequireSameAs(const Settings& open, std::string_view device) const;

 private:
  std::map<Name, uint64_t> values_;
};

}  // namespace memweir

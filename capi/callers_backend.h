#pragma once

#include <memory>

#include "capi/entry.h"

namespace memweir::capi {

// The pool's provider over a caller's six callbacks. Throws if a required one is missing.
std::unique_ptr<Provider> MakeCallersProvider(const MW_Backend& backend);

}  // namespace memweir::capi

#pragma once

#include "core/share/token.h"

namespace memweir::share {

// Maps another process's buffer, and wraps it. Only the adoption's account and tag are read.
// `parking` may be null. The device's lock is held, and is dropped meanwhile.
Grant OpenShared(Device& device, const Token& token, Adoption adoption, const Parking* parking);

}  // namespace memweir::share

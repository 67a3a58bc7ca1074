#pragma once

#include <cstdint>

#include "tests/support/objects.h"

namespace memweir::test {

// Takes random steps on streams of every kind, and gives the number of requests that were served.
// Its work touches its buffers and lags, so the stand-in records any reuse that is not ordered.
// It throws on any error but a lack of memory. Several threads may run it on one device.
int RunWorkload(const Device& device, uint32_t seed, int steps, bool captures);

}  // namespace memweir::test

#pragma once

#include "core/share/token.h"

namespace memweir::share {

// Makes a token for a buffer. The first call of a process starts the one socket and the one thread
// that answer all other processes, and they last until it ends.
Token Share(Handle buffer, const ShareOptions& options);

}  // namespace memweir::share

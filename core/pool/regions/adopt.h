#pragma once

#include "core/os/file.h"
#include "core/pool/pool.h"

// Host memory that is not the pool's. Both may drop the lock.
namespace memweir {

// Where the device needs an import and its driver refuses, the key is 0. `owner` is taken on
// success only, and destroyed when the memory leaves.
Grant AdoptInPlace(Pool& pool, Adoption adoption, std::unique_ptr<Foreign>& owner);

// Into an ordinary buffer, with only a bounded part of the file resident at a time.
Grant UploadFile(Pool& pool, const Adoption& adoption, const os::MappedFile& file);

}  // namespace memweir

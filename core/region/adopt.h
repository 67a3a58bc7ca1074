#pragma once

#include "core/os/file.h"
#include "core/region/contents.h"

namespace memweir {

struct Adoption {
  Address address = 0;
  Bytes size = 0;
  bool read_only = false;
  bool host_accessible = false;
  bool may_upload = false;  // A copy would do as well, and better where the original is slow.
  bool imported = false;    // It is another process's memory.
  Key account = 0;
  const char* tag = nullptr;
};

// Makes buffers of memory that is not the pool's. Its methods may drop the lock.
class Adopter {
 public:
  Adopter(HeapContext& context, Heaps& heaps, References& references)
      : context_(context), heaps_(heaps), references_(references) {}

  // Where the device needs an import and its driver refuses, or an upload is better, the key is 0.
  // `owner` is taken on success only, and destroyed when the memory leaves.
  Grant AdoptInPlace(Adoption adoption, std::unique_ptr<Foreign>& owner);

  // Fills an ordinary buffer, with only a bounded part of the file resident at a time.
  Grant UploadFile(const Adoption& adoption, const os::MappedFile& file);

  // Makes the buffer, for memory that the device can use already. Both are taken on success only.
  Grant Wrap(const Adoption& adoption, std::unique_ptr<Foreign>& owner,
             std::unique_ptr<Import>& import);

 private:
  HeapContext& context_;
  Heaps& heaps_;
  References& references_;
};

}  // namespace memweir

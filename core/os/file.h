#pragma once

#include <optional>
#include <string>

#include "core/base/bytes.h"
#include "core/base/scope.h"

namespace memweir::os {

// The start of a small system file; empty if it cannot be read.
std::string ReadSmallFile(const std::string& path);

class MappedFile : Immovable {
 public:
  // Without a size it maps the rest of the file. Throws an error that names the file and the cause.
  MappedFile(const std::string& path, Bytes offset, std::optional<Bytes> size, bool copy_on_write);
  ~MappedFile();

  // 0 for an empty range.
  [[nodiscard]] Address address() const { return address_; }
  [[nodiscard]] Bytes size() const { return size_; }

  // Makes the pages that have been read non-resident again. None may have been written.
  void DropResident() const noexcept;
  // Some frameworks write to what they were told is read-only. From now on that only copies a page.
  void ForgiveWrites() const noexcept;

 private:
  Address address_ = 0;
  Bytes size_ = 0;
  Bytes lead_ = 0;  // From the page boundary, where the mapping starts, to the offset.
};

}  // namespace memweir::os

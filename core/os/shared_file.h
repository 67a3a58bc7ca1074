#pragma once

#include "core/base/bytes.h"
#include "core/os/descriptor.h"

namespace memweir::os {

// Memory that other processes can map: a sparse file with no name, in RAM. It is as long as any
// address space, so that each page can lie at the offset that equals its home address. Neighbouring
// pages are then neighbours in the file, and one mapping covers a buffer of any size.
class SharedFile : Immovable {
 public:
  // Throws an error that names the cause.
  SharedFile();
  ~SharedFile();

  // Maps a part of it in place of whatever is at the address.
  [[nodiscard]] bool Map(Address address, Extent part, bool huge_pages) const noexcept;
  [[nodiscard]] bool Write(Bytes offset, Extent memory) const noexcept;
  // Gives the memory back. In a forked child it does nothing, since the bytes are the parent's.
  [[nodiscard]] bool Discard(Extent part) const noexcept;
  [[nodiscard]] bool Duplicate(Descriptor& copy) const noexcept;

  // Maps a part of one that another process made, at the address or with 0 anywhere. It returns 0
  // if the system refuses, or if the file could end before the part does, which would fault.
  static Address MapReceived(const Descriptor& file, Address address, Extent part) noexcept;

 private:
  int file_ = -1;
  uint64_t process_;
};

}  // namespace memweir::os

#pragma once

#include <array>
#include <memory>

#include "core/os/descriptor.h"
#include "core/provider/provider.h"

namespace memweir {

// Two devices can share memory if these are equal.
struct MemoryIdentity {
  enum class Api : uint8_t { kHost = 1, kCuda, kVulkan };

  Api api = Api::kHost;
  std::array<uint8_t, 16> device{};
  std::array<uint8_t, 16> driver{};

  bool operator==(const MemoryIdentity&) const = default;
};

// What another process needs to know, besides a descriptor, to map one piece of memory.
struct PieceShape {
  Bytes offset = 0;  // This is within what the descriptor stands for.
  Bytes size = 0;
  uint32_t memory_type = 0;
  uint32_t has_device_address = 0;
};

// A page, a block, or a run of a shared file.
struct Piece {
  PieceShape shape;
  uint64_t handle = 0;
  std::shared_ptr<const os::SharedFile> file;
};

// The pieces under some bytes, which start `lead` bytes into the first.
struct Pieces {
  std::vector<Piece> list;
  Bytes lead = 0;
};

// Another process's pieces, end to end. Once all are added, its block's handle is their address.
struct SharedImport : Import {
  virtual Status Add(const PieceShape& piece, os::Descriptor& descriptor) noexcept = 0;
};

// The side of a back end that shares memory between processes. Calls come from any thread, with no
// pool lock held.
class Exporter : Immovable {
 public:
  virtual ~Exporter() = default;

  virtual Status Identify(MemoryIdentity& identity) noexcept = 0;
  virtual Status Export(const Piece& piece, os::Descriptor& descriptor) noexcept = 0;
  // The pieces will add up to `size`.
  virtual std::unique_ptr<SharedImport> BeginImport(Bytes size) = 0;
};

}  // namespace memweir

#include "core/backing/backing.h"

namespace memweir {

void Backing::SetResidence(Residence residence) noexcept {
  residence_ = residence;
  cache_.detour = true;  // The slow path ends this once nothing calls for it.
  context_.lock.NotifyChange();
}

void Backing::SetShareable(bool shareable, std::shared_ptr<const os::SharedFile> file) noexcept {
  shareable_ = shareable;
  file_ = std::move(file);
}

void Backing::MarkInherited() noexcept { inherited_ = cache_.detour = true; }

void Backing::AddReserved(Extent memory, bool overflow) noexcept {
  os::AssertLocked();
  BufferTable& buffers = context_.buffers;
  for (MemoryFigures* figures : {&figures_, static_cast<MemoryFigures*>(&buffers.counters)}) {
    figures->reserved.Add(memory.size);
    if (overflow) figures->overflow.Add(memory.size);
  }
  cache_.SetHeld(held());
  if (buffers.observer != nullptr) buffers.observer->Reserved(memory, overflow);
}

void Backing::SubtractReserved(Extent memory, bool overflow) noexcept {
  os::AssertLocked();
  BufferTable& buffers = context_.buffers;
  for (MemoryFigures* figures : {&figures_, static_cast<MemoryFigures*>(&buffers.counters)}) {
    figures->reserved.Subtract(memory.size);
    if (overflow) figures->overflow.Subtract(memory.size);
  }
  cache_.SetHeld(held());
  if (buffers.observer != nullptr) buffers.observer->Releasing(memory, overflow);
}

void Backing::AddUnreleasable(Bytes size, bool overflow) noexcept {
  BufferTable& buffers = context_.buffers;
  buffers.counters.unreleasable += size;
  for (MemoryFigures* figures : {&figures_, static_cast<MemoryFigures*>(&buffers.counters)}) {
    figures->reserved.Add(size);
    figures->active.Add(size);
    if (overflow) figures->overflow.Add(size);
  }
  if (buffers.observer != nullptr) buffers.observer->FailedToRelease(size);
}

}  // namespace memweir

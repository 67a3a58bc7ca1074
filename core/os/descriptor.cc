#include "core/os/descriptor.h"

#include <unistd.h>

#include <cerrno>

#include "core/os/uncancellable.h"

namespace memweir::os {
namespace {

constinit Descriptor* newest_descriptor = nullptr;

}  // namespace

void Descriptor::Link(int number) noexcept {
  if (number < 0) return;
  number_ = number;
  next_ = std::exchange(newest_descriptor, this);
  if (next_ != nullptr) next_->previous_ = this;
}

int Descriptor::Unlink() noexcept {
  (previous_ != nullptr ? previous_->next_ : newest_descriptor) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
  previous_ = next_ = nullptr;
  return std::exchange(number_, -1);
}

void Descriptor::Close() noexcept {
  if (number_ < 0) return;
  const Uncancellable uncancellable;
  const int earlier_error = errno;
  const std::scoped_lock lock(LeafMutex());
  close(Unlink());
  errno = earlier_error;
}

void Descriptor::Disown() noexcept {
  const std::scoped_lock lock(LeafMutex());
  if (number_ >= 0) Unlink();
}

void Descriptor::CloseAllInChild() noexcept {
  const Uncancellable uncancellable;
  while (newest_descriptor != nullptr) close(newest_descriptor->Unlink());
}

}  // namespace memweir::os

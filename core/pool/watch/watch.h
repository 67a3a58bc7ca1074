#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/pool/watch/checker.h"
#include "core/pool/watch/recorder.h"

namespace memweir {

// Where a recording goes. It is called with no lock held.
class RecordingSink : Immovable {
 public:
  virtual ~RecordingSink() = default;
  virtual void AfterFailure() noexcept = 0;
};

// It is called and destroyed with no lock held. Without a function it is only kept.
struct StackSource {
  std::function<StackText()> take;
  std::shared_ptr<void> context;
};

// All that follows a pool: its recorder, its checker, and the host program's AddressSanitizer. Once
// made it lasts as long as the pool, but is its watcher only while it has work.
class Watch final : public Watcher {
 public:
  explicit Watch(Pool& pool) : pool_(pool), placement_(pool.state().placement) {}

  static Watch& Of(Pool& pool);
  static Watch* Find(Pool& pool) { return static_cast<Watch*>(pool.watch().get()); }

  // For a pool that has no memory yet.
  static void StartChecks(Pool& pool, bool with_checker);
  [[nodiscard]] Checker* checker() { return checker_ ? &*checker_ : nullptr; }
  // The pool is about to be destroyed.
  void Finish() noexcept;

  // A running recording keeps its events, unless a different capacity is given; 0 gives none.
  void StartRecording(size_t capacity);
  void StopRecording() noexcept;
  static Snapshot TakeSnapshot(Pool& pool);
  std::shared_ptr<RecordingSink> sink;
  std::shared_ptr<const StackSource> stack_source;

  void NoteCaller() noexcept override;
  [[nodiscard]] bool notes_callers() const noexcept override {
    return stack_source && stack_source->take;
  }
  void Failed(const Error& error, Account* account, std::string_view tag) noexcept override;
  void Began(RangeId id) noexcept override;
  void Ended(RangeId id) noexcept override;
  void Deactivated(RangeId id) noexcept override;
  void EndedAndDeactivated(RangeId id) noexcept override;
  void Reserved(Extent memory) noexcept override;
  void Releasing(Extent memory) noexcept override;
  void FailedToRelease(Bytes size) noexcept override;
  void Leaving(Extent pages) noexcept override;
  void Arrived(Extent pages) noexcept override;

 private:
  void NoteStack() noexcept;
  // Without checks, a watcher has a recorder.
  bool TryOnlyRecord(RangeId id, Event::Kind kind) noexcept {
    return !checks_ && recorder_->TryAdd(id, kind);
  }
  void BeganInFull(RangeId id) noexcept;
  void FreedInFull(RangeId id) noexcept;

  Pool& pool_;
  const Placement& placement_;
  bool checks_ = false;  // Either of the next two is there.
  const os::AddressSanitizer* sanitizer_ = nullptr;
  std::optional<Checker> checker_;
  std::unique_ptr<Recorder> recorder_;
};

}  // namespace memweir

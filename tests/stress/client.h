#pragma once

#include <array>
#include <span>

#include "tests/stress/subject.h"

namespace memweir::stress {

// One thread's use of a device, through every function of the C interface. It knows what each call
// must give, and ends the process if one does not.
class Client : Immovable {
 public:
  Client(Subject& subject, Choices& choices)
      : caller(choices), subject_(subject), choices_(choices) {}

  static size_t ActionCount();
  void Act(size_t action);
  // Chosen as often as a program would, roughly.
  void ActAtRandom();
  // Untagged requests and frees by handle, back to back, some of them on another thread.
  void Bursts();
  // Arms a failure of the heap, or of the back end, for this thread's next few calls.
  void InjectFault();

  // Ends all that it has, and what it finds in the mailbox. The device may be closed.
  void Finish();
  // In place of Finish, for the only client.
  void DestroyDevice();

  Caller caller;

 private:
  struct Action {
    void (Client::*run)();
    unsigned weight;
  };
  static std::span<const Action> Actions();

  // The last few handles of one type that have ended.
  template <class Handle>
  struct Ended {
    void Add(Handle* handle) { handles.at(next++ % handles.size()) = handle; }
    Handle* Any(Choices& choices) const { return handles.at(choices.Below(handles.size())); }

    std::array<Handle*, 4> handles{};  // Null is refused like a stale one.
    size_t next = 0;
  };

  template <class T>
  T TakeAny(std::vector<T>& items) {
    std::swap(items[choices_.Below(items.size())], items.back());
    T item = std::move(items.back());
    items.pop_back();
    return item;
  }
  template <class T>
  T AnyOrNone(const std::vector<T>& items) {
    const size_t index = choices_.Below(items.size() + 1);
    return index != 0 ? items[index - 1] : T();
  }

  // client_buffers.cc
  void Allocate();
  void Free();
  void FreeReference(const Reference& reference);
  void Share();
  void Transfer();
  void Wrap();
  void Post();
  void PostNewest();
  uint64_t AnySize();
  const char* AnyTag();
  void Track(MW_Buffer* handle, Memory memory, std::shared_ptr<Timeline> stream);
  void Stamp(const Memory& memory) const;
  void Untrack(const Memory& memory, const std::vector<Work>& unfinished);
  void Count(const Memory& memory, bool live);
  void Collect();
  static void FreeSomething(void* context);

  // client_residency.cc
  void Resize();
  void SleepAndWake();

  // client_sharing.cc
  void HandOver();

  // client_objects.cc
  void CreateStream();
  void DestroyStream();
  void Submit();
  void Advance();
  void RecordUse();
  void CreateAccount();
  void UseAccount();
  void UseHeaps();
  void AddHook();
  void RemoveHook();
  void Measure();
  void RunProgram();
  void Load(MW_Executable* executable, size_t allocations);

  // client_moves.cc
  void Defragment();
  void RunPass(std::span<MW_Buffer* const> own);

  // client.cc
  void Manage();
  void ReadFigures();
  void Explain();
  void Record();
  void UseSharedDevice();
  void UseStaleHandles();
  void FinishWork();

  Subject& subject_;
  Choices& choices_;
  std::vector<Reference> references_;
  std::vector<std::shared_ptr<Timeline>> streams_;
  std::vector<std::shared_ptr<Timeline>> draining_;  // Destroyed, with work unfinished.
  std::vector<std::shared_ptr<Account>> accounts_;   // Parents first.
  std::vector<std::shared_ptr<Heap>> heaps_;
  std::vector<MW_Hook*> hooks_;
  MW_Measurement* measurement_ = nullptr;
  std::string tag_;
  bool has_recorded_ = false;

  Ended<MW_Buffer> ended_buffers_;
  Ended<MW_Stream> ended_streams_;
  Ended<MW_Account> ended_accounts_;
  Ended<MW_Heap> ended_heaps_;
  Ended<MW_Hook> ended_hooks_;
  Ended<MW_Measurement> ended_measurements_;
  Ended<MW_Executable> ended_executables_;
};

}  // namespace memweir::stress

#include "tests/stress/lifetime.h"

#include <utility>

namespace memweir::stress {
namespace {

void End(Client& client, Subject& subject, Ending ending) {
  if (ending == Ending::kDestroy) {
    client.DestroyDevice();
    return;
  }
  if (ending == Ending::kFreeThenClose) {
    client.Finish();
    subject.CheckEmpty();
  }
  Caller& caller = client.caller;
  MW_Device* device = std::exchange(subject.device, nullptr);
  EXPECT(ATTEMPT(kOk, Device_Close, .device = device));
  ATTEMPT(kInvalid, Device_Close, .device = device);
  client.Finish();
}

// The CUDA back end remembers its last streams, and a closed pool may last until the next opening.
int64_t SettledHeap(const std::string& kind) {
  if (kind.starts_with("cuda")) {
    MW_Device* device = OBSERVE(Device_Open, .name = kind.c_str(), .is_private = true).device;
    for (int turn = 0; turn < 2; ++turn) {
      OBSERVE(Stream_Destroy, .stream = OBSERVE(Stream_Create, .device = device).stream);
      OBSERVE(Device_Trim, .device = device);
    }
    OBSERVE(Device_Close, .device = device);
  }
  return heap::LiveBytes();
}

}  // namespace

void Prime(const std::string& kind) {
  Choices choices(0);
  Subject subject(kind, {"budget=256MiB"});
  Client client(subject, choices);
  subject.Open(client.caller, kOk);
  for (size_t step = 0; step < 8 * Client::ActionCount(); ++step) {
    client.Act(step % Client::ActionCount());
  }
  End(client, subject, Ending::kFreeThenClose);
}

void LiveOnce(const std::string& kind, const std::vector<std::string>& settings, Choices& choices,
              Outcomes opening, Ending ending, const std::function<void(Client&, Subject&)>& live) {
  const int64_t heap_before = SettledHeap(kind);
  {
    Subject subject(kind, settings);
    Client client(subject, choices);
    if (subject.Open(client.caller, opening)) {
      live(client, subject);
      End(client, subject, ending);
    }
    heap::Refuse(0, 0);
    FaultyBackend::FailNext(MW_Error_Code_OK);
    EXPECT(SoonHolds([&] { return SettledHeap(kind) == heap_before; }));
  }
}

}  // namespace memweir::stress

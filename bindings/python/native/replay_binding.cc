#include <memory>
#include <utility>
#include <vector>

#include "bind.h"
#include "handles.h"
#include "interpreter.h"
#include "replay.h"

namespace memweir::python {
namespace {

// `events` gives (is_free, slot, size, stream) for each event.
std::unique_ptr<Replay> MakeReplay(const DeviceHandle& device, const py::iterable& events,
                                   py::handle lag, bool verify) {
  constexpr uint32_t kStreamMask = (1U << 31) - 1;
  std::vector<ReplayEvent> packed;
  for (const py::handle item : events) {
    const auto [is_free, slot, size, stream] =
        item.cast<std::tuple<bool, uint32_t, uint64_t, uint32_t>>();
    packed.push_back({size, slot, stream & kStreamMask, is_free ? 1U : 0U});
  }
  return std::make_unique<Replay>(device.Get(), std::move(packed),
                                  ReplayOptions{ToCount(lag, "the lag"), verify});
}

void RunSome(Replay& replay) {
  const WithoutGil unlocked;
  replay.RunSome();
}

int64_t FinishPass(Replay& replay) {
  const WithoutGil unlocked;
  return replay.FinishPass().count();
}

py::object FirstFailure(const Replay& replay) {
  const auto& failure = replay.FirstFailure();
  if (!failure) {
    return py::none();
  }
  return py::make_tuple(failure->event, OutOfMemoryFields(failure->error.Get()));
}

}  // namespace

void BindReplay(py::module_& module) {
  py::class_<Replay>(module, "Replay")
      .def(py::init(&MakeReplay))
      .def("run_some", &RunSome)
      .def("finish_pass", &FinishPass)
      .def("first_failure", &FirstFailure)
      .def("position", &Replay::Position)
      .def("verified_bytes", &Replay::VerifiedBytes);
}

}  // namespace memweir::python

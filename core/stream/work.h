#pragma once

#include <algorithm>
#include <map>

#include "core/stream/streams.h"

namespace memweir {

// The work that some streams had been given at one moment.
class Work {
 public:
  // Adds all that a stream, which may be null, has been given so far.
  void Add(Stream* stream) {
    if (stream == nullptr || stream->idle()) return;
    stream->Want(stream->submitted);
    points_[stream->key] = stream->submitted;
  }

  // Asks each stream about its part, which drops the lock. The first time, a driver's stream gets
  // an event, so the work that it is given afterwards is not waited for.
  void Ask(Streams& streams, std::chrono::nanoseconds timeout) const noexcept {
    for (const auto& [key, point] : points_) {
      if (!streams.Reached(key, point)) streams.AskAbout(*streams.Find(key), point, timeout);
    }
  }

  // Returns a stream that has yet to finish its part, or null.
  [[nodiscard]] Stream* Unfinished(const Streams& streams) const {
    const auto behind = std::ranges::find_if(
        points_, [&](const auto& part) { return !streams.Reached(part.first, part.second); });
    return behind != points_.end() ? streams.Find(behind->first) : nullptr;
  }
  [[nodiscard]] bool HasFinished(const Streams& streams) const {
    return Unfinished(streams) == nullptr;
  }

 private:
  std::map<Key, uint64_t> points_;
};

}  // namespace memweir

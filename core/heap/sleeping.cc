#include "core/heap/sleeping.h"

#include "core/backing/active_buffers.h"
#include "core/backing/pages/sleep.h"
#include "core/heap/slow_path.h"
#include "core/stream/work.h"

namespace memweir {
namespace {

// Has a heap to itself for its lifetime: other calls may only free that heap's buffers.
class Transition : Immovable {
 public:
  Transition(HeapContext& context, Heaps& heaps, Key key, const Parking* parking, const char* verb)
      : context_(context),
        heap_(heaps.Open(key)),
        verb_(verb),
        parker_(&context.lock, parking,
                context.native_streams.driver() == nullptr
                    ? context.config.park_timeout
                    : std::max<os::Clock::duration>(context.config.park_timeout, kLongestGpuWait)) {
    heap_.RequireUsable();
    if (heap_.backing().sleep() == nullptr) {
      throw Refusal("its addresses cannot stay without virtual memory (mode=pages)");
    }
    if (heap_.cache().heap() == 0)
      throw Refusal("the default heap is always awake; create another");
    if (context.lock.this_thread_in_memory_call()) throw Refusal("a log sink may not do that");
    if (heap_.torn_by_fork) throw Refusal("the process forked while it fell asleep or woke");
    WaitUntil([&] { return heap_.backing().residence() != Residence::kChanging; });
    (void)heaps.Open(key);  // It may have been closed meanwhile.
    heap_.backing().SetResidence(Residence::kChanging);
  }
  ~Transition() {
    heap_.torn_by_fork = false;  // The fork came from a callback of this call.
    heap_.backing().SetResidence(sleep().asleep() ? Residence::kAsleep : Residence::kAwake);
  }

  [[nodiscard]] Sleep& sleep() const { return *heap_.backing().sleep(); }

  [[nodiscard]] Error Refusal(const std::string& why, Code code = Code::kFailedPrecondition) const {
    return {code, "the heap " + Quote(heap_.name) + " cannot " + verb_ + ": " + why};
  }

  void RefuseDuringCapture() const {
    context_.native_streams.LookForCaptures();
    if (context_.native_streams.capturing())
      throw Refusal(
          "a graph capture is under way, or one on a raw stream was not announced and has not been "
          "seen to end");
  }

  void RefuseIfShared() const {
    BufferTable& buffers = context_.buffers;
    const auto refuse_if_here = [&](RangeId root, const char* why) {
      if (buffers.placement[root].origin.heap == heap_.cache().heap()) throw Refusal(why);
    };
    for (const auto& [root, leases] : buffers.lent) {
      refuse_if_here(root,
                     "it has exports: another process holds, or may yet open, one of its buffers");
    }
    // PyTorch's tokens last as long as their tensors, so in other heaps they only fail meanwhile.
    if (!heap_.backing().shareable()) return;
    buffers.ForEachLive([&](RangeId id) {
      const Extras* extras = buffers.FindExtras(id);
      if (extras == nullptr || !extras->offer) return;
      refuse_if_here(extras->owner != 0 ? extras->owner : id,
                     "it has exports: one of its buffers was shared, and is not freed yet");
    });
  }

  void WaitForWork() {
    Streams& streams = context_.streams;
    const Work work = WorkOnHeap();
    // Each stream is asked once even if the caller allows no time.
    streams.PollAll();
    while (Stream* behind = work.Unfinished(streams)) {
      const PinnedStream pinned(streams, behind);
      const Status health = [&] {
        const Unlocked unlocked(context_.lock);
        return context_.provider.Sample(0, 0).health;
      }();
      if (!health.ok()) throw DriverError(health);
      RefuseDuringCapture();
      const bool waited = parker_.Park([&](os::Clock::time_point until) {
        if (behind->worth_asking()) {
          streams.WaitForStream(*behind, 0, until);
        } else if (work.Unfinished(streams) == behind) {
          context_.lock.WaitForChange(until);
        }
      });
      if (!waited) throw Refusal("its work did not finish in time", Code::kDeadlineExceeded);
    }
  }

  // Waits for calls that began earlier, and gives back or forgets the pages that hold nothing.
  void Settle() {
    WaitUntil([&] { return heap_.copies == 0 && !context_.lock.others_in_memory_call(); });
    heap_.backing().ReleaseLeftovers();
    heap_.cache().Retire();
    heap_.backing().Trim(0, Overshoot::kAllowed);
  }

 private:
  // The end of a copy is not announced, so this looks again in short turns.
  template <class Condition>
  void WaitUntil(const Condition& holds) {
    // Those calls end by themselves, unless this one has come from a callback of theirs.
    const os::Clock::time_point deadline = os::Clock::now() + kLongestGpuWait;
    while (!holds()) {
      if (os::Clock::now() >= deadline)
        throw Refusal("another call is using it", Code::kDeadlineExceeded);
      context_.lock.WaitForChange(os::Clock::now() + std::chrono::milliseconds(1));
    }
  }

  [[nodiscard]] Work WorkOnHeap() const {
    Work work;
    // A graph's capture never finishes. Its launches are on streams that only AllWork covers.
    const auto add = [&](Stream* stream) {
      if (stream != nullptr && !stream->held_by_graph()) work.Add(stream);
    };
    if (context_.native_streams.driver() != nullptr) add(&context_.native_streams.AllWork());
    const HeapId heap = heap_.cache().heap();
    for (const RangeId id : BuffersOfHeap(context_, heap)) {
      context_.buffers.ForEachStreamOf(id, context_.streams, [&](Stream& user) { add(&user); });
    }
    context_.streams.ForEach([&](Stream& stream) {
      const bool awaited = std::ranges::any_of(stream.waits, [&](const Stream::Wait& wait) {
        return context_.buffers.placement[wait.range].origin.heap == heap;
      });
      const StreamCache* cache = heap_.cache().Of(stream);
      if (awaited || (cache != nullptr && cache->in_use())) add(&stream);
    });
    return work;
  }

  HeapContext& context_;
  Heap& heap_;
  const char* verb_;
  Parker parker_;
};

}  // namespace

void PutToSleep(HeapContext& context, Heaps& heaps, Key key, bool keep, const Parking* parking) {
  Transition transition(context, heaps, key, parking, "sleep");
  Sleep& sleep = transition.sleep();
  if (sleep.asleep() && heaps.Open(key).figures().cached() == 0) return;
  transition.RefuseIfShared();
  transition.RefuseDuringCapture();
  if (!sleep.asleep()) transition.WaitForWork();
  transition.Settle();
  const ReleasePermit permit(context.native_streams);
  if (!permit.granted()) throw transition.Refusal("a graph capture is under way");
  Status status;
  try {
    status = sleep.Evict(keep);
  } catch (const Error& error) {
    throw transition.Refusal(error.what(), error.code());
  }
  if (status.ok()) return;
  throw Error(Code::kInternal, "the heap is asleep, but the driver would not take all its pages: " +
                                   std::string(status.why));
}

void Wake(HeapContext& context, Heaps& heaps, Key key, Request request) {
  if (heaps.Open(key).backing().residence() == Residence::kAwake) return;
  Transition transition(context, heaps, key, request.parking, "wake");
  Sleep& sleep = transition.sleep();
  if (!sleep.asleep()) return;
  context.streams.PollAll(Poll::kBriefWait);
  transition.RefuseDuringCapture();
  transition.Settle();
  request.size = sleep.Lacking();
  const Fit fit{.size = request.size, .alignment = kQuantum};
  SlowPath(context, heaps, key, request, {}, fit, SlowPath::Goal::kPages)
      .Fill({.lacking = [&] { return sleep.Lacking(); },
             .fill = [&](const Need&) { return sleep.Restore(); },
             .is_done = [&] { return !sleep.asleep(); }});
}

}  // namespace memweir

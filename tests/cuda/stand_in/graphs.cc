// Stream capture, graphs and user objects.
#include <algorithm>
#include <utility>

#include "tests/cuda/stand_in/driver.h"

namespace stand_in {
namespace {

template <typename Predicate>
void ForbidWhere(const Predicate& forbids, CUresult error) {
  bool allowed = true;
  for (const auto& capture : State().captures) {
    if (!forbids(*capture)) continue;
    capture->invalidated = true;
    allowed = false;
  }
  Require(allowed, "invalidates a capture", error);
}

bool DependsImplicitly(const Stream& stream, const Capture& capture) {
  return stream.legacy && std::ranges::any_of(capture.streams, [&](const Stream* member) {
           return member->blocking && member->device == stream.device;
         });
}

void Join(Stream& stream, const std::shared_ptr<Capture>& capture) {
  stream.capture = capture;
  stream.captured.clear();
  capture->streams.push_back(&stream);
}

CUresult Inquire(const char* function, CUstream handle, CUstreamCaptureStatus* status,
                 cuuint64_t* id = nullptr, CUgraph* graph = nullptr) {
  return Enter(function, [&] {
    const Stream& stream = StreamOf(handle);
    for (const auto& capture : State().captures) {
      if (DependsImplicitly(stream, *capture)) Refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    if (!stream.capture) {
      *status = CU_STREAM_CAPTURE_STATUS_NONE;
    } else if (stream.capture->invalidated) {
      *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    } else {
      *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
      if (id != nullptr) *id = stream.capture->id;
      if (graph != nullptr) *graph = stream.capture->graph;
    }
  });
}

// The node with this index comes before the stream's next.
bool Precedes(const Capture& capture, size_t index, const Stream& stream) {
  const auto last = stream.captured.find(capture.nodes[index].stream_id);
  return last != stream.captured.end() && last->second >= index;
}

// A user object's handle is the caller's only while it holds references.
void DropReferences(CUuserObject handle, unsigned count) {
  unsigned& references = State().user_objects[handle]->callers_references;
  Require(count > 0 && count <= references, "the caller has no such references");
  references -= count;
  if (references == 0) State().user_objects.End(handle);
}

}  // namespace

void ForbidUnsafeCall() {
  const Thread& thread = ThisThread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  ForbidWhere(
      [&](const Capture& capture) {
        if (capture.thread == thread.id) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
               thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void ForbidInCapture(const std::shared_ptr<Capture>& capture, CUresult error) {
  if (!capture) return;
  capture->invalidated = true;
  Require(false, capture->ended ? "the event was recorded in a capture" : "invalidates a capture",
          error);
}

void ForbidWhileContextCaptures(CUdevice device) {
  ForbidWhere(
      [&](const Capture& capture) {
        return std::ranges::count(capture.streams, device, &Stream::device) > 0;
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void ForbidImplicitDependency(const Stream& stream) {
  ForbidWhere([&](const Capture& capture) { return DependsImplicitly(stream, capture); },
              CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void AddNode(Stream& stream, const Operation& operation) {
  Capture& capture = *stream.capture;
  if (capture.invalidated) Refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  // A graph runs later, so only its launch must follow a stream-ordered allocation.
  Clock everything;
  for (const auto& [id, queue] : State().unfinished) everything[id] = UINT64_MAX;
  Node node{operation, stream.id, ExtentsOf(operation, stream.device, everything)};
  for (size_t i = 0; i < capture.nodes.size(); ++i) {
    if (!Precedes(capture, i, stream) && Conflict(node.extents, capture.nodes[i].extents)) {
      RecordViolation("two branches of a graph are not ordered, and use the same bytes");
    }
  }
  stream.captured[stream.id] = capture.nodes.size();
  capture.nodes.push_back(std::move(node));
  State().graphs[capture.graph]->operations.push_back(operation);
}

void WaitInCapture(Stream& stream, const Event& event, unsigned flags) {
  if (!event.capture) {
    if (flags == CU_EVENT_WAIT_EXTERNAL) return;
    ForbidInCapture(stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  if (event.capture->ended) ForbidInCapture(event.capture, CUDA_ERROR_CAPTURED_EVENT);
  if (stream.legacy) ForbidInCapture(event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) Join(stream, event.capture);
  if (stream.capture != event.capture) {
    stream.capture->invalidated = true;
    ForbidInCapture(event.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  Merge(stream.captured, event.clock);
}

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Enter(__func__, [&] { std::swap(*mode, ThisThread().capture_mode); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return Inquire(__func__, stream, status);
}

// The stand-in has no handles for nodes, so a stream never has dependencies to show.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  if (nodes != nullptr) *nodes = nullptr;
  if (count != nullptr) *count = 0;
  return Inquire(__func__, stream, status, id, graph);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** nodes,
                                   const CUgraphEdgeData** edges, size_t* count) {
  if (edges != nullptr) *edges = nullptr;
  return cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count);
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return Enter(__func__, [&] {
    Stream& stream = StreamOf(handle);
    Require(!stream.legacy, "the legacy stream cannot", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    Require(!stream.capture, "the stream is capturing already", CUDA_ERROR_ILLEGAL_STATE);
    State().captures.push_back(
        std::make_shared<Capture>(Capture{.id = ++State().last_id,
                                          .thread = ThisThread().id,
                                          .mode = mode,
                                          .graph = State().graphs.Add(std::make_shared<Graph>())}));
    Join(stream, State().captures.back());
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return Enter(__func__, Kind::kRunsCallbacks, [&] {
    const Stream& stream = StreamOf(handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    Require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
    Require(capture->streams.front() == &stream, "another stream began the capture",
            CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    Require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == ThisThread().id,
            "another thread began the capture", CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    bool joined = true;
    for (size_t i = 0; i < capture->nodes.size(); ++i) joined &= Precedes(*capture, i, stream);
    for (Stream* member : capture->streams) member->capture = nullptr;
    capture->nodes.clear();
    capture->ended = true;
    std::erase(State().captures, capture);

    *graph = joined && !capture->invalidated ? capture->graph : nullptr;
    if (*graph == nullptr) State().graphs.End(capture->graph);
    if (capture->invalidated) Refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    Require(joined, "a forked stream was not joined", CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return Enter(__func__, [&] {
    *executable = State().executables.Add(std::make_shared<Graph>(*State().graphs[graph]));
  });
}

// The nodes run in the order of their capture, at whatever lies behind their addresses by now.
CUresult cuGraphLaunch(CUgraphExec handle, CUstream launching) {
  return Enter(__func__, [&] {
    const std::shared_ptr<Graph> executable = State().executables[handle];
    Stream& stream = StreamOf(launching);
    ForbidInCapture(stream.capture);
    Follow(stream.clock, executable->launches);
    for (const Operation& operation : executable->operations) Submit(stream, operation);
    Submit(stream, {}, executable);
    executable->launches = stream.clock;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return Enter(__func__, Kind::kRunsCallbacks, [&] { State().graphs.End(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return Enter(__func__, Kind::kRunsCallbacks, [&] { State().executables.End(executable); });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* pointer, CUhostFn destroy,
                            unsigned references, unsigned flags) {
  return Enter(__func__, [&] {
    Require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "NO_DESTRUCTOR_SYNC is required");
    Require(destroy != nullptr && references > 0, "it needs a destructor and a reference");
    *handle = State().user_objects.Add(std::make_shared<UserObject>(destroy, pointer));
    State().user_objects[*handle]->callers_references = references;
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return Enter(__func__, [&] { DropReferences(handle, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count,
                                 unsigned flags) {
  return Enter(__func__, [&] {
    Require(count > 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE, "a bad count or flags");
    State().graphs[graph]->keeps.push_back(State().user_objects[handle]);
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) DropReferences(handle, count);
  });
}

}  // extern "C"
}  // namespace stand_in

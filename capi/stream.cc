#include <memory>

#include "capi/entry.h"

namespace memweir::capi {
namespace {

class CallersSource final : public StreamSource {
 public:
  explicit CallersSource(const MW_Stream_Create_Args& args)
      : wait_(args.wait), user_(args.user_context, args.release) {}

  [[nodiscard]] bool can_wait() const noexcept override { return wait_ != nullptr; }
  uint64_t Wait(uint64_t point, std::chrono::nanoseconds timeout) noexcept override {
    return wait_(user_.get(), point, static_cast<uint64_t>(timeout.count()));
  }

  UserContext& user() { return user_; }

 private:
  MW_StreamWaitCallback* wait_;
  UserContext user_;
};

}  // namespace

void Stream_Create(MW_Stream_Create_Args& args) {
  auto callers = std::make_unique<CallersSource>(args);
  UserContext& user = callers->user();
  std::unique_ptr<StreamSource> source = std::move(callers);

  const Access pool(Unwrap(args.device), Access::kDevice);
  args.stream = Wrap<MW_Stream>(pool.HandleFor(pool->CreateStream(source)));
  user.Take();
}

void Stream_Destroy(MW_Stream_Destroy_Args& args) {
  const Handle stream = Unwrap(args.stream);
  Access(stream, Access::kStream)->DestroyStream(KeyOf(stream), args.work_finished);
}

void Stream_Submit(MW_Stream_Submit_Args& args) {
  const Handle stream = Unwrap(args.stream);
  args.submitted = Access(stream, Access::kStream)->Submit(KeyOf(stream), args.point);
}

void Stream_Advance(MW_Stream_Advance_Args& args) {
  const Handle stream = Unwrap(args.stream);
  Access(stream, Access::kStream)->Advance(KeyOf(stream), args.point);
}

void Stream_Query(MW_Stream_Query_Args& args) {
  const Handle stream = Unwrap(args.stream);
  const Pool::Progress progress = Access(stream, Access::kStream)->Query(KeyOf(stream));
  args.submitted = progress.submitted;
  args.completed = progress.completed;
}

}  // namespace memweir::capi

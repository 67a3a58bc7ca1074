#include "core/plan/program.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/plan/sorting.h"

namespace memweir::plan {
namespace {

std::string Interval(Time lower, Time upper) {
  return "[" + std::to_string(lower) + ", " + std::to_string(upper) + ")";
}

std::string BadInterval(const char* what, Time lower, Time upper) {
  return std::string(lower == upper ? "has an empty " : "has a reversed ") + what + ", " +
         Interval(lower, upper);
}

}  // namespace

std::string Label(std::string_view name, size_t index) {
  return "buffer " + (name.empty() ? std::to_string(index) : Quote(name));
}

Program::Program(size_t buffers, Bytes code, Bytes host_code)
    : expected_(buffers),
      code_(code),
      host_code_(host_code),
      total_(SaturatingAdd(code, host_code)) {
  if (buffers > kMostBuffers) {
    throw Error(Code::kOutOfRange, "a program can have " + std::to_string(kMostBuffers) +
                                       " buffers at most, not " + std::to_string(buffers));
  }
  if (total_ > kLargestSize) {
    throw Error(Code::kInvalidArgument, "the size of the code overflows the limit of 2^62 bytes");
  }
  buffers_.reserve(buffers);
}

std::string Program::Label(Index index) const { return plan::Label(buffers_[index].name, index); }

void Program::Refuse(Index index, const std::string& why) const {
  throw Error(Code::kInvalidArgument, Label(index) + " " + why);
}

void Program::Add(Buffer buffer, std::span<const Use> gaps, std::optional<Bytes> pin,
                  std::optional<size_t> donor) {
  const Index index = size();
  buffer.alignment = std::max<Bytes>(buffer.alignment, 1);
  buffer.pin = pin.value_or(kUnpinned);
  buffer.partner = donor ? static_cast<Index>(*donor) : kNone;
  buffers_.push_back(buffer);

  if (buffer.size > INT64_MAX) {
    Refuse(index, "has a size that is negative or overflows: " +
                      std::to_string(static_cast<int64_t>(buffer.size)));
  }
  // Any plan ends below the highest pin plus all sizes and paddings, and so below this sum.
  for (const Bytes term : {buffer.size, buffer.alignment - 1, pin.value_or(0)}) {
    total_ = SaturatingAdd(total_, term);
  }
  if (total_ > kLargestSize) {
    Refuse(index, "makes the sum of sizes, alignments and offsets overflow its limit, 2^62 bytes");
  }
  if (buffer.kind != Kind::kTemporary && (pin || !gaps.empty())) {
    Refuse(index, "is not a temporary, so it can have neither gaps nor an offset");
  }
  if (pin && *pin % buffer.alignment != 0) {
    Refuse(index, "is pinned at " + std::to_string(*pin) +
                      ", which is no multiple of its alignment, " +
                      std::to_string(buffer.alignment));
  }
  if (donor && buffer.kind != Kind::kOutput) Refuse(index, "has a donor, but is not an output");
  if (donor && *donor >= expected_) {
    Refuse(index, "has the donor " + std::to_string(*donor) + ", but there is no such buffer");
  }
  SetLifetime(index);
  if (!gaps.empty()) AddGaps(index, gaps);
}

void Program::SetLifetime(Index index) {
  Buffer& buffer = buffers_[index];
  if (buffer.kind != Kind::kTemporary && buffer.lower == 0 && buffer.upper == 0) {
    buffer.lower = kBeginning;
    buffer.upper = kEnd;
  }
  if (buffer.kind == Kind::kOutput && buffer.upper == 0) buffer.upper = kEnd;
  if (buffer.lower >= buffer.upper) {
    Refuse(index, BadInterval("lifetime", buffer.lower, buffer.upper));
  }
  if (buffer.kind == Kind::kArgument || buffer.kind == Kind::kConstant) buffer.lower = kBeginning;
  if (buffer.kind == Kind::kOutput || buffer.kind == Kind::kConstant) buffer.upper = kEnd;
}

void Program::AddGaps(Index index, std::span<const Use> gaps) {
  Buffer& buffer = buffers_[index];
  buffer.first_gap = static_cast<Index>(gaps_.size());
  buffer.gap_count = static_cast<Index>(gaps.size());
  std::vector<uint64_t> starts;
  starts.reserve(gaps.size());
  for (const Use& gap : gaps) starts.push_back(TimeKey(gap.lower));
  Time reached = buffer.lower;
  for (const Index next : Ascending(starts)) {
    const Use& gap = gaps[next];
    const auto refuse = [&](const char* why) {
      Refuse(index, "has a gap, " + Interval(gap.lower, gap.upper) + ", " + why);
    };
    if (gap.lower >= gap.upper) Refuse(index, BadInterval("gap", gap.lower, gap.upper));
    if (gap.lower < buffer.lower || gap.upper > buffer.upper) refuse("outside its lifetime");
    if (gap.lower < reached) refuse("that overlaps another");
    if (SaturatingAdd(gap.offset, gap.size) > buffer.size)
      refuse("that keeps bytes beyond its end");
    reached = gap.upper;
    gaps_.push_back(gap);
  }
}

void Program::Finish() {
  RequireUniqueNames();
  for (Index index = 0; index < size(); ++index) {
    if (buffers_[index].kind == Kind::kOutput && buffers_[index].partner != kNone) Donate(index);
  }
  for (Buffer& buffer : buffers_) {
    if (buffer.kind == Kind::kArgument && buffer.partner == kNone) buffer.upper = kEnd;
  }
}

void Program::Donate(Index output) {
  const Buffer& heir = buffers_[output];
  Buffer& donor = buffers_[heir.partner];
  const auto refuse = [&](const std::string& why) {
    Refuse(output, "cannot take over " + Label(heir.partner) + ": " + why);
  };
  if (donor.kind != Kind::kArgument) refuse("that is not an argument");
  if (donor.partner != kNone) refuse("that is already donated to " + Label(donor.partner));
  if (donor.space != heir.space) refuse("they are in different memory spaces");
  if (donor.size != heir.size) {
    refuse("a donation needs equal sizes, not " + std::to_string(heir.size) + " and " +
           std::to_string(donor.size));
  }
  donor.partner = output;
  // Work in place needs the bytes once.
  donor.upper = std::min(donor.upper, heir.lower);
}

void Program::RequireUniqueNames() const {
  std::vector<uint64_t> hashes;
  std::vector<Index> named;
  for (Index index = 0; index < size(); ++index) {
    if (buffers_[index].name.empty()) continue;
    hashes.push_back(std::hash<std::string_view>()(buffers_[index].name));
    named.push_back(index);
  }
  const std::vector<Index> order = Ascending(hashes);
  for (size_t i = 1; i < order.size(); ++i) {
    for (size_t j = i; j-- != 0 && hashes[order[j]] == hashes[order[i]];) {
      const Index later = named[order[i]];
      const Index earlier = named[order[j]];
      if (buffers_[later].name != buffers_[earlier].name) continue;
      Refuse(later, "is a duplicate: buffers " + std::to_string(earlier) + " and " +
                        std::to_string(later) + " have the same name");
    }
  }
}

void Program::AppendUses(const Buffer& buffer, std::vector<Use>& uses) const {
  const auto append = [&](const Use& use) {
    if (use.lower < use.upper && use.size != 0) uses.push_back(use);
  };
  Time reached = buffer.lower;
  for (const Use& gap : gaps(buffer)) {
    append({reached, gap.lower, 0, buffer.size});
    append(gap);
    reached = gap.upper;
  }
  append({reached, buffer.upper, 0, buffer.size});
}

}  // namespace memweir::plan

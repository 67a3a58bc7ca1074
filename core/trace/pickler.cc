#include "core/trace/pickler.h"

#include <bit>
#include <cstdint>
#include <utility>

namespace memweir {
namespace {

// The names are those of Python's pickletools.
constexpr std::string_view kProtocol4 = "\x80\x04";
constexpr char kFrame = '\x95';
constexpr char kStop = '.';
constexpr char kBinInt1 = 'K';
constexpr char kBinInt = 'J';
constexpr char kLong1 = '\x8a';
constexpr char kNewTrue = '\x88';
constexpr char kNewFalse = '\x89';
constexpr char kNone = 'N';
constexpr char kBinUnicode = 'X';
constexpr char kEmptyDict = '}';
constexpr char kMark = '(';
constexpr char kSetItems = 'u';
constexpr char kEmptyList = ']';
constexpr char kAppend = 'a';
constexpr char kMemoize = '\x94';
constexpr char kBinGet = 'h';
constexpr char kLongBinGet = 'j';

constexpr size_t kFrameSize = size_t{64} << 10U;

void AppendLittleEndian(std::string& out, uint64_t value, size_t bytes) {
  for (; bytes != 0; --bytes, value >>= 8U) out.push_back(static_cast<char>(value & 0xFFU));
}

// Of the well-formed character that the text starts with, or 0.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((static_cast<uint8_t>(next) & 0xC0U) != 0x80U) return 0;
    code = (code << 6U) | (static_cast<uint8_t>(next) & 0x3FU);
  }
  const uint32_t least = length == 2 ? 0x80U : 1U << (5 * length - 4);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least && code <= 0x10FFFF && !surrogate ? length : 0;
}

std::string AsUtf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    valid += length != 0 ? text.substr(0, length) : "\xEF\xBF\xBD";
    text.remove_prefix(length != 0 ? length : 1);
  }
  return valid;
}

}  // namespace

Pickler::Pickler(ByteSink sink) : sink_(std::move(sink)) { sink_(kProtocol4); }

void Pickler::Finish() {
  Put(kStop);
  Flush();
}

void Pickler::Number(uint64_t value) {
  if (value <= UINT8_MAX) {
    Put(kBinInt1, value, 1);
  } else if (value <= INT32_MAX) {
    Put(kBinInt, value, 4);
  } else {
    const size_t bytes = (static_cast<size_t>(std::bit_width(value)) / 8) + 1;  // With a sign bit.
    Put(kLong1, bytes, 1);
    AppendLittleEndian(frame_, value, bytes);
  }
}

void Pickler::Flag(bool value) { Put(value ? kNewTrue : kNewFalse); }
void Pickler::None() { Put(kNone); }

void Pickler::Text(std::string_view text) {
  if (Recall(texts_, text)) return;
  const std::string valid = AsUtf8(text);
  Put(kBinUnicode, valid.size(), 4);
  frame_ += valid;
  Remember(texts_, text);
}

void Pickler::BeginDict() {
  Put(kEmptyDict);
  Put(kMark);
}

void Pickler::EndDict() { Put(kSetItems); }
void Pickler::BeginList() { Put(kEmptyList); }

void Pickler::Append() {
  Put(kAppend);
  if (frame_.size() >= kFrameSize) Flush();
}

bool Pickler::Recall(const Memo& memo, std::string_view key) {
  const auto known = memo.find(key);
  if (known == memo.end()) return false;
  const bool small = known->second <= UINT8_MAX;
  Put(small ? kBinGet : kLongBinGet, known->second, small ? 1 : 4);
  return true;
}

void Pickler::Remember(Memo& memo, std::string_view key) {
  const auto index = static_cast<uint32_t>(keys_.size());
  memo.emplace(keys_.emplace_back(key), index);
  Put(kMemoize);
}

void Pickler::Put(char opcode, uint64_t operand, size_t bytes) {
  frame_.push_back(opcode);
  AppendLittleEndian(frame_, operand, bytes);
}

void Pickler::Flush() {
  std::string header(1, kFrame);
  AppendLittleEndian(header, frame_.size(), 8);
  sink_(frame_.insert(0, header));
  frame_.clear();
}

}  // namespace memweir

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/temporary_file.h"

namespace memweir::test {
namespace {

constexpr MW_Properties kDeviceOnly{.struct_size = MW_Properties_STRUCT_SIZE,
                                    .visibility = MW_Visibility_DEVICE_ONLY};
constexpr MW_Error_Code kNotNow = MW_Error_Code_FAILED_PRECONDITION;

// Its period is a prime, so that no piece can be misplaced by a power of two unnoticed.
std::string Pattern(size_t size) {
  std::string pattern;
  for (int i = 0; i < 251; ++i) pattern += static_cast<char>(i);
  while (pattern.size() < size) pattern += pattern;
  pattern.resize(size);
  return pattern;
}

TEST_CASE("Mappings are counted, and an unbalanced unmap is refused") {
  ON_MAPPABLE_DEVICES();
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(3);
  const std::string before = device.State();
  CHECK(buffer.Info().mappable);
  CheckError(MW_TRY(Buffer_Unmap, .buffer = buffer), kNotNow, "map");

  const auto bytes = buffer.Map();
  CHECK(buffer.Map().data() == bytes.data());
  buffer.Unmap();
  std::ranges::fill(bytes, 'x');
  buffer.Unmap();
  CheckError(MW_TRY(Buffer_Unmap, .buffer = buffer), kNotNow, "map");
  CHECK(buffer.Download() == "xxx");
  CHECK(device.State() == before);
}

TEST_CASE("Any regions of a block may be mapped at once, and unmapped in any order") {
  ON_MAPPABLE_DEVICES();
  const Device device = Device::Private(name);
  const std::vector<Buffer> buffers = device.AllocateMany(3, 1);
  REQUIRE(device.Counts().blocks == 1);
  const std::array mapped{buffers[0].Map(), buffers[1].Map(), buffers[2].Map()};
  for (const size_t i : {1U, 0U, 2U}) {
    mapped.at(i)[0] = static_cast<char>('a' + i);
    buffers[i].Unmap();
  }
  CHECK(buffers[0].Download() + buffers[1].Download() + buffers[2].Download() == "abc");
}

TEST_CASE("A crop maps at its offset, with a count of its own") {
  ON_MAPPABLE_DEVICES();
  const Buffer root = Device::Private(name).Allocate(1000);
  const Buffer crop = root.Crop(333, 10);
  const auto whole = root.Map();
  CheckError(MW_TRY(Buffer_Unmap, .buffer = crop), kNotNow, "map");
  CHECK(crop.Map().data() - whole.data() == 333);
  root.Unmap();
  CheckError(MW_TRY(Buffer_Unmap, .buffer = root), kNotNow, "map");
  crop.Unmap();
}

TEST_CASE("A buffer's mappings end with it") {
  ON_MAPPABLE_DEVICES();
  const Device device = Device::Private(name);
  Buffer first = device.Allocate(1000);
  first.Map()[0] = 1;
  first.Free();
  CheckError(MW_TRY(Buffer_Unmap, .buffer = device.Allocate(1000)), kNotNow, "map");
  CheckAllComesBack(device);
}

TEST_CASE("A buffer that stays mapped exchanges bytes by flushing and invalidating") {
  ON_MAPPABLE_DEVICES();
  const Buffer buffer = Device::Private(name).Allocate(2);
  const auto bytes = buffer.Map();
  std::ranges::fill(bytes, 'a');
  MW_CALL(Buffer_Sync, .buffer = buffer);
  CHECK(buffer.Download() == "aa");
  buffer.Upload("b", 1);
  MW_CALL(Buffer_Sync, .buffer = buffer, .invalidate = true);
  CHECK(std::string(bytes.begin(), bytes.end()) == "ab");
  buffer.Unmap();
}

TEST_CASE("An empty buffer maps to null, and takes an empty copy") {
  ON_MAPPABLE_DEVICES();
  const Buffer buffer = Device::Private(name).Allocate(0);
  CHECK(static_cast<void*>(buffer.Map().data()) == nullptr);
  buffer.Unmap();
  CHECK(MW_TRY(Buffer_Upload, .buffer = buffer).message() == "");
  CHECK(MW_TRY(Buffer_Download, .buffer = buffer).message() == "");
}

TEST_CASE("Every visibility and caching that is for the CPU can be mapped") {
  ON_MAPPABLE_DEVICES();
  const Device device = Device::Private(name);
  for (const auto visibility :
       {MW_Visibility_HOST_ONLY, MW_Visibility_HOST_TO_DEVICE, MW_Visibility_DEVICE_TO_HOST}) {
    for (const auto caching : {MW_Caching_DEFAULT, MW_Caching_CACHED, MW_Caching_UNCACHED,
                               MW_Caching_CACHED_COHERENT, MW_Caching_UNCACHED_COHERENT}) {
      CAPTURE(visibility, caching);
      const MW_Properties properties{
          .struct_size = MW_Properties_STRUCT_SIZE, .visibility = visibility, .caching = caching};
      const Buffer buffer = device.Allocate(1, {.properties = &properties});
      const auto mark = static_cast<char>('a' + 5 * int{visibility} + int{caching});
      buffer.Map()[0] = mark;
      buffer.Unmap();
      CHECK(buffer.Download() == std::string(1, mark));
    }
  }
  CheckAllComesBack(device);
}

TEST_CASE("Device-only memory cannot be mapped, nor can a crop of it") {
  ON_DEVICES("vulkan:0", CUDA_MODES);
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(1000, {.properties = &kDeviceOnly});
  const std::string before = device.State();
  CHECK_FALSE(buffer.Info().mappable);
  CheckError(MW_TRY(Buffer_Map, .buffer = buffer), kNotNow, "map");
  CheckError(MW_TRY(Buffer_Map, .buffer = buffer.Crop(0, 1)), kNotNow, "map");
  CheckError(MW_TRY(Buffer_Unmap, .buffer = buffer), kNotNow, "map");
  CHECK(device.State() == before);
}

TEST_CASE("A simulated device has no bytes to map or copy") {
  ON_SIMULATED_DEVICES();
  const Buffer buffer = Device::Private(name).Allocate(1);
  char byte = 0;
  CHECK_FALSE(buffer.Info().mappable);
  CheckError(MW_TRY(Buffer_Map, .buffer = buffer), kNotNow, "map");
  CHECK(MW_TRY(Buffer_Upload, .buffer = buffer, .data = &byte, .size = 1).code() == kNotNow);
  CHECK(MW_TRY(Buffer_Download, .buffer = buffer, .data = &byte, .size = 1).code() == kNotNow);
}

TEST_CASE("A copy of any size and offset arrives whole, through a bounded window") {
  ON_DEVICES_WITH_STORAGE();
  const Device device = Device::Private(name);
  const std::string data = Pattern(9 * kMiB + 3);
  for (const MW_Properties* properties : {&kDedicated, &kDeviceOnly}) {
    const Buffer buffer = device.Allocate(data.size() + 2, {.properties = properties});
    buffer.Upload("<");
    buffer.Upload(">", data.size() + 1);
    buffer.Upload(data, 1);
    CHECK((buffer.Download() == '<' + data + '>'));

    const Buffer crop = buffer.Crop(1001, 5);
    crop.Upload("abc", 1);
    std::string piece(5, '\0');
    MW_CALL(Buffer_Download, .buffer = buffer, .offset = 1001, .data = piece.data(), .size = 5);
    CHECK(piece == data[1000] + std::string("abc") + data[1004]);
    CHECK(crop.Download() == piece);
    CHECK(device.Stats().peak_active_bytes <= buffer.Info().active_bytes + 4 * kMiB);
  }
  CheckAllComesBack(device);
}

TEST_CASE("A copy that is out of bounds, or has no data, is refused and writes nothing") {
  ON_DEVICES_WITH_STORAGE();
  const Buffer root = Device::Private(name).Allocate(6);
  root.Upload("abcdef");
  const Buffer crop = root.Crop(1, 3);
  std::string data = "xy";
  for (const uint64_t offset : {uint64_t{2}, uint64_t{4}, UINT64_MAX}) {
    CAPTURE(offset);
    CHECK(MW_TRY(Buffer_Upload, .buffer = crop, .offset = offset, .data = data.data(), .size = 2)
              .code() == MW_Error_Code_OUT_OF_RANGE);
    CHECK(MW_TRY(Buffer_Download, .buffer = crop, .offset = offset, .data = data.data(), .size = 2)
              .code() == MW_Error_Code_OUT_OF_RANGE);
  }
  CheckError(MW_TRY(Buffer_Upload, .buffer = crop, .size = 1), MW_Error_Code_INVALID_ARGUMENT,
             "data");
  CheckError(MW_TRY(Buffer_Download, .buffer = crop, .size = 1), MW_Error_Code_INVALID_ARGUMENT,
             "data");
  CHECK(root.Download() == "abcdef");
  CHECK(data == "xy");
}

TEST_CASE("A read-only file can be downloaded from, but not uploaded to") {
  const TemporaryFile file("weights");
  const Device device = Device::Private("host");
  const Buffer buffer(MW_CALL(Device_MapFile, .device = device, .path = file.path()).buffer);
  CHECK_THAT(MW_TRY(Buffer_Upload, .buffer = buffer, .data = "x", .size = 1).message(),
             Mentions("read-only"));
  CHECK(buffer.Download() == "weights");
}

TEST_CASE("Clearing a crop zeroes its bytes and no others") {
  ON_DEVICES_WITH_STORAGE();
  const uint64_t size = GENERATE(values<uint64_t>({1000, (33 * kMiB) + 5}));
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(size + 2);
  buffer.Upload(std::string(size + 2, 'x'));
  MW_CALL(Buffer_Clear, .buffer = buffer.Crop(1, size));
  const bool as_expected = buffer.Download() == "x" + std::string(size, '\0') + "x";
  CHECK(as_expected);
}

TEST_CASE("A buffer's size and handle can be found from its address") {
  ON_EVERY_DEVICE();
  const Device device = Device::Private(name);
  const Buffer buffer = device.Allocate(1000);
  const auto info = MW_CALL(Buffer_Info, .address = buffer.Address(), .device = device);
  CHECK(info.size == 1000);
  CHECK(info.owner == buffer);
  CheckError(MW_TRY(Buffer_Info, .address = buffer.Address() + 1, .device = device),
             MW_Error_Code_NOT_FOUND, "unknown address");
}

}  // namespace
}  // namespace memweir::test

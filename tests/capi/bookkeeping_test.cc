#include <cstdlib>
#include <string>
#include <vector>

#include "tests/support/checks.h"

namespace memweir::test {
namespace {

// A caller's allocator for bookkeeping, which counts and can be made to refuse.
struct Books {
  int outstanding = 0;
  bool refuses = false;

  MW_HostAllocator Allocator() {
    MW_HostAllocator allocator{.struct_size = MW_HostAllocator_STRUCT_SIZE, .user_context = this};
    allocator.allocate = [](void* context, size_t size) -> void* {
      auto& books = *static_cast<Books*>(context);
      if (books.refuses) return nullptr;
      ++books.outstanding;
      return std::malloc(size);
    };
    allocator.deallocate = [](void* context, void* memory) {
      --static_cast<Books*>(context)->outstanding;
      std::free(memory);
    };
    return allocator;
  }

  Device Open(const std::string& name) {
    const MW_HostAllocator allocator = Allocator();
    return Device::WithBookkeeping(name, allocator);
  }
};

TEST_CASE("The caller's allocator holds the table of buffers, and gets all of it back") {
  ON_SHAREABLE_DEVICES();
  Books books;
  Device device = books.Open(name);
  REQUIRE(device.Info().bookkeeping != nullptr);
  CHECK(device.Info().bookkeeping->user_context == &books);
  device.AllocateMany(5000, 1).clear();
  CHECK(books.outstanding > 0);
  device.Close();
  CHECK(books.outstanding == 0);
}

TEST_CASE("A request fails cleanly when the caller's allocator refuses") {
  ON_SHAREABLE_DEVICES();
  Books books;
  const Device device = books.Open(name);
  std::vector<Buffer> buffers = device.AllocateMany(1, 1);
  books.refuses = true;
  MW_Error_Code code = MW_Error_Code_OK;
  while (code == MW_Error_Code_OK && buffers.size() < 100'000) {
    auto args = MW_ARGS(Device_Allocate, .device = device, .size = 1);
    code = Error(MW_GetApi()->MW_Device_Allocate(&args)).code();
    if (code == MW_Error_Code_OK) buffers.emplace_back(args.buffer);
  }
  CHECK(code == MW_Error_Code_RESOURCE_EXHAUSTED);
  CHECK(device.Counts().regions == buffers.size());
  buffers.clear();
  books.refuses = false;
  CHECK(device.TryAllocate(1).message() == "");
  CheckAllComesBack(device);
}

TEST_CASE("An allocator that is incomplete or shared is refused") {
  Books books;
  MW_HostAllocator allocator = books.Allocator();
  const auto invalid = MW_Error_Code_INVALID_ARGUMENT;
  CheckError(MW_TRY(Device_Open, .name = "sim", .bookkeeping = &allocator), invalid, "private");
  allocator.deallocate = nullptr;
  CheckError(MW_TRY(Device_Open, .name = "sim", .is_private = true, .bookkeeping = &allocator),
             invalid, "deallocate");
  CHECK(books.outstanding == 0);
}

}  // namespace
}  // namespace memweir::test

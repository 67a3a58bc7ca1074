#include "core/base/bytes.h"

#include "core/base/error.h"
#include "tests/support/catch.h"

namespace memweir {
namespace {

TEST_CASE("Sizes are read exactly") {
  CHECK(ParseBytes(" 4096\n") == 4096);
  CHECK(ParseBytes("1.5 GiB") == 3 * kGiB / 2);
  CHECK(ParseBytes(".5k") == 512);
  CHECK(ParseBytes("2gb") == 2'000'000'000);
  CHECK(ParseBytes("0.1GB") == 100'000'000);
  CHECK(ParseBytes("18446744073709551615") == UINT64_MAX);
  for (const char* bad : {"", ".", "GiB", "-1", "1.5", "1,5G", "1.2.3M", "1e9", "3 apples", "16EiB",
                          "18446744073709551616", "999999999999999999999999999999999999999999"}) {
    CAPTURE(bad);
    CHECK_THROWS_AS(ParseBytes(bad), Error);
  }
}

TEST_CASE("Sizes print with a unit") {
  CHECK(FormatBytes(1023) == "1023 B");
  CHECK(FormatBytes(1536) == "1.50 KiB");
  CHECK(FormatBytes(kGiB + (kGiB / 20)) == "1.05 GiB");
  CHECK(FormatBytes(UINT64_MAX) == "16.00 EiB");
}

TEST_CASE("A user's text cannot steer a terminal, or fill a message") {
  CHECK(Quote("a\x1b[2J\n\xc2\x9b") == "'a\\x1b[2J\\x0a\\x9b'");
  CHECK(Quote("gr\xc3\xb6\xc3\x9f") == "'gr\xc3\xb6\xc3\x9f'");
  CHECK(Quote(std::string(299, 'a') + "\xc3\xb6 and more").ends_with("a\xc3\xb6...'"));
}

}  // namespace
}  // namespace memweir

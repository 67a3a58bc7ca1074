#include "core/plan/checker.h"

#include "tests/support/catch.h"

namespace memweir::test {
namespace {

using plan::Kind;

TEST_CASE("The checker refuses each way in which a plan can be wrong") {
  plan::Program program(6, 0, 0);
  const plan::Use gap{.lower = 2, .upper = 3, .offset = 4, .size = 4};
  program.Add({.name = "a", .size = 8, .alignment = 2, .upper = 4}, {&gap, 1}, {}, {});
  program.Add({.name = "b", .size = 4, .lower = 2, .upper = 3}, {}, {}, {});
  program.Add({.name = "pinned", .size = 1, .upper = 1}, {}, 20, {});
  program.Add({.name = "x", .size = 8, .upper = 1, .kind = Kind::kArgument}, {}, {}, {});
  program.Add({.name = "y", .size = 8, .lower = 3, .kind = Kind::kOutput}, {}, {}, 3);
  program.Add({.name = "w", .size = 8, .kind = Kind::kConstant}, {}, {}, {});
  program.Finish();
  plan::Effort effort({});
  const plan::Executable valid{
      .allocations = {{.size = 21},
                      {.size = 8, .kind = Kind::kArgument, .donated = true},
                      {.size = 8, .kind = Kind::kConstant},
                      {.size = 21, .space = plan::Space::kHost}},
      .locations = {{0, 0}, {0, 0}, {0, 20}, {1, 0}, {1, 0}, {2, 0}}};
  const auto check_with = [&](plan::Index buffer, plan::Location location) {
    plan::Executable changed = valid;
    changed.locations[buffer] = location;
    return plan::CheckAndMeasurePeak(program, changed, effort);
  };

  CHECK(check_with(1, {0, 0}) == 25);
  CHECK(check_with(1, {1, 4}) == 25);
  CHECK_THROWS_WITH(check_with(1, {0, 1}), Mentions("overlap at time 2"));
  CHECK_THROWS_WITH(check_with(0, {1, 0}), Mentions("'x' and buffer 'a' overlap"));
  CHECK_THROWS_WITH(check_with(0, {0, 9}), Mentions("misaligned"));
  CHECK_THROWS_WITH(check_with(1, {0, 18}), Mentions("out of bounds"));
  CHECK_THROWS_WITH(check_with(2, {0, 19}), Mentions("pinned"));
  CHECK_THROWS_WITH(check_with(1, {2, 0}), Mentions("read-only"));
  CHECK_THROWS_WITH(check_with(1, {3, 0}), Mentions("space"));
  CHECK_THROWS_WITH(check_with(1, {4, 0}), Mentions("no allocation"));
  CHECK_THROWS_WITH(check_with(4, {2, 0}), Mentions("donation"));
  CHECK_THROWS_WITH(check_with(5, {0, 8}), Mentions("whole allocation"));
}

}  // namespace
}  // namespace memweir::test
